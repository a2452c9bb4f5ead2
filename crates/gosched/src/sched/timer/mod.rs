//! A P's timers. Each ends one goroutine's wait.
//!
//! Setting one never wakes anybody. While the P runs, its owner looks at them between goroutines; while it is idle,
//! the M that left it sleeps no longer than the first; and otherwise the monitor fires them.

mod wheel;

use std::ptr::NonNull;

use self::wheel::{Key, Wheel};
use super::G;
use super::protocol::claim::Claim;
use super::wait::waiter::TIMED_OUT;
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Stable;
use crate::sys::spin::SpinLock;

/// The most timers that are fired under one hold of the lock.
const BATCH: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Timer {
    pub(super) g: Stable<G>,
    /// What the timer must win first, unless nothing else can end the wait.
    pub(super) claim: Option<NonNull<Claim>>,
}

// SAFETY: a claim may be taken from any thread.
unsafe impl Send for Timer {}

pub(super) struct Timers {
    /// Written under the lock, and read without it.
    next_due: AtomicTime,
    wheel: SpinLock<Wheel<Timer>>,
}

impl Timers {
    pub(super) fn new() -> Timers {
        Timers { next_due: AtomicTime::new(Time::NEVER), wheel: SpinLock::new(Wheel::new()) }
    }

    /// No timer is due before this.
    #[inline]
    pub(super) fn next_due(&self) -> Time {
        self.next_due.get()
    }

    /// # Safety
    /// The claim must stay put until the timer has won it or has been cancelled.
    pub(super) unsafe fn set(&self, deadline: Time, timer: Timer) -> Key {
        let mut wheel = self.wheel.lock();
        let (key, due) = wheel.insert(deadline, timer);
        self.next_due.set(due.min(self.next_due()));
        key
    }

    /// Cancels `g`'s timer if it has not fired. A goroutine has one at most.
    pub(super) fn cancel(&self, key: Key, g: Stable<G>) {
        let mut wheel = self.wheel.lock();
        wheel.cancel(key, |timer| timer.g == g);
        self.next_due.set(wheel.next_due());
    }

    /// Fires a batch of due timers, and gives `wake` each goroutine whose wait that ends. Returns how many.
    pub(super) fn fire(&self, now: Time, mut wake: impl FnMut(Stable<G>)) -> usize {
        if self.next_due() > now {
            return 0;
        }
        let mut woken = [None; BATCH];
        let mut count = 0;
        let mut wheel = self.wheel.lock();
        while count < BATCH
            && let Some(timer) = wheel.pop_due(now)
        {
            // SAFETY: the waiter cancels under this lock before it lets the claim go.
            if timer.claim.is_none_or(|claim| unsafe { claim.as_ref() }.take(TIMED_OUT)) {
                woken[count] = Some(timer.g);
                count += 1;
            }
        }
        self.next_due.set(wheel.next_due());
        drop(wheel);
        for &g in woken[..count].iter().flatten() {
            wake(g);
        }
        count
    }

    /// Gives back the memory of a burst that has drained.
    pub(super) fn trim(&self) {
        self.wheel.lock().trim();
    }
}
