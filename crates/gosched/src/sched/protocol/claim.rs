//! How a wait ends exactly once, and how a sleeping thread hears of it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicU32, AtomicUsize, Time, futex};

/// The right to end one wait. Wakers, the timer and the waiter itself race for it, and the first one wins.
///
/// It orders nothing: the winner publishes what it wrote by waking the waiter.
pub(crate) struct Claim(AtomicUsize);

impl Claim {
    const OPEN: usize = usize::MAX;

    #[inline]
    pub(crate) fn new() -> Claim {
        Claim(AtomicUsize::new(Self::OPEN))
    }

    /// Tries to win, leaving `token` to say who did.
    #[inline]
    pub(crate) fn take(&self, token: usize) -> bool {
        self.0.compare_exchange(Self::OPEN, token, Relaxed, Relaxed).is_ok()
    }

    /// Wins without an atomic operation, where the caller has no rival.
    #[inline]
    pub(crate) fn take_unopposed(&self, token: usize) {
        self.0.store(token, Relaxed);
    }

    /// The winner's token.
    #[inline]
    pub(crate) fn winner(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&token| token != Self::OPEN)
    }
}

/// A flag that one thread sleeps on. Setting it makes a system call only if that thread is in fact asleep.
pub(crate) struct Latch(AtomicU32);

impl Latch {
    const CLEAR: u32 = 0;
    const SLEEPING: u32 = 1;
    const SET: u32 = 2;

    #[inline]
    pub(crate) fn new() -> Latch {
        Latch(AtomicU32::new(Self::CLEAR))
    }

    /// # Safety
    /// The latch must be alive on entry. The sleeper may free it before this returns, hence the pointer.
    pub(crate) unsafe fn set(this: *const Latch) {
        // SAFETY: the latch is alive until the swap has taken effect, and after that we use only its address.
        let word = unsafe { &raw const (*this).0 };
        // SAFETY: as above. Release pairs with the acquires in `is_set`, `wait` and `reset`.
        if unsafe { (*word).swap(Self::SET, Release) } == Self::SLEEPING {
            futex::wake(word);
        }
    }

    /// Sets a latch that outlives the call.
    pub(crate) fn wake(&self) {
        // SAFETY: it is borrowed, and so alive.
        unsafe { Latch::set(self) };
    }

    pub(crate) fn is_set(&self) -> bool {
        // Acquire pairs with the release in `set`.
        self.0.load(Acquire) == Self::SET
    }

    /// Sleeps until the latch is set. False if `deadline` came first.
    pub(crate) fn wait(&self, deadline: Time) -> bool {
        // Acquire pairs with the release in `set`.
        while self.0.compare_exchange(Self::CLEAR, Self::SLEEPING, Relaxed, Acquire) != Err(Self::SET) {
            if !futex::wait(&self.0, Self::SLEEPING, deadline) {
                return self.is_set();
            }
        }
        true
    }

    /// Clears the latch for another wait. True if it was set. Only for the thread that sleeps on it.
    pub(crate) fn reset(&self) -> bool {
        // Acquire pairs with the release in `set`.
        self.0.swap(Self::CLEAR, Acquire) == Self::SET
    }
}

/// Blocks a thread until a waker has won `claim` and set `latch`, or until it wins the claim itself with
/// `timeout_token` at `deadline`.
pub(crate) fn block_thread(claim: &Claim, latch: &Latch, deadline: Time, timeout_token: usize) {
    // A waker that won just before the deadline still owns the waiter's memory until it sets the latch.
    if !latch.wait(deadline) && !claim.take(timeout_token) {
        latch.wait(Time::NEVER);
    }
}
