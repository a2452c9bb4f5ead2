//! Finding work for a P, near or far. All of this runs on the scheduler's stack.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::probe::{self, Count};
use super::protocol::searchers::Queued;
use super::queue::Runnable;
use super::{MState, P, Priority, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::cpus;
use crate::sys::pointer::Ref;
use crate::sys::spin::spin_until;

/// How long a searcher keeps looking while other Ps are busy. Sleeping and being woken costs about as much.
const SPIN: Duration = Duration::from_micros(20);

/// How long work must have waited to be worth stealing. Moving it costs both sides a run of cache misses.
const PATIENCE: Duration = Duration::from_micros(1);

/// For how many hand-overs a P wakes a thief, after one has had to take a hand-over from it.
const EAGERNESS: u32 = 16;

/// How often an M polls before it sleeps in the poller, and how far apart.
const LINGERING_POLLS: usize = 4;
const LINGERING_GAP: Duration = Duration::from_micros(10);

/// How many sleeps are to go without lingering, which doubles each time that it finds nothing.
#[derive(Default)]
pub(super) struct Lingering {
    skip: Cell<u8>,
    penalty: Cell<u8>,
}

/// Why a search came to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lull {
    NoWork,
    /// Other Ps have a surplus now and then, but run it before stealing would pay.
    Churn,
}

impl Worker {
    #[doc(alias = "findRunnable")]
    pub(super) fn find_runnable(self, section: &Section) -> Result<Runnable, Lull> {
        let runtime = self.runtime();
        if runtime.is_stopping() {
            return Err(Lull::NoWork);
        }
        #[cfg(feature = "sim")]
        if let Some(simulation) = runtime.simulation() {
            return simulation.find_runnable(self).inspect(|_| _ = self.stop_searching()).ok_or(Lull::NoWork);
        }
        let chores = self.chores_are_due();
        if chores {
            self.do_chores(section);
        }
        if self.step_down(section) {
            return Err(Lull::NoWork);
        }
        let nearby = |overdue_first: bool| {
            self.take_urgent(section, overdue_first)
                .or_else(|| overdue_first.then(|| self.take_overdue(Priority::Normal))?)
                .or_else(|| self.take_nearby(Priority::Normal))
        };
        let after_events = || {
            if self.p.batch.is_begun() {
                self.p.batch.finish(section);
            }
            let now = Time::now();
            self.fire_timers(now);
            nearby(false).or_else(|| {
                runtime.poller.wants_polling().then(|| runtime.poller.poll(section, now))?;
                nearby(false)
            })
        };
        let runnable = match nearby(chores).or_else(after_events) {
            Some(runnable) => runnable,
            None => self.search(section, || nearby(false))?,
        };
        if !self.stop_searching() && chores && self.p.queues[Priority::Normal].has_surplus() {
            // Yields and timers add to the ring without telling anyone.
            runtime.announce(Queued::Locally);
        }
        Ok(runnable)
    }

    /// For an M that has found work. Says whether it was searching.
    fn stop_searching(self) -> bool {
        let was_searching = self.m.state() == MState::Searching;
        if was_searching {
            self.m.set_state(MState::Running);
            self.runtime().searchers.remove_searcher();
            self.runtime().last_look();
        }
        was_searching
    }

    fn search(self, section: &Section, nearby: impl Fn() -> Option<Runnable>) -> Result<Runnable, Lull> {
        let runtime = self.runtime();
        // A plain thread that one of our goroutines has just woken is likely to send more work.
        let answered_thread = self.private().woke_thread.take();
        if self.m.state() != MState::Searching
            && (answered_thread || self.other_busy_procs() > 0)
            && runtime.searchers.try_add_searcher(runtime.procs())
        {
            self.m.set_state(MState::Searching);
        }
        let may_steal = self.m.state() == MState::Searching;
        let (give_up, mut lull) = (self.p.now.get() + SPIN, Lull::NoWork);
        loop {
            let stolen = may_steal.then(|| self.steal(section, Priority::Normal, PATIENCE, &mut lull)).flatten();
            if let Some(runnable) = stolen.or_else(|| self.take_expired(Priority::Normal)) {
                return Ok(runnable);
            }
            if let Some(runnable) = self.take_leisurely(section) {
                return Ok(runnable);
            }
            if runtime.poller.wants_polling() {
                return self.linger(section, nearby).ok_or(lull);
            }
            let is_hopeful = answered_thread || self.other_busy_procs() > 0;
            if !may_steal || !is_hopeful || runtime.is_stopping() {
                return Err(lull);
            }
            if answered_thread && !cpus::are_several() {
                self.private().courtesy.offer(|| runtime.global[Priority::Normal].has_prompt_work().into());
                self.fire_timers(Time::now());
                return nearby().ok_or(lull);
            }
            // Every look costs the owners a cache miss.
            let now = spin_until(Time::real() + PATIENCE, || runtime.global[Priority::Normal].has_prompt_work());
            self.fire_timers(now);
            match nearby() {
                Some(runnable) => return Ok(runnable),
                None if now > give_up => return Err(lull),
                None => {}
            }
        }
    }

