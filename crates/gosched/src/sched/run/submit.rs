//! Putting a woken or new goroutine in a queue, from a P or from anywhere else.

use super::backlog;
use crate::sched::observe::events;
use crate::sched::policy::lazy_wake::Wake;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::{Runnable, Unstarted, Woken};
use crate::sched::sim::{self, Handled};
use crate::sched::stackless::Turn;
use crate::sched::{G, GState, M, Priority, Scheduler, Section, Task, Worker, idle, priority};
use crate::sys::pointer::{Ref, Stable};

/// Sets a goroutine's state, tells those who watch, and counts it in at its priority, which it returns. The caller must
/// then queue it: on `worker`'s P if there is one, and otherwise globally.
#[inline(always)]
pub(crate) fn make_runnable(scheduler: &Scheduler, worker: Option<&Worker>, runnable: Runnable) -> Priority {
    mark_runnable(worker, runnable);
    scheduler.priorities.count_in(runnable)
}

/// The part of [`make_runnable`] that is left for a `Normal` goroutine.
#[inline(always)]
fn mark_runnable(worker: Option<&Worker>, runnable: Runnable) {
    if let Runnable::Resume(g) = runnable {
        g.set_state(GState::Runnable);
    }
    match worker {
        Some(worker) => events::readied(worker, runnable),
        None => events::readied_globally(runnable),
    }
}

/// Makes a parked goroutine runnable.
#[inline(never)]
#[doc(alias = "goready")]
pub(crate) fn wake_goroutine(section: &Section, g: Stable<G>) {
    if sim::wake(section, g) == Handled::BySimulation {
        return;
    }
    if let Some(worker) = section.worker()
        && belongs_here(&worker, g)
        && is_all_normal(&worker, Runnable::Resume(g))
    {
        mark_runnable(Some(&worker), Runnable::Resume(g));
        push_next(&worker, g, Priority::Normal);
    } else {
        wake_slowly(section, g);
    }
}

/// Whether both this goroutine and the one that is readying it are `Normal`, so that neither gives way.
#[inline(always)]
fn is_all_normal(worker: &Worker, runnable: Runnable) -> bool {
    !worker.scheduler().priorities.are_in_use()
        || worker.p().priority.running_at() == Priority::Normal && runnable.priority() == Priority::Normal
}

/// Whether `g` is of the worker's scheduler.
#[inline(always)]
fn belongs_here(worker: &Worker, g: Stable<G>) -> bool {
    // Having last run on our M shows it without a look at the G's second cache line.
    g.m.get() == Some(worker.m()) || g.scheduler() == Some(worker.p().scheduler)
}

#[inline(never)]
fn wake_slowly(section: &Section, g: Stable<G>) {
    let Some(scheduler) = g.scheduler() else { return };
    match section.worker() {
        Some(worker) if worker.p().scheduler == scheduler => {
            let priority = make_runnable(&scheduler, Some(&worker), Runnable::Resume(g));
            push_next(&worker, g, priority);
            priority::state::give_way_if_outranked(section, &worker, priority);
        }
        _ => {
            // Once queued, the goroutine may end and take its scheduler with it before we have finished.
            scheduler.lifetime.begin_visit();
            inject(&scheduler, Runnable::Resume(g));
            scheduler.lifetime.end_visit();
        }
    }
}

/// Queues a stackless goroutine's next poll where a woken or a yielding goroutine would go.
#[inline]
pub(crate) fn wake_task(section: &Section, scheduler: Stable<Scheduler>, task: Unstarted, turn: Turn) {
    let runnable = Runnable::Start(task);
    match section.worker() {
        Some(worker) if worker.p().scheduler == scheduler => {
            let is_plain = is_all_normal(&worker, runnable);
            let priority = make_runnable(&scheduler, Some(&worker), runnable);
            match turn {
                Turn::Last => push_back(&worker, task, priority),
                Turn::Next => {
                    push_next(&worker, task, priority);
                    if !is_plain {
                        priority::state::give_way_if_outranked(section, &worker, priority);
                    }
                }
            }
        }
        _ => {
            // As in `wake_slowly`.
            scheduler.lifetime.begin_visit();
            let priority = make_runnable(&scheduler, None, runnable);
            scheduler.global[priority].push_from_outside(task.into());
            announce_injected(&scheduler, priority);
            scheduler.lifetime.end_visit();
        }
    }
}

/// Queues a new goroutine. The caller may have to let others run before this returns.
///
/// # Safety
/// The task must be new, and stay valid until its body has ended it. The scheduler must not shut down meanwhile.
#[doc(alias = "newproc")]
pub(crate) unsafe fn spawn(section: &Section, scheduler: &Scheduler, task: Ref<Task>) {
    // SAFETY: as the caller promises.
    let task = unsafe { Unstarted::new(task) };
    if sim::spawn(section, scheduler, task) == Handled::BySimulation {
        return;
    }
    scheduler.priorities.notice(task.priority.current());
    match section.worker() {
        Some(worker)
            if worker.p().scheduler == scheduler.pointer() && is_all_normal(&worker, Runnable::Start(task)) =>
        {
            admit(&worker, task);
            mark_runnable(Some(&worker), Runnable::Start(task));
            push_spawn(section, worker, task, Priority::Normal);
        }
        _ => spawn_slowly(section, scheduler, task),
    }
}

