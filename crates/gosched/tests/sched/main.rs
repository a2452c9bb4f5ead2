//! The scheduler, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod environment;
mod fairness;
mod goroutines;
mod hand_off;
mod identity;
mod lifetime;
mod pinning;
mod preemption;
mod priorities;
mod std_sync;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gosched::{Builder, Priority};

/// Runs `f` while `count` goroutines repeat `step`, which need never enter the runtime.
fn beside<T>(count: usize, priority: Priority, step: impl Fn() + Sync, f: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stop = AtomicBool::new(false);
    let repeat = || {
        while !stop.load(Relaxed) {
            step();
        }
    };
    gosched::scope(|s| {
        let _stop = Stop(&stop);
        (0..count).for_each(|_| drop(Builder::new().priority(priority).go_scoped(s, repeat).unwrap()));
        f()
    })
}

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
