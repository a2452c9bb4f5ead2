//! A piece of work that anybody may ask for, even a signal handler, and that one of several threads then does.
//!
//! The asker posts it and then sets each thread's latch. A thread resets its latch and then looks for the duty, so a
//! request that it misses leaves its latch set.

#![forbid(unsafe_code)]

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::AtomicPtr;

/// Null unless it is due. The field is visible because loom's atomics have no `const` constructors.
pub(crate) struct Duty<T>(pub(crate) AtomicPtr<T>);

impl<T> Duty<T> {
    pub(crate) fn post(&self, work: NonNull<T>) {
        // Release pairs with the acquire in `take`. A swap keeps the release of an earlier request in force.
        self.0.swap(work.as_ptr(), Release);
    }

    /// Whoever gets it sees what every asker so far wrote before posting it.
    pub(crate) fn take(&self) -> Option<NonNull<T>> {
        if self.0.load(Relaxed).is_null() {
            return None;
        }
        // Acquire pairs with the release in `post`.
        NonNull::new(self.0.swap(null_mut(), Acquire))
    }
}
