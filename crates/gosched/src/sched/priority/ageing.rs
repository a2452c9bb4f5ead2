//! The monitor's part in priorities: preempting for the more urgent, boosting the starved, and refiling the promoted.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::state::Boost;
use crate::sched::monitor::Round;
use crate::sched::monitor::stalls::Stalls;
use crate::sched::observe::gauges::MState;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::run::submit;
use crate::sched::{P, Priority, Scheduler};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Stable;

/// How long a priority may be kept waiting. It leaves room within 100 ms for both lower ones to have their turn.
const STARVATION: Duration = Duration::from_millis(75);

/// The longest that a starved priority is boosted for, however long the time slice is.
const LONGEST_BOOST: Duration = Duration::from_millis(10);

/// When to refile a second time, for a goroutine that was on its way into a queue during the first.
const SECOND_REFILING: Duration = Duration::from_millis(2);

/// A stretch of time during which a priority has always had goroutines queued.
#[derive(Clone, Copy)]
struct Backlog {
    since: Time,
    served: Duration,
}

#[derive(Default)]
pub(in crate::sched) struct Ageing {
    last_round: Time,
    /// For `Low` and for `Normal`.
    backlogs: [Option<Backlog>; 2],
    /// The P that has a boost, and until when.
    boosted: Option<(Stable<P>, Time)>,
    refile_at: Option<Time>,
}

impl Ageing {
    pub(in crate::sched) fn enforce(&mut self, scheduler: &Scheduler, stalls: &mut Stalls, round: &mut Round) {
        if scheduler.priorities.take_loan_notice() {
            refile(scheduler);
            self.refile_at = Some(round.now() + SECOND_REFILING);
        } else if self.refile_at.is_some_and(|at| at <= round.now()) {
            refile(scheduler);
            self.refile_at = None;
        }
        self.boost_the_starved(scheduler, round.now());
        let counts = scheduler.idle.counts();
        if counts.idle() + counts.searching() == 0 {
            preempt_the_outranked(scheduler, stalls, round);
        }
        if self.boosted.is_some() || self.refile_at.is_some() {
            round.forbid_rest();
        }
    }

    fn boost_the_starved(&mut self, scheduler: &Scheduler, now: Time) {
        let length = scheduler.time_slice.min(LONGEST_BOOST);
        let elapsed = now - self.last_round;
        self.last_round = now;
        if let Some((p, _)) = self.boosted.take_if(|(_, until)| *until <= now) {
            scheduler.priorities.end_boost(&p.priority);
        }
        for priority in [Priority::Normal, Priority::Low] {
            let entry = &mut self.backlogs[priority as usize];
            if !is_queued(scheduler, priority) {
                *entry = None;
                continue;
            }
            let Some(backlog) = entry.filter(|backlog| backlog.served < length) else {
                *entry = Some(Backlog { since: now, served: Duration::ZERO });
                continue;
            };
            // One that overruns has no P, but it has a CPU. Boosting it would hold up the more urgent for nothing.
            let is_overrunning = scheduler.procs.active().any(|p| p.stall.is_overrun_at(priority, now));
            if is_overrunning || running(scheduler).any(|p| p.priority.running_at() == priority) {
                *entry = Some(Backlog { served: backlog.served + elapsed, ..backlog });
            } else if now - backlog.since >= STARVATION
                && self.boosted.is_none()
                && let Some(p) = running(scheduler).min_by_key(|p| p.priority.running_at())
            {
                let over = p.priority.running_at().max(Priority::Normal);
                scheduler.priorities.start_boost(&p.priority, Boost { priority, over });
                self.boosted = Some((p, now + length));
                *entry = None;
            }
        }
    }
}

fn is_queued(scheduler: &Scheduler, priority: Priority) -> bool {
    !scheduler.global[priority].is_empty() || scheduler.procs.active().any(|p| !p.queues[priority].is_empty())
}

fn running(scheduler: &Scheduler) -> impl Iterator<Item = Stable<P>> {
    scheduler.procs.active().filter(|p| p.m.get().is_some_and(|m| m.state() == MState::Running))
}

/// Takes the P with the least urgent goroutine, if one that outranks it is waiting.
fn preempt_the_outranked(scheduler: &Scheduler, stalls: &mut Stalls, round: &mut Round) {
    // A lone goroutine behind one of its own priority is about to run anyway, unless that one is stalled.
    let waits_on = |p: Stable<P>, priority| {
        let queue = &p.queues[priority];
        queue.has_surplus()
            || !queue.is_empty() && (p.priority.running_at() != priority || stalls.is_stalled(&p, round))
    };
    let waiting = [Priority::Low, Priority::Normal, Priority::High].map(|priority| {
        let waits = !scheduler.global[priority].is_empty() || scheduler.procs.active().any(|p| waits_on(p, priority));
        waits.then_some(priority)
    });
    let is_outranked = |p: &Stable<P>| waiting.iter().flatten().any(|&priority| p.priority.is_outranked_by(priority));
    if let Some(p) = running(scheduler).filter(is_outranked).min_by_key(|p| p.priority.running_at())
        && let Some(m) = p.m.get()
    {
        stalls.evict(p, m, round);
    }
}

/// Moves every goroutine that has been lent a priority to that priority's queue.
fn refile(scheduler: &Scheduler) {
    for priority in [Priority::Low, Priority::Normal] {
        let global = &scheduler.global[priority];
        let is_promoted = |task: Unstarted| task.priority.current() != priority;
        let mut started = heap::vec();
        let mut unstarted = heap::vec();
        global.extract(&mut started, |g| g.runnable().priority() != priority);
        global.injected.edit(|tasks| tasks.extract(&mut unstarted, is_promoted));
        for p in scheduler.procs.active() {
            // A goroutine in a ring can be looked at only by taking it.
            started.extend(p.queues[priority].drain_started());
            p.queues[priority].spawns.edit(|tasks| tasks.extract(&mut unstarted, is_promoted));
        }
        for runnable in started.into_iter().map(|g| g.runnable()).chain(unstarted.into_iter().map(Runnable::Start)) {
            submit::inject(scheduler, runnable);
        }
    }
}
