//! Simulations: their clock, their determinism, their failures, and the bugs that they find.

mod bugs;
mod failures;
mod kit;
mod parking;
mod replay;
mod retry;
#[path = "../../../gosched/tests/support/mod.rs"]
mod support;
mod time;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
fn the_manual_shows_the_retry_test_as_it_is() {
    assert!(include_str!("../../../../docs/testing.md").contains(include_str!("retry.rs")));
}
