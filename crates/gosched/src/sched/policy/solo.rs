//! `solo`: while one busy P is alone in using channels and run queues, it takes their locks with plain stores.
//!
//! An atomic operation costs as much as the rest of a send. Whoever else wants such a lock first ends the solo, which
//! interrupts every running thread once. Then there is none for a while, so that happens fifty times a second at most.
//! `sched::solo` is the mechanism.
//!
//! Gain: 1.85 on `mpmc`, 1.15 on `yield` and 1.15 on `sieve`.

use std::cell::Cell;
use std::time::Duration;

use super::Policy;
use crate::sys::clock::Time;

/// How long the process goes without a solo after one has been ended.
pub(in crate::sched) const REST: Duration = Duration::from_millis(20);

/// A P is busy if it enters the runtime this often in this time. It then soon saves what the two fences cost.
const ENTRIES: u64 = 250;
const WINDOW: Duration = Duration::from_millis(1);

/// A P's count of entries to the runtime, and when it was read.
#[derive(Default)]
pub(in crate::sched) struct Tempo(Cell<(u64, Time)>);

impl Tempo {
    /// Whether a P that has now made this many `entries` has been busy enough for a solo.
    #[inline]
    pub(in crate::sched) fn suits_solo(&self, entries: u64, now: Time) -> bool {
        let (before, then) = self.0.get();
        if now - then < WINDOW {
            return false;
        }
        self.0.set((entries, now));
        let windows = (now - then).div_duration_f32(WINDOW) as u64;
        entries.saturating_sub(before) / ENTRIES >= windows && Policy::Solo.is_on()
    }
}
