//! Taking work from another P. All of this runs on the M's own stack.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::spawns;
use crate::sched::idle::SearchResult;
use crate::sched::observe::counters::{self, Count};
use crate::sched::observe::events;
use crate::sched::policy::Policy;
use crate::sched::queue::{Runnable, Woken};
use crate::sched::{P, Priority, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::spin::spin_until;

/// Visits every other P once, from a random start, and robs the first whose work is still there after `delay`. Sets
/// `result` if a P had a surplus but ran it sooner.
#[doc(alias = "stealWork")]
pub(super) fn steal(
    section: &Section,
    worker: &Worker,
    priority: Priority,
    delay: Duration,
    result: &mut SearchResult,
) -> Option<Runnable> {
    let procs = &worker.scheduler().procs;
    counters::count(Count::StealPasses);
    for index in steal_order(procs.count(), section.random(u32::MAX)) {
        let Some(victim) = procs.get(index) else { continue };
        let queue = &victim.queues[priority];
        if index == worker.p().index || queue.is_empty() {
            continue;
        }
        let had_surplus = queue.has_surplus();
        if let Some(runnable) = steal_from(worker, &victim, priority, delay) {
            events::stole(worker.p(), &victim);
            return Some(runnable);
        }
        if had_surplus {
            *result = SearchResult::OwnersKeepUp;
        }
        if !delay.is_zero() {
            Policy::StealDelay.count();
        }
    }
    None
}

/// Takes half of the victim's ring, or else half of its new goroutines, or else its `next`.
#[doc(alias = "runqsteal")]
fn steal_from(worker: &Worker, victim: &P, priority: Priority, delay: Duration) -> Option<Runnable> {
    let theirs = &victim.queues[priority];
    let ours = &worker.p().queues[priority];
    let newest = theirs.ring.mark();
    let switches = victim.switches();
    let spawns = theirs.spawns.len();
    let times_emptied = theirs.spawns.times_emptied();
    if !delay.is_zero() {
        spin_until(Time::real() + delay, || false);
    }

    if theirs.ring.still_holds(newest) {
        let stolen = worker.steal(victim, priority, theirs.ring.backlog().div_ceil(2));
        if stolen > 0 {
            return worker.pop(priority).map(Woken::runnable);
        }
    }
    let spawns_have_waited = spawns > 0 && theirs.spawns.times_emptied() == times_emptied;
    let stolen = if spawns_have_waited && worker.may_start() { ours.spawns.steal_half(&theirs.spawns) } else { 0 };
    let runnable = if stolen > 0 {
        spawns::take_own(worker, priority)?
    } else if victim.switches() == switches {
        theirs.steal_next()?.runnable()
    } else {
        return None;
    };
    if spawns <= 1 {
        victim.eager_wakes.note_lone_goroutine_stolen();
    }
    Some(runnable)
}

/// Each of `0..procs` once. The stride varies as well as the start, so that thieves do not follow one another round.
fn steal_order(procs: usize, random: u32) -> impl Iterator<Item = usize> {
    /// Primes above the largest P count, and so coprime with every count.
    const STRIDES: [usize; 8] = [4099, 4201, 4327, 4441, 4567, 4679, 4801, 4933];
    let stride = STRIDES[random as usize % STRIDES.len()];
    let start = random as usize / STRIDES.len();
    (0..procs).map(move |step| (start + step * stride) % procs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sched::MAX_PROCS;

    #[test]
    fn a_thief_visits_each_p_exactly_once() {
        for procs in (1..=130).chain([MAX_PROCS]) {
            for random in (0..64).chain([u32::MAX]) {
                let mut visited: Vec<_> = steal_order(procs, random).collect();
                visited.sort_unstable();
                assert!(visited.into_iter().eq(0..procs), "{procs} Ps, random number {random}");
            }
        }
    }
}
