//! Dumps, metrics, profiles, traces and the debug server.

#[path = "../support/dumpable.rs"]
mod dumpable;
#[path = "../support/mod.rs"]
mod support;

mod deployed;
mod dumps;
mod environment;
mod metrics;
mod panics;
#[cfg(feature = "inspect")]
mod profiles;
#[cfg(feature = "inspect")]
mod server;
mod stuck;
#[cfg(feature = "inspect")]
mod traces;

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gosched::debug::{self, Goroutine};
use gosched::{Builder, GoroutineId, JoinHandle};
use support::{alone_on_both_back_ends, eventually, threads_named};

#[track_caller]
fn named<T: Send + 'static>(name: &str, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().name(name).go(f).unwrap()
}

/// The goroutine as a dump shows it, once that meets `condition`.
#[track_caller]
fn seen_when(id: GoroutineId, condition: impl Fn(&Goroutine) -> bool) -> Goroutine {
    let mut seen = None;
    eventually(|| {
        seen = debug::dump().get(id).filter(|goroutine| condition(goroutine)).cloned();
        seen.is_some()
    });
    seen.unwrap()
}

/// Computes until told to stop, and never enters the runtime.
#[inline(never)]
fn spin_until(stop: &AtomicBool) {
    while !stop.load(Relaxed) {
        black_box(());
    }
}
