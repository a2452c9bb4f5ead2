//! The monitor's slow duties: giving memory back, following the CPU count, and shutting down.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::Round;
use crate::sched::idle::world;
use crate::sched::runtime::{lifetime, schedulers};
use crate::sched::stacks::pool::{Backlog, Retire};
use crate::sched::{Scheduler, Section};
use crate::sys::clock::Time;

/// How often they are done, and so also the longest that the monitor rests.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    GoesOn,
    /// The scheduler has finished, and nothing can spawn on it or wake in it any more.
    Over,
}

pub(super) struct Housekeeping {
    due: Time,
    /// While the pool has work in hand, it is tended at every round.
    pool: Backlog,
}

impl Housekeeping {
    pub(super) fn new() -> Housekeeping {
        Housekeeping { due: Time::after(INTERVAL), pool: Backlog::None }
    }

    pub(super) fn tend(&mut self, scheduler: &Scheduler, section: &Section, round: &mut Round) -> Life {
        let now = round.now;
        round.again_by(lifetime::close_if_unused(scheduler, section, now));
        let is_due = self.due <= now;
        let is_abandoned = lifetime::is_abandoned(scheduler);
        if is_due || is_abandoned {
            world::flush_slots(scheduler, now);
        }
        if is_due {
            self.due = now + INTERVAL;
            trim_queues(scheduler);
            schedulers::follow_cpus(scheduler);
        }
        round.again_by(self.due);
        if is_due || is_abandoned || self.pool == Backlog::Some || scheduler.stacks.needs_tending() {
            self.pool = scheduler.stacks.tend(scheduler, now, if is_abandoned { Retire::All } else { Retire::Old });
        }
        if self.pool == Backlog::Some {
            round.forbid_rest();
        }
        // A slot's destructors can spawn, so we ask again once the last slot has gone.
        if !is_abandoned || scheduler.stacks.slots() > 0 || !lifetime::is_abandoned(scheduler) {
            return Life::GoesOn;
        }
        round.forbid_rest();
        let is_quiet = !scheduler.lifetime.has_visitors() && world::if_all_idle(scheduler, || ()).is_some();
        if is_quiet { Life::Over } else { Life::GoesOn }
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
}
