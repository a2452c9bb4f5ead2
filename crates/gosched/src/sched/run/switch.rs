//! Switching between goroutines.
//!
//! A goroutine that stops usually picks its successor and switches straight to it. Anything slower, or that needs
//! more stack, it leaves to the scheduler loop, so that a parked goroutine has dirtied no more stack than it needs.

use super::{lookahead, maintenance, pick, submit};
use crate::sched::observe::events;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::sim::{self, Handled};
use crate::sched::{G, GState, M, Priority, Section, StackClass, Worker};
use crate::slot::Fiber;
use crate::sys::pointer::Stable;

/// Which goroutine to prefetch when the one that is switching away is next resumed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    /// Its present successor again, as when each stage of a pipeline wakes the next.
    SameSuccessor,
    /// None, since the ring decides who follows it.
    RingOrder,
}

/// Runs other goroutines until the caller is resumed. It must already be queued, or have published a waiter.
#[inline(always)]
#[doc(alias = "schedule")]
pub(super) fn switch_away(worker: Worker) {
    let has_woken_one = worker.p().queues[Priority::Normal].ring.has_next();
    let next = successor(&worker);
    switch_to(worker, next, if has_woken_one { Expect::SameSuccessor } else { Expect::RingOrder });
}

#[inline(always)]
fn successor(worker: &Worker) -> Option<Runnable> {
    if G::current().is_pinned() { None } else { pick::pick_quickly(worker) }
}

/// Switches to `next` if that is quick, and otherwise to the scheduler loop.
#[inline(always)]
pub(super) fn switch_to(worker: Worker, next: Option<Runnable>, expect: Expect) {
    let target = match next {
        Some(Runnable::Resume(g)) if g == G::current() => return begin_running(&worker, g, Priority::Normal),
        Some(Runnable::Resume(g)) => g,
        Some(Runnable::Start(task)) => match take_cached_slot(&worker, task) {
            Some(g) => g,
            None => return leave_for_scheduler_loop(worker.m(), next),
        },
        None => return leave_for_scheduler_loop(worker.m(), None),
    };
    // Waiting here for it to leave another CPU could deadlock: that CPU may be waiting for us to leave ours.
    if target.is_pinned() || !target.fiber.try_take() {
        return leave_for_scheduler_loop(worker.m(), Some(Runnable::Resume(target)));
    }
    let successor = target.address();
    let depth = target.fiber.depth();
    lookahead::along_ring(&worker, depth);
    // SAFETY: we have just taken its fiber.
    unsafe { run(worker, target, Priority::Normal) };
    // Changing the thread pointer waits for every outstanding cache miss, so start now on those of a later switch.
    if expect == Expect::SameSuccessor {
        Fiber::prefetch(successor, depth);
    }
}

/// Switches to a goroutine.
///
/// # Safety
/// The caller must have taken its fiber.
#[inline(always)]
#[doc(alias = "execute", alias = "gogo")]
pub(super) unsafe fn run(worker: Worker, g: Stable<G>, priority: Priority) {
    g.m.set(Some(worker.m()));
    worker.m().current.set(Some(g));
    begin_running(&worker, g, priority);
    // SAFETY: a worker shows that the running G is inside the runtime, and the caller has taken the other.
    unsafe { G::current().fiber.switch(&g.fiber) };
}

/// Gives `g` a turn on the worker's P.
#[inline(always)]
pub(crate) fn begin_running(worker: &Worker, g: Stable<G>, priority: Priority) {
    worker.p().progress.switches.add(1);
    worker.p().priority.set_running_at(priority);
    g.set_state(GState::Running);
    events::running(worker.p(), g);
}

#[inline]
fn take_cached_slot(worker: &Worker, task: Unstarted) -> Option<Stable<G>> {
    if task.stack != StackClass::DEFAULT {
        return None;
    }
    let g = worker.local().slots.pop()?;
    g.set_task(Some(task.pointer()));
    Some(g)
}

/// Stops the calling goroutine, and has the scheduler loop choose what runs next.
#[inline]
pub(crate) fn to_scheduler_loop(worker: Worker) {
    leave_for_scheduler_loop(worker.m(), None);
}

/// As [`to_scheduler_loop`], for a goroutine whose M may have no P.
pub(crate) fn to_scheduler_loop_without_p(section: &Section) {
    if let Some(m) = section.m() {
        leave_for_scheduler_loop(m, None);
    }
}

#[inline(never)]
#[doc(alias = "mcall")]
fn leave_for_scheduler_loop(m: Stable<M>, deferred: Option<Runnable>) {
    m.local().deferred.set(deferred);
    m.current.set(None);
    events::stopped(|| m.p.get());
    if let Some(own_g) = m.local().own_g.get() {
        // SAFETY: our callers are inside the runtime on `m`, whose own stack is suspended while a goroutine runs there.
        unsafe { G::current().fiber.switch(&own_g.fiber) };
    }
}

/// Lets other goroutines run first. False if there were none.
#[inline(always)]
#[doc(alias = "Gosched")]
pub(crate) fn yield_now(section: &Section) -> bool {
    if sim::yield_now(section) == Handled::BySimulation {
        return true;
    }
    let Some(worker) = section.worker() else { return false };
    let priority = worker.scheduler().priorities.callers(&worker.p().priority);
    if priority == Priority::Normal && worker.p().queues[Priority::Normal].ring.has_backlog() {
        requeue(worker, Priority::Normal);
        return true;
    }
    yield_slowly(worker, priority)
}

#[inline(never)]
fn yield_slowly(worker: Worker, priority: Priority) -> bool {
    if !worker.p().queues[priority].ring.has_backlog() && !pick::put_others_ahead(&worker, priority) {
        // A loop of yields still has to fire timers and poll sockets, so each counts as a switch.
        worker.p().progress.switches.add(1);
        if !maintenance::is_due(&worker) {
            return false;
        }
    }
    requeue(worker, priority);
    true
}

/// Lets a new goroutine of this priority start, at least, and waits behind the started ones.
pub(super) fn yield_at(worker: Worker, priority: Priority) {
    let queue = &worker.p().queues[priority];
    worker.local().fairness.credit_spawns(if queue.ring.backlog() == 0 { queue.spawns.len() } else { 1 });
    requeue(worker, priority);
}

/// Puts the caller at the back of a ring, and runs others.
#[inline(always)]
fn requeue(worker: Worker, priority: Priority) {
    let g = G::current();
    // A yield is no wait that anybody caused, so it is left out of the latencies and the trace.
    g.set_state(GState::Runnable);
    worker.scheduler().priorities.count_in_at(priority);
    submit::push_back(&worker, g, priority);
    let next = successor(&worker);
    switch_to(worker, next, Expect::RingOrder);
}