    /// Polls a few more times before the M sleeps in the poller. Under steady traffic that spares each sender the
    /// cost of waking us, which is a good part of what it spends on a message.
    fn linger(self, section: &Section, nearby: impl Fn() -> Option<Runnable>) -> Option<Runnable> {
        let (runtime, Lingering { skip, penalty }) = (self.runtime(), &self.private().lingering);
        if skip.replace(skip.get().saturating_sub(1)) > 0 {
            return None;
        }
        let found = (0..LINGERING_POLLS).take_while(|_| runtime.poller.wants_polling()).find_map(|_| {
            let gap_ends = Time::real() + LINGERING_GAP;
            self.private().courtesy.offer(|| {
                let now = spin_until(gap_ends, || runtime.global[Priority::Normal].has_prompt_work());
                self.fire_timers(now);
                runtime.poller.poll(section, now);
                self.p.queued()
            });
            nearby()
        });
        penalty.set(if found.is_some() { 0 } else { penalty.get().saturating_mul(2).saturating_add(1) });
        skip.set(penalty.get());
        found
    }

    /// Visits every other P once, from a random start, and robs the first whose work outwaits our `patience`.
    #[doc(alias = "stealWork")]
    pub(super) fn steal(
        self,
        section: &Section,
        priority: Priority,
        patience: Duration,
        lull: &mut Lull,
    ) -> Option<Runnable> {
        let runtime = self.runtime();
        probe::count(Count::StealPasses);
        let order = steal_order(runtime.procs(), section.random(u32::MAX));
        order.filter_map(|index| runtime.proc(index)).filter(|&victim| victim != self.p).find_map(|victim| {
            let queue = &victim.queues[priority];
            if queue.is_empty() {
                return None;
            }
            let had_surplus = queue.has_surplus();
            let loot = self.steal_from(victim, priority, patience);
            if had_surplus && loot.is_none() {
                *lull = Lull::Churn;
            }
            loot.inspect(|_| probe::stole(&self.p, &victim))
        })
    }

    #[doc(alias = "runqsteal")]
    fn steal_from(self, victim: Ref<P>, priority: Priority, patience: Duration) -> Option<Runnable> {
        let (theirs, ours) = (&victim.queues[priority], &self.p.queues[priority]);
        let (mark, switches) = (theirs.ring.mark(), victim.switches.get());
        let (spawns, emptied) = (theirs.spawns.len(), theirs.spawns.times_emptied());
        if !patience.is_zero() {
            spin_until(Time::real() + patience, || false);
        }
        let took = |count: usize| (self.p.friction.add(count as u64), count > 0).1;
        if theirs.ring.still_holds(mark) && took(self.producer(priority).steal_half(&theirs.ring)) {
            return ours.pop().map(Runnable::Resume);
        }
        let spawns_waited = spawns > 0 && theirs.spawns.times_emptied() == emptied && self.m.may_start.load(Relaxed);
        let loot = if spawns_waited && took(ours.spawns.steal_half(&theirs.spawns)) {
            self.take_spawn(priority)
        } else if victim.switches.get() == switches {
            theirs.take_next().map(Runnable::Resume)
        } else {
            None
        };
        if loot.is_some() && spawns <= 1 {
            victim.eagerness.store(EAGERNESS, Relaxed);
        }
        loot
    }
}

/// Each of `0..procs` once. The stride varies as well as the start, so that thieves do not follow one another round.
fn steal_order(procs: usize, random: u32) -> impl Iterator<Item = usize> {
    /// Primes above the largest P count, and so coprime with every count.
    const STRIDES: [usize; 8] = [4099, 4201, 4327, 4441, 4567, 4679, 4801, 4933];
    let (stride, start) = (STRIDES[random as usize % STRIDES.len()], random as usize / STRIDES.len());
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
