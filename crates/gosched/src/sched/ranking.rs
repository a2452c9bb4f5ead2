//! Priorities. Until a runtime sees a goroutine that is not `Normal`, they cost it the test of one flag.

use std::ops::Index;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::protocol::searchers::Queued;
use super::queue::Runnable;
use super::search::Lull;
use super::{G, P, Priority, Runtime, Section, Task, Worker};
use crate::sys::pointer::Ref;

pub(super) struct PerPriority<T>([T; 3]);

impl<T> PerPriority<T> {
    pub(super) fn new(make: impl Fn() -> T) -> Self {
        PerPriority(std::array::from_fn(|_| make()))
    }
}

impl<T> Index<Priority> for PerPriority<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}

/// A starved priority that one P serves for a slice as though it ranked just above `over`.
#[derive(Clone, Copy)]
pub(super) struct Favour {
    pub(super) priority: Priority,
    pub(super) over: Priority,
}

#[derive(Default)]
pub(super) struct Ranking {
    in_use: AtomicBool,
    /// The `High` goroutines that are queued, plus the favours in force.
    overrides: AtomicUsize,
    /// Set when a queued goroutine may have been lent a higher priority than its queue's.
    pub(super) misfiled: AtomicBool,
}

impl Ranking {
    #[inline(always)]
    pub(super) fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    #[inline]
    pub(super) fn notice(&self, priority: Priority) {
        if priority != Priority::Normal && !self.is_in_use() {
            // Whoever takes the goroutine from a queue sees this too, and `announce` has the fence for searchers.
            self.in_use.store(true, Relaxed);
        }
    }

    /// Whether something may have to run before the next `Normal` goroutine.
    #[inline(always)]
    pub(super) fn overrides_normal(&self) -> bool {
        self.overrides.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(super) fn priority_of(&self, g: Ref<G>) -> Priority {
        if self.is_in_use() { g.priority() } else { Priority::Normal }
    }

    /// The priority to queue a goroutine at. Call it once each time that one is queued.
    #[inline(always)]
    pub(super) fn count_in(&self, runnable: Runnable) -> Priority {
        let priority = match runnable {
            Runnable::Resume(g) => self.priority_of(g),
            Runnable::Start(task) => task.priority(),
        };
        if priority == Priority::High {
            self.overrides.fetch_add(1, Relaxed);
        }
        priority
    }
}

impl Runtime {
    /// Whether any of its goroutines has ever been other than `Normal`.
    pub(crate) fn has_priorities(&self) -> bool {
        self.ranking.is_in_use() && !self.is_simulated()
    }

    /// The priorities that can have work, highest first.
    #[inline]
    pub(super) fn priorities(&self) -> impl Iterator<Item = Priority> + use<> {
        let in_use: &[Priority] = match self.ranking.is_in_use() {
            true => &[Priority::High, Priority::Normal, Priority::Low],
            false => &[Priority::Normal],
        };
        in_use.iter().copied()
    }

    /// Raises a goroutine that holds up the caller to at least `priority`, until it calls
    /// [`Section::repay_priority`] or ends. Says whether that changed anything.
    #[inline]
    pub(crate) fn lend_priority(&self, to: &Task, priority: Priority) -> bool {
        let raised = to.priority() < priority && to.priority.fetch_max(priority as u8, Relaxed) < priority as u8;
        if raised {
            // The goroutine may be queued on any of the runtime's schedulers.
            self.for_each_scheduler(|scheduler| {
                scheduler.ranking.notice(priority);
                // The monitor's latch publishes both.
                scheduler.ranking.misfiled.store(true, Relaxed);
                scheduler.monitor.wake();
            });
        }
        raised
    }
}

impl P {
    pub(super) fn running_at(&self) -> Priority {
        Priority::from_index(self.running_at.load(Relaxed))
    }

    pub(super) fn favour(&self) -> Option<Favour> {
        let code = self.favour.load(Relaxed).checked_sub(1)?;
        Some(Favour { priority: Priority::from_index(code / 3), over: Priority::from_index(code % 3) })
    }

