//! Who holds a mutex, and whether its release has to wake anybody.
//!
//! Taking it is one compare-and-swap and releasing it is a plain store. The race is the usual one: a releaser clears
//! `owner` and then reads `wake_needed`, a waiter sets `wake_needed` and then reads `owner`, and without a fence on
//! each side both may miss. The first waiter that a mutex ever has pays for both sides with a heavy fence. From then on
//! the mutex is `contended`, and each side has an ordinary fence of its own.
//!
//! A release that finds `wake_needed` set [passes it on](Ownership::pass_on). Usually that only wakes the first waiter,
//! who competes with newcomers. To hand the mutex over, the releaser takes it back and names the waiter as its owner.
//! If a newcomer has taken it first, that one's release finds `wake_needed` set, and tries again.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::env::{AtomicBool, AtomicU64, fence, rationed_heavy_fence, rationed_light_fence};

/// A mutex's queue of waiters, with its lock held.
pub(crate) trait WaitQueue {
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
    /// Zero while the mutex is free. Whoever takes the mutex writes this, and then only the owner does.
    pub(crate) owner: AtomicU64,
    /// The mutex's first waiters set this, for good.
    pub(crate) contended: AtomicBool,
    /// Whether every releaser is sure to see `contended`. The first waiters set this, after their heavy fence.
    pub(crate) prepared: AtomicBool,
    /// Whether a release must look at the queue. Waiters and releasers write this, under the queue's lock.
    pub(crate) wake_needed: AtomicBool,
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

    /// Names the next owner. Only the present one may call it.
    #[inline(always)]
    fn transfer(&self, owner: u64) {
        // Release pairs with the acquires above.
        self.owner.store(owner, Release);
    }

    /// Frees the mutex. If this returns true, the caller must go on to ask [`is_wake_needed`](Self::is_wake_needed).
    #[inline(always)]
    pub(crate) fn release(&self) -> bool {
        self.transfer(0);
        // Pairs with the heavy fence in `prepare_to_wait`.
        rationed_light_fence();
        self.contended.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_wake_needed(&self) -> bool {
        // Pairs with the fence in `acquire_or_ask_for_wake`.
        fence(SeqCst);
        self.wake_needed.load(Relaxed)
    }

    /// Comes before [`acquire_before_queueing`](Self::acquire_before_queueing). It may make a system call, so hold no
    /// lock.
    #[inline]
    pub(crate) fn prepare_to_wait(&self) {
        // Acquire pairs with the fence below, so that the caller's own release sees `contended`.
        if !self.prepared.load(Acquire) {
            self.contended.store(true, Relaxed);
            while !rationed_heavy_fence() {}
            self.prepared.store(true, Relaxed);
        }
    }

    /// Takes the mutex, or else makes sure that its present owner's release finds `wake_needed` set.
    #[inline]
    fn acquire_or_ask_for_wake(&self, owner: u64) -> bool {
        self.set_wake_needed(true);
        // Pairs with the fence in `is_wake_needed`.
        fence(SeqCst);
        self.owner.load(Relaxed) == 0 && self.try_acquire(owner)
    }

    /// Takes the mutex, or else the caller must join `queue` and then call [`note_queue`](Self::note_queue).
    #[inline]
    pub(crate) fn acquire_before_queueing(&self, owner: u64, queue: &impl WaitQueue) -> bool {
        let is_acquired = self.try_acquire(owner) || self.acquire_or_ask_for_wake(owner);
        if is_acquired {
            self.note_queue(queue);
        }
        is_acquired
    }

    /// Follows a change to `queue`.
    #[inline]
    pub(crate) fn note_queue(&self, queue: &impl WaitQueue) {
        self.set_wake_needed(queue.needs_wakeup());
    }

    /// Follows a release that found `wake_needed` set.
    #[inline]
    pub(crate) fn pass_on<L: WaitQueue>(&self, queue: &mut L) -> Option<Next<L::Wakeup>> {
        if !queue.needs_wakeup() {
            self.set_wake_needed(false);
            return None;
        }
        let hands_over = queue.must_hand_over();
        if hands_over && !self.acquire_or_ask_for_wake(L::IN_TRANSIT) {
            return None;
        }
        let next = queue.claim_next(hands_over);
        if hands_over {
            self.transfer(next.as_ref().map_or(0, |(_, owner)| *owner));
        }
        self.note_queue(queue);
        next.map(|(wakeup, _)| Next { wakeup, is_owner: hands_over })
    }

    /// Setting the flag like this reaches only releases that the caller's later actions are ordered before.
    #[inline]
    fn set_wake_needed(&self, wake_needed: bool) {
        self.wake_needed.store(wake_needed, Relaxed);
    }
}
