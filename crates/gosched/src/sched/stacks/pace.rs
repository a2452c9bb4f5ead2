//! Keeping a chore to a share of the time.
//!
//! Giving memory back interrupts every CPU that runs the process, so it is done in short steps with long rests. When
//! there is nobody to disturb, the rests are short.

#![forbid(unsafe_code)]

use std::time::Duration;

use crate::sched::Scheduler;
use crate::sys::clock::Time;
use crate::sys::thread::Tid;

/// While a scheduler is quiet, a chore may take one part in so many.
const PARTS_WHEN_QUIET: u32 = 5;

/// Whether a chore may take its next step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Turn {
    Now,
    AskAgainAt(Time),
}

pub(in crate::sched) struct Pace {
    /// The chore may take one part in so many.
    parts: u32,
    /// When its last turn began, and the CPU time that it has used since.
    began: Time,
    cost: Duration,
    /// The Ps' count of switches at that time, plus those that the chore itself has caused since.
    switches: u64,
}

impl Pace {
    pub(in crate::sched) fn one_part_in(parts: u32) -> Pace {
        Pace { parts, began: Time::ZERO, cost: Duration::ZERO, switches: 0 }
    }

    pub(in crate::sched) fn ask(&mut self, scheduler: &Scheduler, now: Time) -> Turn {
        let switches: u64 = scheduler.procs.all().map(|p| p.switches()).sum();
        // A program that only ticks now and then, up to once a millisecond, counts as quiet.
        let is_quiet = scheduler.idle.counts().idle() >= scheduler.procs.count()
            && u128::from(switches.saturating_sub(self.switches)) <= (now - self.began).as_millis();
        let turn = self.turn(now, is_quiet);
        if turn == Turn::Now {
            *self = Pace { parts: self.parts, began: now, cost: Duration::ZERO, switches };
        }
        turn
    }

    fn turn(&self, now: Time, is_quiet: bool) -> Turn {
        let earliest = self.began + self.cost * PARTS_WHEN_QUIET;
        let latest = self.began + self.cost * self.parts;
        if now >= latest || is_quiet && now >= earliest {
            return Turn::Now;
        }
        // The scheduler may yet fall quiet, so we look again after ever longer waits.
        Turn::AskAgainAt((now + (now - self.began)).clamp(earliest, latest))
    }

    /// Runs part of the chore, and counts its cost.
    pub(in crate::sched) fn spend<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let thread = Tid::current();
        let before = thread.cpu_time();
        let result = work();
        self.cost += thread.cpu_time().saturating_sub(before);
        result
    }

    /// Notes switches that are the chore's own doing.
    pub(in crate::sched) fn expect_switches(&mut self, count: usize) {
        self.switches += count as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many steps of a millisecond there are in ten seconds.
    fn steps(is_quiet: bool) -> u32 {
        let cost = Duration::from_millis(1);
        let mut pace = Pace::one_part_in(100);
        let mut now = Time::ZERO;
        let mut steps = 0;
        while now < Time::ZERO + Duration::from_secs(10) {
            match pace.turn(now, is_quiet) {
                Turn::Now => {
                    pace = Pace { began: now, cost, ..pace };
                    now = now + cost;
                    steps += 1;
                }
                Turn::AskAgainAt(time) => now = time,
            }
        }
        steps
    }

    #[test]
    fn a_chore_gets_its_share_and_more_only_when_all_is_quiet() {
        assert_eq!((steps(false), steps(true)), (100, 2000));
    }
}
