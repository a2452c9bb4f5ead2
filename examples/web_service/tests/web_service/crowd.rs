use std::io::ErrorKind;
use std::net::TcpStream;
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::service::{PATIENT, Service, read_head};
use crate::support::limited;

const IDLE: usize = 10_000;

/// Each is in a `tracing` span, and they are more than `tracing-subscriber` allows without its patch.
const BLOCKED: usize = 5_000;

/// So many connect at a time, which a small listen backlog can hold.
const BATCH: usize = 500;

#[test]
fn fifteen_thousand_connections_are_held_on_a_few_threads() {
    limited(|| {
        // It starts first, so that it has to raise its own limit.
        let service = Service::start(&[PATIENT]);
        let maximum = getrlimit(Resource::Nofile).maximum;
        assert!(maximum.is_none_or(|limit| limit >= 16_000), "this test needs `ulimit -Hn` to be 16,000 or more");
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        assert_eq!(service.post("for everybody").0, 201);

        let mut idle = Vec::new();
        while idle.len() < IDLE {
            let batch = Vec::from_iter((0..BATCH).map(|_| service.ask("HEAD /health")));
            batch.iter().for_each(assert_answered);
            idle.extend(batch);
        }
        let lock = service.lock_database();
        let mut blocked = Vec::new();
        while blocked.len() < BLOCKED {
            blocked.extend((0..BATCH).map(|_| service.ask("GET /notes/1")));
            // The request for the metrics is counted too.
            service.wait_for_metric("http_requests_in_progress", blocked.len() + 1);
        }

        let threads = fs::read_dir(format!("/proc/{}/task", service.child.id())).unwrap().count();
        println!("{} connections are held on {threads} threads", idle.len() + blocked.len());
        let cores = thread::available_parallelism().unwrap().get();
        assert!(threads <= 32 + 2 * cores, "{threads} threads");
        idle.iter().chain(&blocked).for_each(assert_open_and_silent);

        drop(lock);
        blocked.iter().for_each(assert_answered);
        assert_eq!(service.log().lines().find(|line| !line.contains(" INFO ")), None);
    });
}

fn assert_answered(client: &TcpStream) {
    assert_eq!(read_head(client)[0], "HTTP/1.1 200 OK");
}

fn assert_open_and_silent(client: &TcpStream) {
    client.set_nonblocking(true).unwrap();
    assert_eq!(client.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    client.set_nonblocking(false).unwrap();
}
