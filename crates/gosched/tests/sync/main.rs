//! Locks, contexts and deadlock detection.

#[path = "../support/mod.rs"]
mod support;

#[cfg(unix)]
mod children;
mod context;
mod cycles;
mod flights;
mod groups;
mod inheritance;
mod lock_programs;
mod locks;
mod patience;
mod policies;
mod pool;
mod scoped_groups;
#[cfg(unix)]
mod signals;
mod suspects;
#[cfg(panic = "unwind")]
mod unwinding;

use gosched::debug::State;
use support::alone_on_both_back_ends as reports_of;

/// Waits until the goroutine is parked in one of our waits.
fn until_parked(id: gosched::GoroutineId) {
    let is_parked = |g: &gosched::debug::Goroutine| g.state() == State::Waiting && g.wait_reason() != Some("futex");
    support::eventually(|| gosched::debug::dump().get(id).is_some_and(is_parked));
}
