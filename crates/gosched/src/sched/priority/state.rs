//! What a scheduler and a P know of priorities. Until there is a goroutine that is not `Normal`, they cost the test of
//! one flag.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::sched::policy::Policy;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::run::{submit, switch};
use crate::sched::sim::{self, Handled};
use crate::sched::{G, P, Priority, Section, Worker, idle};
use crate::sys::pointer::Stable;

const HIGHEST_FIRST: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

/// Any thread may write these.
#[derive(Default)]
pub(crate) struct PriorityState {
    /// Whether there has ever been a goroutine that is not `Normal`.
    are_in_use: AtomicBool,
    /// Whether there has ever been a `High` one.
    has_had_high: AtomicBool,
    /// Whether any has ever been lent a priority.
    has_had_loan: AtomicBool,
    /// Set when a queued goroutine may have been lent a higher priority than its queue's.
    needs_refiling: AtomicBool,
    /// The `High` goroutines that are queued, plus the boosts in force. It changes often, and the rest hardly ever.
    above_normal: CachePadded<AtomicUsize>,
}

impl PriorityState {
    #[inline(always)]
    pub(crate) fn are_in_use(&self) -> bool {
        self.are_in_use.load(Relaxed)
    }

    /// Whether `policy` is on, and priorities have not ruled it out.
    #[inline(always)]
    pub(crate) fn allow(&self, policy: Policy) -> bool {
        (policy.suits_priorities() || !self.are_in_use()) && policy.is_on()
    }

    /// The priorities that can have work, highest first.
    #[inline]
    pub(crate) fn in_use(&self) -> impl Iterator<Item = Priority> + use<> {
        let in_use: &[Priority] = if self.are_in_use() { &HIGHEST_FIRST } else { &[Priority::Normal] };
        in_use.iter().copied()
    }

    /// Precedes the queueing of a goroutine that may be the first of its priority.
    #[inline]
    pub(crate) fn notice(&self, priority: Priority) {
        if priority == Priority::High && !self.has_had_high.load(Relaxed) {
            self.has_had_high.store(true, Relaxed);
        }
        if priority != Priority::Normal && !self.are_in_use() {
            // Whoever takes the goroutine from a queue sees this too, and `announce` has the fence for searchers.
            self.are_in_use.store(true, Relaxed);
        }
    }

    /// Whether a goroutine that wakes now could outrank one that is running on any of `procs`.
    pub(in crate::sched) fn may_outrank_any(&self, mut procs: impl Iterator<Item = Stable<P>>) -> bool {
        self.are_in_use()
            && (self.has_had_high.load(Relaxed) || procs.any(|p| p.priority.running_at() == Priority::Low))
    }

    /// Notes that a goroutine has been lent `priority`. Waking the monitor afterwards publishes it.
    pub(crate) fn note_loan(&self, priority: Priority) {
        self.notice(priority);
        self.has_had_loan.store(true, Relaxed);
        self.needs_refiling.store(true, Relaxed);
    }

    /// Whether there has been a loan since the last call.
    pub(super) fn take_loan_notice(&self) -> bool {
        self.needs_refiling.swap(false, Relaxed)
    }

    /// Whether something may have to run before the next `Normal` goroutine.
    #[inline(always)]
    pub(crate) fn may_outrank_normal(&self) -> bool {
        self.are_in_use() && self.above_normal.load(Relaxed) != 0
    }

    /// The priority of a goroutine that is the caller, or that the caller has taken from a queue.
    #[inline(always)]
    pub(crate) fn priority_of(&self, g: Stable<G>) -> Priority {
        if self.are_in_use() { Runnable::Resume(g).priority() } else { Priority::Normal }
    }

    /// The priority of the caller, which runs on `p`.
    #[inline(always)]
    pub(crate) fn callers(&self, p: &ProcPriority) -> Priority {
        if !self.are_in_use() {
            return Priority::Normal;
        }
        // Only a loan changes it without the P's knowing, and looking at the task may cost two cache misses.
        if self.has_had_loan.load(Relaxed) { Runnable::Resume(G::current()).priority() } else { p.running_at() }
    }

    /// The priority to queue a goroutine at. Call it once each time that one is queued.
    #[inline(always)]
    pub(crate) fn count_in(&self, runnable: Runnable) -> Priority {
        let priority = match runnable {
            Runnable::Resume(g) => self.priority_of(g),
            Runnable::Start(_) => runnable.priority(),
        };
        self.count_in_at(priority);
        priority
    }

