//! When a new goroutine starts, and which one.
//!
//! The newest goes first, which walks a fork-join tree depth first. Those that this leaves waiting become *overdue*, and
//! then take every other turn, oldest first. In a tree the oldest are the largest, and each would set aside the path that
//! is being walked, stacks and all. So when one turns out to spawn and wait, its children go beneath that path, and the
//! other overdue ones wait for a slice. A tree thus needs one more stack for each slice that it lasts.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use super::backlog;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::{Priority, Worker};
use crate::sys::clock::Time;

/// A spawn is overdue once it has outlasted two ageings. They come this far apart, so that is within 100 ms. To start them
/// sooner would only make an overloaded P take on more stacks.
const AGEING_INTERVAL: Duration = Duration::from_millis(45);

/// The next ageing comes after only a slice if there have been this many spawns, since the old ones are being buried.
const MANY_SPAWNS: u64 = 16_384;

/// What a P knows of the overdue spawns of one priority. Only its owner uses it.
#[derive(Default)]
pub(super) struct Drain {
    /// The time and the P's count of spawns at the last ageing.
    aged: Cell<(Time, u64)>,
    paused_until: Cell<Time>,
    /// The newest id in the queue of spawns from outside, at the last ageing and at the one before.
    injected_seen: Cell<u64>,
    injected_overdue: Cell<u64>,
    /// Whether that queue goes before the P's own the next time.
    prefers_injected: Cell<bool>,
    last_start: Cell<Option<Start>>,
}

/// A P's counts as it chose an overdue spawn.
#[derive(Clone, Copy)]
struct Start {
    switches: u64,
    spawned: u64,
    ended: u64,
}

/// This P's newest spawn, or its oldest if all are overdue.
#[inline]
pub(super) fn take_own(worker: &Worker, priority: Priority) -> Option<Runnable> {
    if !worker.may_start() {
        return None;
    }
    match worker.p().queues[priority].spawns.pop_fresh_if(|_| true) {
        Some(task) => Some(Runnable::Start(task)),
        None => take_own_overdue(worker, priority),
    }
}

#[inline(never)]
fn take_own_overdue(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let spawns = &worker.p().queues[priority].spawns;
    if is_paused(worker, priority) {
        return spawns.pop_newest().map(Runnable::Start);
    }
    spawns.pop_overdue().map(|task| start_overdue(worker, priority, task))
}

/// The oldest goroutine that was spawned from outside.
pub(super) fn take_injected(worker: &Worker, priority: Priority) -> Option<Runnable> {
    if !worker.may_start() {
        return None;
    }
    worker.scheduler().global[priority].injected.pop().map(Runnable::Start)
}

/// Notes what the last overdue spawn did with its turn, and which others have become overdue. It is part of every
/// maintenance. Returns whether the turn that has just ended was that spawn's.
pub(super) fn review(worker: &Worker, priority: Priority) -> bool {
    let p = worker.p();
    let drain = &worker.local().fairness.drains[priority];
    let spawns = &p.queues[priority].spawns;
    let slice = worker.scheduler().time_slice.min(AGEING_INTERVAL);
    let last_start = drain.last_start.take().filter(|start| start.switches + 1 == p.switches());
    if let Some(start) = last_start {
        let children = (p.progress.spawned.get() - start.spawned) as usize;
        let waits = p.progress.ended.get() == start.ended;
        // A tree in which nobody waits holds no stacks, but breadth first it would build a backlog.
        if children > 0 && waits || children > 1 && spawns.len() > 2 * backlog::LIMIT {
            spawns.sink_newest(children);
            drain.paused_until.set(p.now.get() + slice);
        }
    }
    let (aged_at, spawned) = drain.aged.get();
    let interval = if p.progress.spawned.get() - spawned >= MANY_SPAWNS { slice } else { AGEING_INTERVAL };
    if p.now.get() - aged_at >= interval {
        drain.aged.set((p.now.get(), p.progress.spawned.get()));
        spawns.age();
        let newest = worker.scheduler().global[priority].injected.newest_id();
        drain.injected_overdue.set(drain.injected_seen.replace(newest));
    }
    last_start.is_some()
}

/// Whether overdue spawns are to have every other turn.
pub(super) fn is_draining(worker: &Worker, priority: Priority) -> bool {
    let has_overdue = worker.p().queues[priority].spawns.has_overdue()
        || worker.local().fairness.drains[priority].injected_overdue.get() != 0;
    has_overdue && !is_paused(worker, priority) && worker.may_start()
}

fn is_paused(worker: &Worker, priority: Priority) -> bool {
    worker.p().now.get() < worker.local().fairness.drains[priority].paused_until.get()
}

/// The oldest overdue spawn of this P's, or of those from outside, by turns.
pub(super) fn take_overdue(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let drain = &worker.local().fairness.drains[priority];
    let own = || worker.p().queues[priority].spawns.pop_overdue();
    let injected = || {
        let is_overdue = |task: Unstarted| task.id() <= drain.injected_overdue.get();
        let task = worker.scheduler().global[priority].injected.pop_if(is_overdue);
        if task.is_none() {
            drain.injected_overdue.set(0);
        }
        task
    };
    let prefers_injected = drain.prefers_injected.replace(!drain.prefers_injected.get());
    let task = if prefers_injected { injected().or_else(own) } else { own().or_else(injected) };
    task.map(|task| start_overdue(worker, priority, task))
}

/// Has [`review`] look at what the task does with its first turn.
fn start_overdue(worker: &Worker, priority: Priority, task: Unstarted) -> Runnable {
    let progress = &worker.p().progress;
    let start =
        Start { switches: progress.switches.get(), spawned: progress.spawned.get(), ended: progress.ended.get() };
    worker.local().fairness.drains[priority].last_start.set(Some(start));
    worker.local().fairness.maintain_soon();
    Runnable::Start(task)
}
