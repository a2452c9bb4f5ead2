//! Slowing a spawner that runs ahead of its children.
//!
//! It gives up its turn until some have started. It never waits for one to end, nor for long if none starts, since it may
//! hold what they need.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::switch;
use crate::sched::priority::inherit::callers_priority;
use crate::sched::priority::state::run_at;
use crate::sched::{G, Priority, Scheduler, Section, Wait, WaitReason, Waiter};
use crate::sys::clock::Time;

/// The spawns that a queue may hold with nobody slowed.
pub(super) const LIMIT: usize = 4096;

/// The longest that a goroutine goes on yielding for one spawn.
const LONGEST_YIELD: Duration = Duration::from_millis(10);

/// How long an outsider steps aside at a time. A P takes longer than this to start [`LIMIT`] goroutines.
const NAP: Duration = Duration::from_micros(50);

/// An outsider that sees no goroutine start for this long, which is a few slices, may add [`LEEWAY`] more.
const STANDSTILL: Duration = Duration::from_millis(30);
const LEEWAY: usize = 512;

/// Follows a spawn that has left `len` on the caller's own P, which is more than [`LIMIT`].
#[cold]
#[inline(never)]
pub(super) fn slow_goroutine(section: &Section, priority: Priority, len: usize) {
    // One that adds only a few is not the cause, and would hold a stack while it waited. The longer the backlog, the
    // fewer count as a few, so that many spawners together cannot build one either.
    let added = G::with_own_task(|task| task.count_spawn_past_limit()).unwrap_or(0);
    if added.saturating_mul(len) < LIMIT * LIMIT {
        return;
    }
    let give_up = Time::real() + LONGEST_YIELD;
    while let Some(worker) = section.worker()
        && worker.p().queues[priority].spawns.len() >= len
        && worker.may_start()
        && worker.p().now.get() < give_up
    {
        // It waits among its children, or else it would outrank them and run again at once.
        switch::yield_at(worker, priority.min(callers_priority()));
    }
    run_at(section, callers_priority());
}

/// Follows a spawn by a caller that has none of the scheduler's Ps.
pub(super) fn slow_outsider(section: &Section, scheduler: &Scheduler, priority: Priority) {
    let global = &scheduler.global[priority];
    let len = global.injected.len();
    if len <= LIMIT {
        if global.tolerated.load(Relaxed) != 0 {
            global.tolerated.store(0, Relaxed);
        }
        return;
    }
    if len <= global.tolerated.load(Relaxed) {
        return;
    }
    // It waits for its own place in the queue to come within the limit, whatever others add meanwhile.
    let mut taken = global.injected.taken();
    let goal = taken + (len - LIMIT) as u64;
    let mut give_up = Time::real() + STANDSTILL;
    while taken < goal && global.injected.len() > LIMIT {
        Waiter::new(section, Wait::new(WaitReason::Sleep, Time::after(NAP))).park(section);
        if global.injected.taken() != taken {
            taken = global.injected.taken();
            give_up = Time::real() + STANDSTILL;
        } else if Time::real() >= give_up {
            return global.tolerated.store(global.injected.len() + LEEWAY, Relaxed);
        }
    }
}
