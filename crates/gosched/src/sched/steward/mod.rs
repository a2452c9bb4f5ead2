//! The steward: one thread for each scheduler, with no P, that does the slow work which must not hold up the monitor.
//!
//! It makes a *visit* when it is woken, and when one of its chores has asked for one. Once a second a visit is *full*.
//! When no P has been used from one full visit to the next, it *rests*: there are no more of those until a P is used.
//! So a chore that has work left for later must ask for a visit, and one that has none costs an idle process nothing.
//!
//! | File | Job |
//! |---|---|
//! | `housekeeping` | Giving memory back, following the CPU count, and shutting down |
//! | `jobs` | What the layers above have it do |
//!
//! It also makes every M but the first, as `idle::threads` explains.

#![forbid(unsafe_code)]

mod housekeeping;
mod jobs;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use self::housekeeping::{Housekeeping, Life};
use self::jobs::PeriodicJobs;
pub(crate) use self::jobs::run_periodically;
use super::idle::threads::ThreadSupply;
use super::idle::world;
use super::protocol::claim::Latch;
use super::runtime::lifetime;
use super::{Scheduler, SchedulerRef, Section, m, registry};
use crate::sys::clock::Time;
use crate::sys::thread::{self, Tid};

/// The time between two full visits.
const INTERVAL: Duration = Duration::from_secs(1);

/// How others reach the steward.
pub(super) struct Steward {
    alarm: Latch,
    thread: OnceLock<Tid>,
}

impl Steward {
    pub(super) fn new() -> Steward {
        Steward { alarm: Latch::new(), thread: OnceLock::new() }
    }

    /// Has it make a visit, and ends its rest.
    pub(super) fn wake(&self) {
        self.alarm.wake();
    }

    /// None until it has started.
    pub(super) fn thread(&self) -> Option<Tid> {
        self.thread.get().copied()
    }
}

/// One pass through the chores.
struct Visit {
    now: Time,
    is_full: bool,
    /// The latest time for the next visit.
    next: Time,
}

impl Visit {
    fn again_by(&mut self, time: Time) {
        self.next = self.next.min(time);
    }
}

/// The caller must block every signal.
pub(super) fn start(scheduler: &SchedulerRef) -> io::Result<()> {
    let own = scheduler.clone();
    thread::spawn_detached(m::STACK_BYTES + scheduler.stacks.thread_overhead(), move || run(&own))
}

fn run(scheduler: &SchedulerRef) {
    let section = Section::enter();
    let steward = &scheduler.steward;
    steward.thread.get_or_init(Tid::current);
    let _ = rustix::thread::set_name(c"gosched-steward");
    let mut thread_supply = ThreadSupply::default();
    let mut housekeeping = Housekeeping::new(scheduler);
    let mut jobs = PeriodicJobs::new();
    let mut full_visit_at = Time::NEVER;
    let mut was_woken = true;
    loop {
        was_woken |= steward.alarm.reset();
        let now = Time::now();
        let is_full = full_visit_at <= now;
        if is_full {
            // The rest begins before the chores, so that they see all that happened until then.
            full_visit_at = if world::begin_steward_rest(scheduler) { Time::NEVER } else { now + INTERVAL };
        } else if was_woken {
            full_visit_at = full_visit_at.min(now + INTERVAL);
        }
        let mut visit = Visit { now, is_full, next: full_visit_at };
        visit.again_by(thread_supply.tend(scheduler, now));
        if housekeeping.tend(scheduler, &mut visit) == Life::Over {
            return shut_down(scheduler, &section);
        }
        jobs.run_if_due(&section, &mut visit);
        was_woken = steward.alarm.wait(visit.next);
    }
}

fn shut_down(scheduler: &Scheduler, section: &Section) {
    lifetime::unlist(scheduler, section);
    scheduler.monitor.dismiss();
    // The jobs are the whole process's, and the other stewards may have left one of them to us.
    for other in registry::schedulers() {
        other.steward.wake();
    }
}