    /// As [`count_in`](Self::count_in), for a caller that has chosen the queue.
    #[inline(always)]
    pub(crate) fn count_in_at(&self, priority: Priority) {
        if priority == Priority::High {
            self.above_normal.fetch_add(1, Relaxed);
        }
    }

    /// Follows the taking of a goroutine from a queue of this priority.
    pub(crate) fn count_out(&self, priority: Priority) {
        if priority == Priority::High {
            self.above_normal.fetch_sub(1, Relaxed);
        }
    }

    /// Only the monitor starts and ends boosts.
    pub(super) fn start_boost(&self, p: &ProcPriority, boost: Boost) {
        p.boost.store(1 + 3 * boost.priority as u8 + boost.over as u8, Relaxed);
        self.above_normal.fetch_add(1, Relaxed);
    }

    pub(super) fn end_boost(&self, p: &ProcPriority) {
        p.boost.store(0, Relaxed);
        self.above_normal.fetch_sub(1, Relaxed);
    }
}

/// A starved priority that one P serves for a slice as though it ranked just above `over`.
#[derive(Clone, Copy)]
pub(super) struct Boost {
    pub(super) priority: Priority,
    pub(super) over: Priority,
}

pub(crate) struct ProcPriority {
    /// The priority of the goroutine that the P runs. The owner writes it.
    running_at: AtomicU8,
    /// Zero, or an encoded [`Boost`]. The monitor writes it.
    boost: AtomicU8,
}

impl ProcPriority {
    pub(crate) fn new() -> ProcPriority {
        ProcPriority { running_at: AtomicU8::new(Priority::Normal as u8), boost: AtomicU8::new(0) }
    }

    #[inline(always)]
    pub(crate) fn running_at(&self) -> Priority {
        Priority::from_byte(self.running_at.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn set_running_at(&self, priority: Priority) {
        self.running_at.store(priority as u8, Relaxed);
    }

    fn boost(&self) -> Option<Boost> {
        let code = self.boost.load(Relaxed).checked_sub(1)?;
        Some(Boost { priority: Priority::from_byte(code / 3), over: Priority::from_byte(code % 3) })
    }

    /// How urgent `priority` is on this P just now. A boosted one gets an odd rank, between two of the others.
    pub(crate) fn rank(&self, priority: Priority) -> u8 {
        match self.boost() {
            Some(boost) if boost.priority == priority => 2 * boost.over as u8 + 1,
            _ => 2 * priority as u8,
        }
    }

    /// Whether `priority` is more urgent here than the goroutine that is running.
    pub(crate) fn is_outranked_by(&self, priority: Priority) -> bool {
        self.rank(priority) > self.rank(self.running_at())
    }

    /// The priorities that rank above plain `Normal` on this P, most urgent first.
    pub(crate) fn above_normal(&self) -> impl Iterator<Item = Priority> {
        let mut order = HIGHEST_FIRST;
        order.sort_unstable_by_key(|&priority| Reverse(self.rank(priority)));
        order.into_iter().take_while(|&priority| self.rank(priority) > 2 * Priority::Normal as u8)
    }
}

/// After queueing a goroutine on the caller's P: has the caller give way to it, if it is the more urgent.
#[cold]
pub(in crate::sched) fn give_way_if_outranked(section: &Section, worker: &Worker, priority: Priority) {
    if worker.p().priority.is_outranked_by(priority) {
        section.give_way_on_leaving();
    }
}

/// Lets more urgent goroutines on the caller's P run first.
pub(crate) fn give_way(section: &Section) {
    if sim::give_way(section) == Handled::BySimulation {
        return;
    }
    let Some(worker) = section.worker() else { return };
    let scheduler = worker.scheduler();
    let p = worker.p();
    let own = Runnable::Resume(G::current());
    let outranks =
        |priority| p.priority.rank(priority) > p.priority.rank(own.priority()) && !p.queues[priority].is_empty();
    if scheduler.priorities.in_use().any(outranks) {
        let priority = submit::make_runnable(scheduler, Some(&worker), own);
        submit::push_next(&worker, G::current(), priority);
        idle::announce(scheduler, Queued::Locally);
        switch::to_scheduler_loop(worker);
    }
}

/// Tells the caller's P that the caller now runs at `priority`, which may let another goroutine ahead of it.
pub(crate) fn run_at(section: &Section, priority: Priority) {
    if let Some(worker) = section.worker() {
        worker.p().priority.set_running_at(priority);
        section.give_way_on_leaving();
    }
}
