//! All that we assume about the values in std's futex words. They are private to std, and other crates use the same
//! numbers for other things. So each is only a hint: a wrong guess may cost time, and must change nothing else.

#![forbid(unsafe_code)]

/// A `Mutex` that is held, and that nobody has found held.
pub(super) const MUTEX_LOCKED: u32 = 1;

/// A `Mutex` that is held, as its waiters expect to find it.
pub(super) const MUTEX_CONTENDED: u32 = 2;

/// Whether a waiter that expects this value may be waiting for a `Once` that is running. Versions of std differ.
#[allow(dead_code, reason = "only a simulation asks")]
pub(crate) fn may_be_running_once(expected: u32) -> bool {
    matches!(expected, 5 | 6)
}
