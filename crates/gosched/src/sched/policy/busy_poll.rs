//! `busy_poll`: an M polls its sockets a few more times before it sleeps in the poller.
//!
//! Under steady traffic that spares each sender the cost of waking the M, which is a good part of what it spends on a
//! message. Each time that the polls find nothing, twice as many sleeps go without them.
//!
//! Gain: 1.38 on `bulk_1` at two Ps, and none on `tcp_1`. It costs `http` a tenth more CPU time for each request.

use std::cell::Cell;
use std::time::Duration;

use super::Policy;

/// How many polls there are, and how far apart. Together they last about as long as a round trip on loopback.
pub(in crate::sched) const POLLS: usize = 4;
pub(in crate::sched) const GAP: Duration = Duration::from_micros(10);

#[derive(Default)]
pub(in crate::sched) struct BusyPoll {
    /// How many more sleeps are to go without, and how many the last failure cost.
    skip: Cell<u8>,
    penalty: Cell<u8>,
}

impl BusyPoll {
    /// Call it once before each sleep.
    pub(in crate::sched) fn is_worth_trying(&self) -> bool {
        let skip = self.skip.get();
        self.skip.set(skip.saturating_sub(1));
        skip == 0 && Policy::BusyPoll.is_on()
    }

    pub(in crate::sched) fn record(&self, has_found_work: bool) {
        if has_found_work {
            Policy::BusyPoll.count();
            self.penalty.set(0);
        } else {
            self.penalty.set(self.penalty.get().saturating_mul(2).saturating_add(1));
        }
        self.skip.set(self.penalty.get());
    }
}
