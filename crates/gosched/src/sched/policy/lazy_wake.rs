//! `lazy_wake`: a goroutine that readies just one other wakes no M for it.
//!
//! The caller is usually about to block, and then its own P runs the other at once. If it computes instead, the monitor
//! sees the waiting goroutine within 600 µs and sends a thief, and for a while that P wakes an M straight away.
//!
//! Gain, at two Ps: 1.29 on `spawn_join`, 1.27 on `ring_10` and 1.24 on `pingpong`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Policy;

/// How many times a P wakes an M at once, after a thief has had to take a lone goroutine from it.
const EAGER_WAKES: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Wake {
    Now,
    NotYet,
}

/// How many more times a P is to wake an M at once. With the policy off, it never reaches zero.
pub(in crate::sched) struct EagerWakes(AtomicU32);

impl EagerWakes {
    pub(in crate::sched) fn new() -> EagerWakes {
        EagerWakes(AtomicU32::new(if Policy::LazyWake.is_on() { 0 } else { EAGER_WAKES }))
    }

    /// For the P's owner, which has queued a lone goroutine.
    #[inline]
    pub(in crate::sched) fn decide(&self) -> Wake {
        let left = self.0.load(Relaxed);
        if left == 0 {
            return Wake::NotYet;
        }
        if Policy::LazyWake.is_on() {
            self.0.store(left - 1, Relaxed);
        }
        Wake::Now
    }

    /// For a P whose goroutine is computing, and will not soon run the next one that it readies.
    pub(in crate::sched) fn note_long_turn(&self) {
        if self.0.load(Relaxed) == 0 {
            self.0.store(1, Relaxed);
        }
    }

    /// For a thief.
    pub(in crate::sched) fn note_lone_goroutine_stolen(&self) {
        if Policy::LazyWake.is_on() {
            Policy::LazyWake.count();
            self.0.store(EAGER_WAKES, Relaxed);
        }
    }
}