    /// Only for the monitor, and only to start a favour or end one.
    pub(super) fn set_favour(&self, favour: Option<Favour>) {
        self.favour.store(favour.map_or(0, |favour| 1 + 3 * favour.priority as u8 + favour.over as u8), Relaxed);
        let overrides = &self.runtime.ranking.overrides;
        if favour.is_some() {
            overrides.fetch_add(1, Relaxed)
        } else {
            overrides.fetch_sub(1, Relaxed)
        };
    }

    /// How urgent `priority` is on this P just now.
    pub(super) fn rank(&self, priority: Priority) -> u8 {
        match self.favour() {
            Some(favour) if favour.priority == priority => 2 * favour.over as u8 + 1,
            _ => 2 * priority as u8,
        }
    }
}

impl Worker {
    /// A goroutine that outranks this P's `Normal` ones.
    #[inline]
    pub(super) fn take_urgent(self, section: &Section, overdue_first: bool) -> Option<Runnable> {
        if !self.runtime().ranking.overrides_normal() {
            return None;
        }
        let mut order = [Priority::High, Priority::Normal, Priority::Low];
        order.sort_unstable_by_key(|&priority| std::cmp::Reverse(self.p.rank(priority)));
        let mut urgent = order.into_iter().take_while(|&priority| self.p.rank(priority) > 2 * Priority::Normal as u8);
        urgent.find_map(|priority| self.take_anywhere(section, priority, overdue_first))
    }

    /// A `Low` goroutine, for when there is no other.
    pub(super) fn take_leisurely(self, section: &Section) -> Option<Runnable> {
        let wanted = self.runtime().ranking.is_in_use() && !self.p.is_trespassed(self.p.now.get());
        wanted.then(|| self.take_anywhere(section, Priority::Low, true))?
    }

    fn take_anywhere(self, section: &Section, priority: Priority, overdue_first: bool) -> Option<Runnable> {
        let runnable = (overdue_first.then(|| self.take_overdue(priority)).flatten())
            .or_else(|| self.take_nearby(priority))
            .or_else(|| self.steal(section, priority, Duration::ZERO, &mut Lull::NoWork))
            .or_else(|| self.take_expired(priority))?;
        if priority == Priority::High {
            self.runtime().ranking.overrides.fetch_sub(1, Relaxed);
        }
        Some(runnable)
    }
}

impl Section {
    /// After queueing a goroutine on the caller's P: makes the caller give way to it, if it outranks the caller.
    #[cold]
    pub(super) fn defer_to(&self, worker: Worker, priority: Priority) {
        if worker.p.rank(priority) > worker.p.rank(worker.p.running_at()) {
            self.give_way_on_leaving();
        }
    }

    /// Lets more urgent goroutines on the caller's P run first.
    pub(super) fn give_way(&self) {
        #[cfg(feature = "sim")]
        if self.simulate_giving_way() {
            return;
        }
        let Some(worker) = self.worker() else { return };
        let (runtime, p) = (worker.runtime(), worker.p);
        let outranks = |priority| p.rank(priority) > p.rank(self.g().priority()) && !p.queues[priority].is_empty();
        if runtime.priorities().any(outranks) {
            worker.ready(self.g(), runtime.ranking.count_in(Runnable::Resume(self.g())));
            runtime.announce(Queued::Locally);
            self.switch_to_scheduler(worker.m, None);
        }
    }

    /// Returns the calling goroutine to its own priority, or to `still_owed` if that is higher.
    pub(crate) fn repay_priority(&self, still_owed: Priority) {
        let (Some(task), Some(worker)) = (self.g().task(), self.worker()) else { return };
        let priority = task.own_priority.max(still_owed);
        task.priority.store(priority as u8, Relaxed);
        worker.p.running_at.store(priority as u8, Relaxed);
        self.give_way_on_leaving();
    }
}
