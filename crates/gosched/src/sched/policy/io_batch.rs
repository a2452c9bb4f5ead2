//! `io_batch`: while a P has a queue of goroutines, their small sends and receives share one system call, by io_uring.
//! And when one poll wakes several readers, their receives share one before they run.
//!
//! A batch that comes out small or late has gained nothing, and each such makes the P go longer without. So a P that is
//! lightly loaded, or whose goroutines compute between calls, makes each call at once. `netpoll::batch` is the mechanism.
//!
//! Gain: 1.10 on `echo` at one P, and 1.11 at two. There is none on `http`, whose client is another process.

use std::time::Duration;

use super::Policy;

/// How many goroutines must be queued for a batch to be begun. Some of them will make no call.
pub(in crate::sched) const WORTH_BEGINNING: usize = 8;

/// How many calls it takes to pay for a batch's own cost.
pub(in crate::sched) const WORTHWHILE: usize = 4;

/// How long a call waits for others, and how long at the worst.
pub(in crate::sched) const WAIT_FOR_MORE: Duration = Duration::from_micros(50);
pub(in crate::sched) const LATE: Duration = Duration::from_micros(300);

/// After a poor batch the P goes without for this long, times its penalty.
const REST_PER_PENALTY: Duration = Duration::from_micros(50);

/// So a P tries again at least every 200 ms.
const MAX_PENALTY: u32 = 4000;

/// How one P's batches have turned out.
#[derive(Default)]
pub(in crate::sched) struct Record {
    penalty: u32,
}

impl Record {
    /// Takes in a batch of `len` calls whose first has waited for `age`. Returns how long to go without another.
    pub(in crate::sched) fn judge(&mut self, len: usize, age: Duration) -> Option<Duration> {
        Policy::IoBatch.count();
        let penalty = if age >= LATE {
            // Lateness is the harm that callers notice, so it backs off fast.
            2 * self.penalty + 16
        } else if len < WORTHWHILE {
            self.penalty + self.penalty / 4 + 1
        } else {
            // It takes some twenty good batches to halve the penalty.
            self.penalty -= self.penalty.div_ceil(32);
            return None;
        };
        self.penalty = penalty.min(MAX_PENALTY);
        Some(REST_PER_PENALTY * self.penalty)
    }
}
