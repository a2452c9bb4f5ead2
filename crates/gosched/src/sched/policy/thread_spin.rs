//! `thread_spin`: a plain thread that waits in one of our channels or locks spins for a moment before it sleeps.
//!
//! A goroutine often answers sooner than a thread can fall asleep and be woken.
//!
//! Gain, at two Ps: 6.0 on `thread_pingpong`, 2.4 on `thread_calls_4` and 1.27 on `thread_drain`.

use std::time::Duration;

use super::Policy;
use super::yield_cpu::YieldBudget;
use crate::sys::clock::Time;
use crate::sys::cpus;
use crate::sys::spin::spin_until;

/// About what a sleep and a wake-up cost.
const SPIN: Duration = Duration::from_micros(3);

/// Waits for a moment at most, for `has_come`.
pub(in crate::sched) fn wait_briefly(has_come: impl Fn() -> bool) {
    thread_local!(static BUDGET: YieldBudget = const { YieldBudget::new() });
    if has_come() {
        return;
    }
    if !cpus::are_several() {
        // The answer cannot come while we have the only CPU.
        BUDGET.with(|budget| budget.yield_cpu(|| has_come().into()));
    } else if Policy::ThreadSpin.is_on() {
        spin_until(Time::real() + SPIN, &has_come);
        if has_come() {
            Policy::ThreadSpin.count();
        }
    }
}