#[inline(never)]
fn spawn_slowly(section: &Section, scheduler: &Scheduler, task: Unstarted) {
    match section.worker() {
        Some(worker) if worker.p().scheduler == scheduler.pointer() => {
            admit(&worker, task);
            let priority = make_runnable(scheduler, Some(&worker), Runnable::Start(task));
            priority::state::give_way_if_outranked(section, &worker, priority);
            push_spawn(section, worker, task, priority);
        }
        _ => {
            scheduler.lifetime.admit(&task);
            let priority = task.priority.current();
            inject(scheduler, Runnable::Start(task));
            backlog::slow_outsider(section, scheduler, priority);
        }
    }
}

#[inline(always)]
fn admit(worker: &Worker, task: Unstarted) {
    worker.local().ids.assign(&task);
    worker.p().progress.spawned.add(1);
}

#[inline]
fn push_spawn(section: &Section, worker: Worker, task: Unstarted, priority: Priority) {
    let len = worker.p().queues[priority].spawns.push(task);
    if len == 1 {
        return announce_lone(&worker);
    }
    announce_surplus(&worker);
    if len > backlog::LIMIT {
        backlog::slow_goroutine(section, priority, len);
    }
}

/// Makes a woken goroutine the next to run, unless an earlier one is or the lap allows no more jumps. Go lets the later
/// displace the earlier, which in a pipeline leaves each message behind for the sender that has just been released.
#[inline(always)]
#[doc(alias = "runqput")]
pub(crate) fn push_next(worker: &Worker, g: impl Into<Woken>, priority: Priority) {
    let g = g.into();
    let is_free = !worker.p().queues[priority].ring.has_next();
    if is_free && worker.local().fairness.take_jump(priority) && worker.producer(priority).put_next(g.into_word()) {
        announce_lone(worker);
    } else {
        push_back(worker, g, priority);
        announce_surplus(worker);
    }
}

/// Follows the queueing of a goroutine that another P could run sooner, if there is another.
#[inline]
fn announce_surplus(worker: &Worker) {
    if worker.scheduler().procs.count() > 1 {
        idle::announce(worker.scheduler(), Queued::Locally);
    }
}

/// Follows the queueing of a goroutine that the P is likely to run next itself.
#[inline]
fn announce_lone(worker: &Worker) {
    if worker.p().eager_wakes.decide() == Wake::Now {
        idle::announce(worker.scheduler(), Queued::Locally);
    }
}

/// Queues a runnable goroutine behind the others.
#[inline(always)]
pub(super) fn push_back(worker: &Worker, g: impl Into<Woken>, priority: Priority) {
    worker.producer(priority).push(g.into().into_word());
}

/// Puts a goroutine on the global queue.
#[doc(alias = "globrunqput")]
pub(crate) fn inject(scheduler: &Scheduler, runnable: Runnable) {
    let priority = make_runnable(scheduler, None, runnable);
    let global = &scheduler.global[priority];
    match runnable {
        Runnable::Resume(g) => global.push_from_outside(g.into()),
        Runnable::Start(task) => global.injected.push(task),
    }
    announce_injected(scheduler, priority);
}

fn announce_injected(scheduler: &Scheduler, priority: Priority) {
    idle::announce(scheduler, Queued::Globally);
    if scheduler.priorities.are_in_use() && priority > Priority::Low && scheduler.idle.counts().idle() == 0 {
        // It may outrank a running goroutine.
        scheduler.monitor.wake();
    }
}

/// What a goroutine that has queued itself leaves its M to announce, once the M is back on its own stack.
///
/// A thread that it woke earlier could take its CPU, choose it, and then have to wait for it to leave that CPU.
#[derive(Clone, Copy)]
pub(in crate::sched) enum Unannounced {
    Woken(Priority),
    Expired,
}

/// Puts the caller on the global queue. It must switch to the scheduler loop next.
pub(in crate::sched) fn inject_self(m: &M) {
    let g = G::current();
    let priority = make_runnable(&m.scheduler, None, Runnable::Resume(g));
    m.scheduler.global[priority].push_from_outside(g.into());
    m.local().unannounced.set(Some(Unannounced::Woken(priority)));
}

/// As [`inject_self`], for a caller that has used up its slice. It goes behind all that have not.
pub(in crate::sched) fn inject_self_expired(m: &M) {
    let g = G::current();
    let priority = make_runnable(&m.scheduler, None, Runnable::Resume(g));
    m.scheduler.global[priority].expired.push(g);
    m.local().unannounced.set(Some(Unannounced::Expired));
}

/// For the scheduler loop, whenever a goroutine has switched to it.
pub(super) fn announce_departed(m: &M) {
    match m.local().unannounced.take() {
        Some(Unannounced::Woken(priority)) => announce_injected(&m.scheduler, priority),
        Some(Unannounced::Expired) => idle::announce(&m.scheduler, Queued::Globally),
        None => {}
    }
}
