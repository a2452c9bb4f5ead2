//! Counting a scheduler's goroutines, and finding that it has no more use.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use super::registry;
use crate::sched::{Scheduler, Section, Task};
use crate::sys::clock::Time;

/// Any thread may write these.
#[derive(Default)]
pub(crate) struct Lifetime {
    /// Goroutines that were spawned by a thread with none of its Ps, and that a failed simulation gave up.
    spawned_outside: AtomicU64,
    given_up: AtomicU64,
    /// Outsiders that are in the middle of waking or spawning one of its goroutines.
    visitors: AtomicUsize,
    /// Set once a secondary scheduler gets no more spawns from outside.
    is_closed: AtomicBool,
}

impl Lifetime {
    /// Gives an id to a goroutine whose spawner has none of this scheduler's Ps, and counts it.
    pub(crate) fn admit(&self, task: &Task) {
        task.take_shared_id();
        self.spawned_outside.fetch_add(1, Relaxed);
    }

    pub(crate) fn spawned_outside(&self) -> u64 {
        self.spawned_outside.load(Relaxed)
    }

    /// Counts out a goroutine that will never end.
    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    pub(crate) fn give_up_goroutine(&self) {
        // Release pairs with the fence in `ended`.
        self.given_up.fetch_add(1, Release);
    }

    /// Keeps the scheduler from shutting down until [`end_visit`](Self::end_visit).
    pub(crate) fn begin_visit(&self) {
        self.visitors.fetch_add(1, Relaxed);
    }

    pub(crate) fn end_visit(&self) {
        // Release pairs with the acquire in `has_visitors`.
        self.visitors.fetch_sub(1, Release);
    }

    pub(crate) fn has_visitors(&self) -> bool {
        // Acquire pairs with the release in `end_visit`.
        self.visitors.load(Acquire) > 0
    }

    /// Only for the scheduler's monitor, under the lock on the list of secondary schedulers.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

/// The scheduler's goroutines that have been spawned and have not ended. It may count one that ends meanwhile, but never
/// misses one that lives throughout.
pub(crate) fn goroutines(scheduler: &Scheduler) -> usize {
    let ended = ended(scheduler);
    spawned(scheduler).saturating_sub(ended) as usize
}

/// How many of the scheduler's goroutines have ended. A later call of [`spawned`] counts them all, and their children.
pub(super) fn ended(scheduler: &Scheduler) -> u64 {
    let given_up = scheduler.lifetime.given_up.load(Relaxed);
    let ended = scheduler.procs.all().map(|p| p.progress.ended.get()).sum::<u64>() + given_up;
    // Pairs with the release in `end_goroutine`: a goroutine that we saw end, we also see spawned.
    fence(Acquire);
    ended
}

pub(super) fn spawned(scheduler: &Scheduler) -> u64 {
    scheduler.procs.all().map(|p| p.progress.spawned.get()).sum::<u64>() + scheduler.lifetime.spawned_outside()
}

/// Whether it has no goroutines, and only a slot's destructors could spawn more.
pub(crate) fn is_abandoned(scheduler: &Scheduler) -> bool {
    let is_empty = || goroutines(scheduler) == 0;
    if scheduler.is_primary() {
        scheduler.runtime.has_no_handles_while(is_empty)
    } else {
        scheduler.lifetime.is_closed() && is_empty()
    }
}

/// For the monitor: closes a secondary scheduler that has been empty for a while. Returns when to ask again.
pub(crate) fn close_if_unused(scheduler: &Scheduler, section: &Section, now: Time) -> Time {
    match scheduler.runtime.schedulers() {
        Some(schedulers) if !scheduler.is_primary() => schedulers.close_if_unused(scheduler, section, now),
        _ => Time::NEVER,
    }
}

/// For the steward: takes a scheduler that has shut down off every list.
pub(crate) fn unlist(scheduler: &Scheduler, section: &Section) {
    match scheduler.runtime.schedulers() {
        Some(schedulers) if !scheduler.is_primary() => schedulers.remove(scheduler, section),
        _ => registry::remove(&scheduler.runtime),
    }
}
