//! Who holds a mutex, and whether its release has to wake anybody.
//!
//! Taking it is one compare-and-swap and releasing it is a plain store. The race is the usual one: a releaser clears
//! `owner` and then reads `watched`, a waiter sets `watched` and then reads `owner`, and without a fence on each side
//! both may miss. The first waiter that a mutex ever has pays for both sides with a heavy fence. From then on the
//! mutex is `contended`, and each side has an ordinary fence of its own.
//!
//! A release that finds the mutex watched [passes it on](Ownership::pass_on). Usually that only wakes the first waiter,
//! who competes with newcomers. To hand the mutex over, the releaser takes it back and names the waiter as its owner. If
//! a newcomer has taken it first, that one's release finds it watched, and tries again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::env::{AtomicBool, AtomicU64, fence, rationed_heavy_fence, rationed_light_fence};

/// A mutex's queue of waiters, with its lock held.
pub(crate) trait Line {
    type Wakeup;

    /// The owner's name while the mutex is on its way to a waiter.
    const IN_TRANSIT: u64;

    /// Whether a release has to wake somebody.
    fn needs_wakeup(&self) -> bool;

    /// Whether the first waiter must be handed the mutex, and not only woken to try for it.
    fn must_hand_over(&self) -> bool;

    /// Takes the first waiter out and tells it whether it `is_granted` the mutex. Also returns its name as an owner.
    fn claim_next(&mut self, is_granted: bool) -> Option<(Self::Wakeup, u64)>;
}

/// The waiter that a release has to wake.
pub(crate) struct Next<W> {
    pub(crate) wakeup: W,
    pub(crate) is_owner: bool,
}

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
        // Acquire pairs with the release in `transfer`: a waiter that is named as the owner is seen to be claimed.
        self.owner.load(Acquire)
    }

    /// Only for the owner.
    #[inline(always)]
    fn transfer(&self, owner: u64) {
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

    /// Comes before [`acquire_in_line`](Self::acquire_in_line). It may make a system call, so hold no lock.
    #[inline]
    pub(crate) fn prepare_to_watch(&self) {
        // Acquire pairs with the fence below, so that the caller's own release sees `contended`.
        if !self.prepared.load(Acquire) {
            self.contended.store(true, Relaxed);
            while !rationed_heavy_fence() {}
            self.prepared.store(true, Relaxed);
        }
    }

    /// Takes it, or else makes sure that its present owner's release finds it watched.
    #[inline]
    fn acquire_or_watch(&self, owner: u64) -> bool {
        self.set_watched(true);
        // Pairs with the fence in `is_watched`.
        fence(SeqCst);
        self.owner.load(Relaxed) == 0 && self.try_acquire(owner)
    }

    /// Takes it, or else the caller must join `line` and then call [`note_line`](Self::note_line).
    #[inline]
    pub(crate) fn acquire_in_line(&self, owner: u64, line: &impl Line) -> bool {
        let is_acquired = self.try_acquire(owner) || self.acquire_or_watch(owner);
        if is_acquired {
            self.note_line(line);
        }
        is_acquired
    }

    /// Follows a change to `line`.
    #[inline]
    pub(crate) fn note_line(&self, line: &impl Line) {
        self.set_watched(line.needs_wakeup());
    }

    /// Follows a release that found it watched.
    #[inline]
    pub(crate) fn pass_on<L: Line>(&self, line: &mut L) -> Option<Next<L::Wakeup>> {
        if !line.needs_wakeup() {
            self.set_watched(false);
            return None;
        }
        let hands_over = line.must_hand_over();
        if hands_over && !self.acquire_or_watch(L::IN_TRANSIT) {
            return None;
        }
        let next = line.claim_next(hands_over);
        if hands_over {
            self.transfer(next.as_ref().map_or(0, |(_, owner)| *owner));
        }
        self.note_line(line);
        next.map(|(wakeup, _)| Next { wakeup, is_owner: hands_over })
    }

    /// Setting it like this reaches only releases that the caller's later actions are ordered before.
    #[inline]
    fn set_watched(&self, watched: bool) {
        self.watched.store(watched, Relaxed);
    }
}
