//! All that we assume about the values in std's futex words. They are private to std, and other crates use the same
//! numbers for other things. So each is only a hint: a wrong guess may cost time, and must change nothing else.

#![forbid(unsafe_code)]

use crate::sys::clock::Time;

/// A `Mutex` that is held, and that nobody has found held.
pub(super) const MUTEX_LOCKED: u32 = 1;

/// A `Mutex` that is held, as its waiters expect to find it.
const MUTEX_CONTENDED: u32 = 2;

/// Whether a wait looks like one for a `Mutex`, which has no deadline.
#[inline(always)]
pub(super) fn may_be_for_mutex(expected: u32, deadline: Time) -> bool {
    expected == MUTEX_CONTENDED && deadline == Time::NEVER
}

/// Whether a wait looks like a reader's for an `RwLock`, which has first set the bit that says that readers wait.
#[inline(always)]
pub(super) fn may_be_to_read(expected: u32, deadline: Time) -> bool {
    expected & 1 << 30 != 0 && deadline == Time::NEVER
}

/// What a `Condvar` that held `value` holds after so many notifications. An `RwLock` counts its writers' in the same way.
pub(super) fn after_notifications(value: u32, notifications: u32) -> u32 {
    value.wrapping_add(notifications)
}

/// Whether a waiter that expects this value may be waiting for a `Once` that is running. Versions of std differ.
#[allow(dead_code, reason = "only a simulation asks")]
pub(crate) fn may_be_running_once(expected: u32) -> bool {
    matches!(expected, 5 | 6)
}
