//! Locks, contexts and deadlock detection.

#[path = "../support/mod.rs"]
mod support;

mod context;
mod cycles;
mod groups;
mod inheritance;
mod lock_programs;
mod locks;
mod pool;
mod suspects;

use gosched::RuntimeBuilder;
use gosched::debug::State;

/// Runs `f` as a main goroutine in a child on each back end, and returns what each wrote to standard error. It must be
/// the whole of its test.
fn reports_of(settings: RuntimeBuilder, f: fn()) -> [String; 2] {
    ["goroutines", "threads"].map(|backend| {
        let child = support::Child::new().env("GOSCHED_BACKEND", backend);
        child.run(|| settings.clone().build().unwrap().run(f)).assert_success().stderr
    })
}

/// Waits until the goroutine is parked in one of our waits.
fn until_parked(id: gosched::GoroutineId) {
    let is_parked = |g: &gosched::debug::Goroutine| g.state() == State::Waiting && g.wait_reason() != Some("futex");
    support::eventually(|| gosched::debug::dump().get(id).is_some_and(is_parked));
}
