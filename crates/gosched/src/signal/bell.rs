//! How a signal handler wakes the thread that delivers signals.

#![forbid(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::sys::clock::Time;
use crate::sys::futex;

static IS_RUNG: AtomicU32 = AtomicU32::new(0);

/// Call it before the others.
pub(super) fn prepare() -> io::Result<()> {
    Ok(())
}

/// It is safe in a signal handler, and leaves `errno` alone.
pub(super) fn ring() {
    // Release pairs with the acquire in `wait`.
    if IS_RUNG.swap(1, Release) == 0 {
        futex::wake(&IS_RUNG);
    }
}

/// Returns once the bell has been rung since the last call returned.
pub(super) fn wait() {
    // The searches for deadlocks take a thread in a wait with no timeout for one that can wake nobody.
    const LONG: Duration = Duration::from_secs(24 * 3600);
    // Acquire pairs with the release in `ring`.
    while IS_RUNG.swap(0, Acquire) == 0 {
        futex::wait(&IS_RUNG, 0, Time::real() + LONG);
    }
}
