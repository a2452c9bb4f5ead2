use std::io::Read;
use std::thread;

use crate::service::{PATIENT, Service, Upstream};
use crate::support::{eventually, limited};

#[test]
fn a_silent_upstream_is_given_up_on() {
    limited(|| {
        let upstream = Upstream::new();
        let service = Service::start(&["--timeout-ms=200", &upstream.argument()]);
        assert_eq!(service.get("/quote"), (504, "The request ran out of time".into()));
    });
}

#[test]
fn a_client_that_leaves_ends_the_outbound_call() {
    limited(|| {
        let upstream = Upstream::new();
        let service = Service::start(&[PATIENT, &upstream.argument()]);
        let client = service.ask("GET /quote");
        let mut call = upstream.next_call();
        drop(client);
        assert_eq!(call.read(&mut [0]).unwrap_or(0), 0);
    });
}

#[test]
fn waits_for_the_database_and_for_its_pool_are_given_up_on() {
    limited(|| {
        let service = Service::start(&["--timeout-ms=200"]);
        let lock = service.lock_database();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(service.post("too late").0, 504));
            }
        });
        drop(lock);
        eventually(|| service.get("/notes") == (200, "[]".into()));
    });
}
