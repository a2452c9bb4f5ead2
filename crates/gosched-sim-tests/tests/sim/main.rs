//! Simulations: their clock, their network, their determinism, their failures, and the bugs that they find.

mod bugs;
mod events;
mod failures;
mod hosts;
mod kit;
mod network;
mod parking;
mod partition;
mod replay;
mod retry;
mod services;
#[path = "../../../gosched/tests/support/mod.rs"]
mod support;
mod threads;
mod time;

use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gosched::sim::Host;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// The message of the panic that `f` must end in.
#[track_caller]
fn failure<T>(f: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(f)).err().expect("it should have failed");
    payload.downcast::<String>().map_or_else(|payload| payload.downcast::<&str>().unwrap().to_string(), |text| *text)
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{words:?} is not in:\n{message}");
}

fn listener_on(host: &Host, port: u16) -> TcpListener {
    host.go(move || TcpListener::bind(("0.0.0.0", port))).join().unwrap().unwrap()
}

/// The caller's end of a new connection to `host`, and the host's.
fn connection_to(host: &Host) -> (TcpStream, TcpStream) {
    let listener = listener_on(host, 7);
    (TcpStream::connect((host.name(), 7)).unwrap(), listener.accept().unwrap().0)
}

/// What goroutines have done, in order. Writing to it is no scheduling point.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, event: impl ToString) {
        self.0.lock().unwrap().push(event.to_string());
    }

    fn text(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }
}

#[test]
fn the_manual_shows_its_tests_as_they_are() {
    for test in [include_str!("retry.rs"), include_str!("partition.rs")] {
        assert!(include_str!("../../../../docs/testing.md").contains(test));
    }
}
