//! `yield_cpu`: a thread that expects work from another offers it the CPU, instead of going to sleep.
//!
//! If the two share a CPU that is cheaper than sleeping, and the other is not interrupted by each wake-up that it would
//! make. But a thread that has nothing to do with either may take the CPU instead, and keep it for milliseconds. So the
//! offers stop whenever slow returns have cost more than their share of the time.
//!
//! Gain: 2.4 on `thread_pingpong` and 2.0 on `thread_calls_4`. There is none on `http_shared_cpu`.

use std::cell::Cell;
use std::time::Duration;

use super::Policy;
use crate::sys::clock::Time;
use crate::sys::raw;

/// How long the other thread may take: less than the kernel's slice, and a little for each piece of work.
const ALLOWED: Duration = Duration::from_millis(1);
const ALLOWED_EACH: Duration = Duration::from_micros(20);

/// One part of the time in this many may be lost, counting back as far as `MEMORY`.
const SHARE: u32 = 500;
const MEMORY: Duration = Duration::from_secs(5);

pub(in crate::sched) struct YieldBudget {
    resumes_at: Cell<Time>,
}

impl YieldBudget {
    pub(in crate::sched) const fn new() -> YieldBudget {
        YieldBudget { resumes_at: Cell::new(Time::ZERO) }
    }

    /// Offers the CPU if it may, and then calls `collect`, which returns how many pieces of work have come.
    pub(in crate::sched) fn yield_cpu(&self, collect: impl FnOnce() -> usize) {
        let start = Time::real();
        if !Policy::YieldCpu.is_on() || start < self.resumes_at.get() {
            collect();
            return;
        }
        Policy::YieldCpu.count();
        raw::yield_cpu();
        let away = Time::real() - start;
        if let Some(lost) = away.checked_sub(ALLOWED + ALLOWED_EACH * collect() as u32) {
            let remembered_from = Time(start.0.saturating_sub(MEMORY.as_nanos() as u64));
            self.resumes_at.set(self.resumes_at.get().max(remembered_from) + (SHARE * lost).min(MEMORY));
        }
    }
}
