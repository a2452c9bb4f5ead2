//! Who holds a mutex, and whether its release has to wake anybody.
//!
//! Taking it is one compare-and-swap and releasing it is a plain store. The race is the usual one: a releaser clears
//! `owner` and then reads `watched`, a waiter sets `watched` and then reads `owner`, and without a fence on each side
//! both may miss. The first waiter that a mutex ever has pays for both sides with a heavy fence. From then on the
//! mutex is `contended`, and each side has an ordinary fence of its own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::env::{AtomicBool, AtomicU64, fence, rationed_heavy_fence, rationed_light_fence};

#[derive(Default)]
pub(crate) struct Ownership {
    /// Zero while it is free.
    pub(crate) owner: AtomicU64,
    pub(crate) contended: AtomicBool,
    /// Whether every releaser is sure to see `contended`.
    pub(crate) prepared: AtomicBool,
    /// Written under the lock of the waiters' queue.
    pub(crate) watched: AtomicBool,
}

impl Ownership {
    #[inline(always)]
    pub(crate) fn try_acquire(&self, owner: u64) -> bool {
        // Acquire pairs with the release in `transfer`.
        self.owner.compare_exchange(0, owner, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub(crate) fn owner(&self) -> u64 {
        // Acquire pairs with the release in `transfer`.
        self.owner.load(Acquire)
    }

    /// Only for the owner.
    #[inline(always)]
    pub(crate) fn transfer(&self, owner: u64) {
        // Release pairs with the acquires above.
        self.owner.store(owner, Release);
    }

    /// Frees it. If this returns true, the caller must go on to ask [`is_watched`](Self::is_watched).
    #[inline(always)]
    pub(crate) fn release(&self) -> bool {
        self.transfer(0);
        // Pairs with the heavy fence in `prepare_to_watch`.
        rationed_light_fence();
        self.contended.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        // Pairs with the fence in `acquire_or_watch`.
        fence(SeqCst);
        self.watched.load(Relaxed)
    }

    /// Comes before [`acquire_or_watch`](Self::acquire_or_watch). It may make a system call, so hold no lock.
    #[inline]
    pub(crate) fn prepare_to_watch(&self) {
        // Acquire pairs with the release below.
        if !self.prepared.load(Acquire) {
            self.contended.store(true, Relaxed);
            while !rationed_heavy_fence() {}
            self.prepared.store(true, Release);
        }
    }

    /// Takes it, or else makes sure that its present owner's release finds it watched.
    #[inline]
    pub(crate) fn acquire_or_watch(&self, owner: u64) -> bool {
        self.set_watched(true);
        // Pairs with the fence in `is_watched`.
        fence(SeqCst);
        self.owner.load(Relaxed) == 0 && self.try_acquire(owner)
    }

    /// Setting it like this reaches only releases that the caller's later actions are ordered before.
    #[inline]
    pub(crate) fn set_watched(&self, watched: bool) {
        self.watched.store(watched, Relaxed);
    }
}
