//! Giving memory back, following the CPU count, and shutting down.

use std::time::Duration;

use super::{INTERVAL, Visit};
use crate::sched::idle::{threads, world};
use crate::sched::runtime::{lifetime, schedulers};
use crate::sched::stacks::pace::{Pace, Turn};
use crate::sched::stacks::pool::{Backlog, Retire};
use crate::sched::stacks::trim::Trimmer;
use crate::sched::{Scheduler, queue, sim};
use crate::sys::clock::Time;

/// The time between two visits while the pool has a backlog, or the scheduler is shutting down.
const SOON: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    GoesOn,
    /// The scheduler has finished: nothing can spawn on it or wake in it any more, and its Ms have been dismissed.
    Over,
}

pub(super) struct Housekeeping {
    /// When the pool is to be tended, if no full visit comes first.
    pool_due: Time,
    retirement: Pace,
    trimmer: Trimmer,
}

impl Housekeeping {
    pub(super) fn new(scheduler: &Scheduler) -> Housekeeping {
        let trimmer = Trimmer::new(scheduler.stacks.template());
        Housekeeping { pool_due: Time::NEVER, retirement: Pace::one_part_in(100), trimmer }
    }

    pub(super) fn tend(&mut self, scheduler: &Scheduler, visit: &mut Visit) -> Life {
        if visit.is_full {
            self.trimmer.note_use();
            trim_queues(scheduler);
            schedulers::follow_cpus(scheduler);
        }
        let is_abandoned = lifetime::is_abandoned(scheduler);
        if visit.is_full || is_abandoned || self.pool_due <= visit.now || scheduler.stacks.needs_tending() {
            self.pool_due = self.tend_pool(scheduler, visit.now, is_abandoned);
        }
        visit.again_by(self.pool_due);
        // A simulation builds its slots again in place, where the trimmer could be looking.
        if !sim::is_simulated(scheduler) {
            visit.again_by(self.trimmer.tend(scheduler, visit.now));
        }
        // Joining an adopted thread wakes us.
        if !is_abandoned || scheduler.stacks.has_only_unjoined() {
            return Life::GoesOn;
        }
        visit.again_by(visit.now + SOON);
        // A slot's destructors can spawn, so we ask again once the last slot has gone.
        let is_over = scheduler.stacks.slots() == 0
            && lifetime::is_abandoned(scheduler)
            && !scheduler.lifetime.has_visitors()
            && threads::dismiss_all_if_idle(scheduler);
        if is_over { Life::Over } else { Life::GoesOn }
    }

    /// Returns when to do so again.
    fn tend_pool(&mut self, scheduler: &Scheduler, now: Time, is_abandoned: bool) -> Time {
        let _upkeep = scheduler.upkeep.lock();
        world::flush_slots(scheduler, now);
        let (retire, next) = match self.retirement.ask(scheduler, now) {
            _ if is_abandoned => (Retire::All, now + INTERVAL),
            Turn::Now => (Retire::Old, now + INTERVAL),
            Turn::AskAgainAt(time) => (Retire::OnlyIfShort, time),
        };
        let tended = self.retirement.spend(|| scheduler.stacks.tend(scheduler, now, retire));
        // A P also counts a switch when it wakes up.
        self.retirement.expect_switches(2 * tended.retiring);
        match tended.backlog {
            Backlog::Some => now + SOON,
            Backlog::None if scheduler.stacks.has_free_slots() => next,
            Backlog::None => Time::NEVER,
        }
    }
}

/// Gives back the memory of bursts that have drained.
fn trim_queues(scheduler: &Scheduler) {
    for priority in scheduler.priorities.in_use() {
        scheduler.global[priority].trim();
        for p in scheduler.procs.all() {
            p.queues[priority].spawns.edit(|tasks| tasks.trim());
        }
    }
    for p in scheduler.procs.all() {
        p.timers.trim();
    }
    queue::shrink_rings(scheduler);
}
