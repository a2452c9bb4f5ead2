//! The monitor's part in priorities: preempting for the more urgent, ageing the less, and refiling the promoted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Round;
use super::watch::Watch;
use crate::sched::queue::Runnable;
use crate::sched::ranking::Favour;
use crate::sched::{MState, P, Priority, Runtime};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;

/// How long a priority may be kept waiting. It leaves room within 100 ms for both lower ones to have their turn.
const STARVATION: Duration = Duration::from_millis(75);

/// The longest that a starved priority is favoured for, however long the time slice is.
const LONGEST_FAVOUR: Duration = Duration::from_millis(10);

/// When to refile a second time, for a goroutine that was on its way into a queue during the first.
const SECOND_REFILING: Duration = Duration::from_millis(2);

/// A spell during which a priority has always had goroutines queued.
#[derive(Clone, Copy)]
struct Backlog {
    since: Time,
    served: Duration,
}

#[derive(Default)]
pub(super) struct Priorities {
    last_round: Time,
    /// For `Low` and `Normal`.
    backlogs: [Option<Backlog>; 2],
    favour: Option<(Ref<P>, Time)>,
    refile_at: Option<Time>,
}

impl Priorities {
    pub(super) fn enforce(&mut self, runtime: &Runtime, watch: &mut Watch, round: &mut Round) {
        if runtime.ranking.misfiled.swap(false, Relaxed) {
            refile(runtime);
            self.refile_at = Some(round.now + SECOND_REFILING);
        } else if self.refile_at.take_if(|at| *at <= round.now).is_some() {
            refile(runtime);
        }
        self.age(runtime, round);
        let counts = runtime.searchers.counts();
        if counts.idle() + counts.searching() == 0 {
            preempt_the_outranked(runtime, watch, round);
        }
        round.busy |= self.favour.is_some() || self.refile_at.is_some();
    }

    fn age(&mut self, runtime: &Runtime, round: &mut Round) {
        let (now, length) = (round.now, runtime.time_slice.min(LONGEST_FAVOUR));
        let elapsed = now - std::mem::replace(&mut self.last_round, now);
        if let Some((p, _)) = self.favour.take_if(|(_, until)| *until <= now) {
            p.set_favour(None);
        }
        for priority in [Priority::Normal, Priority::Low] {
            let backlog = &mut self.backlogs[priority as usize];
            let queued =
                !runtime.global[priority].is_empty() || runtime.active_procs().any(|p| !p.queues[priority].is_empty());
            let Some(spell) = backlog.filter(|spell| queued && spell.served < length) else {
                *backlog = queued.then_some(Backlog { since: now, served: Duration::ZERO });
                continue;
            };
            let least_urgent = running(runtime).min_by_key(|p| p.running_at());
            if running(runtime).any(|p| p.running_at() == priority) {
                *backlog = Some(Backlog { served: spell.served + elapsed, ..spell });
            } else if let Some(p) = least_urgent.filter(|_| now - spell.since >= STARVATION && self.favour.is_none()) {
                p.set_favour(Some(Favour { priority, over: p.running_at().max(Priority::Normal) }));
                self.favour = Some((p, now + length));
                *backlog = None;
            }
        }
    }
}

fn running(runtime: &Runtime) -> impl Iterator<Item = Ref<P>> {
    runtime.active_procs().filter(|p| p.m.get().is_some_and(|m| m.state() == MState::Running))
}

/// Takes one P, the least urgently employed, for a goroutine that outranks its own.
fn preempt_the_outranked(runtime: &Runtime, watch: &mut Watch, round: &mut Round) {
    let waits = |priority| {
        !runtime.global[priority].is_empty()
            || runtime.active_procs().any(|p| {
                let queue = &p.queues[priority];
                queue.has_surplus() || !queue.is_empty() && (p.running_at() != priority || watch.is_stalled(p, round))
            })
    };
    let waiting = [Priority::Low, Priority::Normal, Priority::High].map(|priority| waits(priority).then_some(priority));
    let is_outranked = |p: &Ref<P>| waiting.iter().flatten().any(|&priority| p.rank(priority) > p.rank(p.running_at()));
    if let Some(p) = running(runtime).filter(is_outranked).min_by_key(|p| p.running_at())
        && let Some(m) = p.m.get()
    {
        watch.evict(p, m, round);
    }
}

/// Moves every goroutine that has been lent a priority to that priority's queue.
fn refile(runtime: &Runtime) {
    for priority in [Priority::Low, Priority::Normal] {
        let (mut started, mut new, global) = (heap::vec(), heap::vec(), &runtime.global[priority]);
        global.extract(&mut started, |g| g.priority() != priority);
        global.injected.edit(|tasks| tasks.extract(&mut new, |task| task.priority() != priority));
        for p in runtime.active_procs() {
            // A goroutine in a ring can be looked at only by taking it.
            started.extend(p.queues[priority].drain_started());
            p.queues[priority].spawns.edit(|tasks| tasks.extract(&mut new, |task| task.priority() != priority));
        }
        let moved = started.into_iter().map(Runnable::Resume).chain(new.into_iter().map(Runnable::Start));
        moved.for_each(|runnable| runtime.inject(runnable));
    }
}
