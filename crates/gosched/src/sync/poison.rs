//! Remembering that a lock's holder panicked.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LockResult, PoisonError};
use std::thread::panicking;

/// A holder that panics sets the flag, and anybody may clear it. The lock orders its changes.
pub(super) struct Poison(AtomicBool);

/// Poisons a lock if its holder starts to panic. A panic that began before the lock was taken does not count.
#[derive(Clone, Copy)]
pub(super) struct PanicCheck {
    was_panicking: bool,
}

impl PanicCheck {
    #[inline(always)]
    pub(super) fn begin() -> PanicCheck {
        PanicCheck { was_panicking: panicking() }
    }

    #[inline(always)]
    pub(super) fn end(self, poison: &Poison) {
        if panicking() && !self.was_panicking {
            poison.0.store(true, Relaxed);
        }
    }
}

impl Poison {
    pub(super) const fn new() -> Poison {
        Poison(AtomicBool::new(false))
    }

    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        cfg!(panic = "unwind") && self.0.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    #[inline(always)]
    pub(super) fn check<T>(&self, value: T) -> LockResult<T> {
        if self.is_set() { Err(PoisonError::new(value)) } else { Ok(value) }
    }
}
