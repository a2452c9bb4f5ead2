//! Locks that one P, the *soloist*, takes with no atomic operation for as long as nobody else takes any.
//!
//! The soloist raises a flag of its own instead of the lock's. Anybody else who takes a lock ends the solo first:
//!
//! ```text
//! soloist, taking a lock              another, who has taken a lock in the usual way
//! 1. raise its own flag               1. mark the solo as ending
//! 2. light fence                      2. heavy fence
//! 3. go on if the solo lasts, and     3. wait for the soloist's flag to fall
//!    the lock is free                 4. mark the solo as over
//! ```
//!
//! A solo begins the same way round. The soloist says so and makes a heavy fence, and the other makes a light one between
//! taking a lock and looking for a solo. So either the other sees the solo, or the soloist sees that the lock is taken.

use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicBool, AtomicPtr, heavy_fence, light_fence};

/// Raised while a lock is held. Each lock has one, and so has each P.
#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    /// The usual way to take a lock. [`Solo::excludes`] must follow.
    #[inline(always)]
    pub(crate) fn try_raise(&self) -> bool {
        // Acquire pairs with the release in `lower`.
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    pub(crate) fn is_raised(&self) -> bool {
        // Acquire pairs with the release in `lower`.
        self.0.load(Acquire)
    }

    #[inline(always)]
    pub(crate) fn lower(&self) {
        // Release pairs with the acquires above.
        self.0.store(false, Release);
    }
}

/// The soloist's flag, [`ENDING`], or null.
pub(crate) struct Solo(pub(crate) AtomicPtr<Flag>);

/// No flag has this address.
const ENDING: *mut Flag = std::ptr::without_provenance_mut(1);

impl Solo {
    #[inline(always)]
    pub(crate) fn belongs_to(&self, own: &Flag) -> bool {
        std::ptr::eq(self.0.load(Relaxed), own)
    }

    pub(crate) fn is_on(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// Takes `lock` if the caller is the soloist and holds no other in this way. Lowering `own` then releases it.
    #[inline(always)]
    pub(crate) fn try_enter(&self, own: &Flag, lock: &Flag) -> bool {
        if !self.belongs_to(own) || own.0.load(Relaxed) {
            return false;
        }
        own.0.store(true, Relaxed);
        // Pairs with the heavy fence in `end`.
        light_fence();
        if self.belongs_to(own) && !lock.is_raised() {
            return true;
        }
        own.lower();
        false
    }

    /// Whether a caller that has raised a lock's flag must [`end`](Self::end) a solo before it goes on.
    #[inline(always)]
    pub(crate) fn excludes(&self) -> bool {
        // Pairs with the heavy fence in `begin`.
        light_fence();
        // Acquire pairs with the release in `end`.
        !self.0.load(Acquire).is_null()
    }

    /// Makes the caller the soloist, unless there is one.
    ///
    /// # Safety
    /// Callers of this and of `end` must take turns. `own` must stay put until the solo has been ended.
    pub(crate) unsafe fn begin(&self, own: &Flag) {
        if !self.is_on() {
            self.0.store(from_ref(own).cast_mut(), Relaxed);
            // Pairs with the light fence in `excludes`.
            while !heavy_fence() {}
        }
    }

    /// Ends the solo, if there is one. `wait` is called while the soloist holds a lock.
    ///
    /// # Safety
    /// Callers of this and of `begin` must take turns.
    pub(crate) unsafe fn end(&self, mut wait: impl FnMut()) {
        // SAFETY: as promised to `begin`. Between turns it is never `ENDING`.
        let Some(soloist) = (unsafe { self.0.load(Relaxed).as_ref() }) else { return };
        self.0.store(ENDING, Relaxed);
        // Pairs with the light fence in `try_enter`.
        while !heavy_fence() {}
        while soloist.is_raised() {
            wait();
        }
        // Release pairs with the acquire in `excludes`, and passes on what the soloist wrote.
        self.0.store(null_mut(), Release);
    }
}
