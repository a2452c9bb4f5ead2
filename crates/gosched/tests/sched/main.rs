//! The scheduler, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod busy_loops;
mod contract;
mod environment;
mod fairness;
mod goroutines;
mod hand_off;
mod identity;
mod idling;
mod lifetime;
mod pinning;
mod policies;
mod preemption;
mod priorities;
mod runtimes;
mod spawning;
mod std_sync;

use gosched::Priority;
use support::beside;

fn beside_spinners<T>(count: usize, f: impl FnOnce() -> T) -> T {
    beside(count, Priority::Normal, || (), f)
}

/// Runs `f(0)` to `f(count - 1)` as goroutines, and returns their results.
fn all<T: Send>(count: usize, f: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let f = &f;
    gosched::scope(|s| {
        let handles: Vec<_> = (0..count).map(|index| s.go(move || f(index))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).collect()
    })
}
