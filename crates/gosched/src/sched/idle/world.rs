//! What those with no P of their own do to the idle lists: a stop of the world, the monitor, the steward and observers.

use std::sync::atomic::Ordering::Relaxed;

use super::lists::{Locked, Usage, lock};
use crate::sched::observe::gauges::{MState, PState};
use crate::sched::{M, P, Scheduler};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

pub(crate) fn set_stopping(scheduler: &Scheduler, is_stopping: bool) {
    let _lists = lock(scheduler);
    scheduler.idle.is_stopping.store(is_stopping, Relaxed);
}

/// For a stop of the world: makes idle the Ps that are waiting for a thread. True if every P now is idle.
pub(crate) fn are_all_gathered(scheduler: &Scheduler) -> bool {
    let mut lists = lock(scheduler);
    while let Some(p) = lists.needing_thread.pop_front() {
        lists.put_idle_p(p, None);
    }
    lists.procs.len() == scheduler.procs.count()
}

/// Finds an M for a P that is idle though it has work or timers.
pub(crate) fn restart_if_needed(p: Stable<P>) {
    let mut lists = lock(&p.scheduler);
    if p.has_work_or_timers()
        && let Some(index) = lists.procs.iter().position(|idle| idle.p == p)
    {
        lists.take_idle_p(index);
        lists.assign_thread(p);
    }
}

/// Lists a new or retired P as idle. The world must be stopped.
pub(crate) fn add_p(p: Stable<P>) {
    lock(&p.scheduler).put_idle_p(p, None);
}

/// Takes a P out of use. The world must be stopped.
pub(crate) fn retire_p(p: Stable<P>) {
    let mut lists = lock(&p.scheduler);
    if let Some(index) = lists.procs.iter().position(|idle| idle.p == p) {
        lists.take_idle_p(index);
    }
    p.set_state(PState::Retired);
}

/// If no P has been used since the last call, has the steward woken when one is, and returns true.
pub(crate) fn begin_steward_rest(scheduler: &Scheduler) -> bool {
    let mut lists = lock(scheduler);
    let may_rest = lists.usage != Usage::Used && lists.procs.len() == scheduler.procs.count();
    lists.usage = if may_rest { Usage::StewardRests } else { Usage::Unused };
    may_rest
}

/// Moves idle Ps' free slots to the pool, where they age.
pub(crate) fn flush_slots(scheduler: &Scheduler, now: Time) {
    let lists = lock(scheduler);
    for idle in &lists.procs {
        // SAFETY: the P is idle, and we hold the idle lock.
        idle.p.scheduler.stacks.flush(&unsafe { idle.p.local() }.slots, now);
    }
}

/// If every P is idle and no M has a goroutine, calls `look`, during which that stays so.
pub(crate) fn if_all_idle<R>(scheduler: &Scheduler, look: impl FnOnce() -> R) -> Option<R> {
    let lists = lock(scheduler);
    is_all_idle(scheduler, &lists).then(look)
}

pub(super) fn is_all_idle(scheduler: &Scheduler, lists: &Locked<'_>) -> bool {
    let has_goroutine = |m: Stable<M>| m.state() != MState::Unused && m.current.get().is_some();
    lists.procs.len() == scheduler.procs.count() && !lists.all_ms().any(has_goroutine)
}

/// Visits every M that the scheduler has had, with or without a thread now. `visit` runs under the idle lock.
pub(crate) fn for_each_m(scheduler: &Scheduler, mut visit: impl FnMut(Stable<M>)) {
    let lists = lock(scheduler);
    for m in lists.all_ms() {
        visit(m);
    }
}

/// Has each M that `is_wanted` go through the start of its sleep again, and returns how many those are.
pub(crate) fn disturb(scheduler: &Scheduler, is_wanted: impl Fn(&M) -> bool) -> usize {
    let mut disturbed = 0;
    // The alarms are set under the lock, because keeping a list of them would allocate and the caller may be `malloc`.
    for_each_m(scheduler, |m| {
        if m.state() != MState::Unused && is_wanted(&m) {
            m.sleeper.alarm.wake();
            disturbed += 1;
        }
    });
    if disturbed > 0 {
        scheduler.poller.interrupt();
    }
    disturbed
}
