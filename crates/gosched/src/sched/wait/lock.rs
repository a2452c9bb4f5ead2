//! The lock for state that goroutines and threads share through the runtime.

#![forbid(unsafe_code)]

use crate::sched::{Section, note_contention};
use crate::sys::spin::{SpinGuard, SpinLock};

pub(crate) type Guard<'a, T> = SpinGuard<'a, T>;

/// A spin lock that can be held only inside a [`Section`], so its holder is never preempted.
#[derive(Default)]
pub(crate) struct Lock<T>(SpinLock<T>);

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Lock(SpinLock::new(value))
    }

    /// Drop the guard before parking or waking anyone.
    #[inline]
    pub(crate) fn lock<'a>(&'a self, section: &'a Section) -> Guard<'a, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended(section))
    }

    pub(crate) fn try_lock<'a>(&'a self, _: &'a Section) -> Option<Guard<'a, T>> {
        self.0.try_lock()
    }

    #[cold]
    #[inline(never)]
    fn lock_contended(&self, section: &Section) -> Guard<'_, T> {
        note_contention(section, || self.0.lock_after_waiting())
    }
}
