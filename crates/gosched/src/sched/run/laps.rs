//! Keeping each ring going round. A *lap* ends when all that were in the ring as it began have left.
//!
//! Two things could hold a ring up. Goroutines that wake each other jump it, through `next`, so each lap allows only so
//! many jumps and so much time. And one P's ring may be much longer or slower than another's. So each P watches
//! another, and takes over those that have waited there for two of its own laps.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use super::submit;
use crate::sched::observe::events;
use crate::sched::protocol::ring::Mark;
use crate::sched::{Priority, Worker};
use crate::sys::clock::Time;

/// The fraction of a slice for which goroutines that wake each other may keep the ring waiting.
const CHAINS_PER_SLICE: u32 = 50;

/// A lap allows one jump for every two goroutines in the ring, and at least this many. That is more than there are
/// switches between two maintenances, so jumps never run out beside an empty ring.
pub(super) const FEWEST_JUMPS: u16 = 128;

/// A wait shorter than this is not worth a move to another CPU, or the cache miss that it takes to see it.
const SHORTEST_WATCH: Duration = Duration::from_micros(100);

/// One ring's present lap. Only the P's owner uses it.
#[derive(Default)]
pub(super) struct Lap {
    last: Cell<Mark>,
    began: Cell<Time>,
    watch: Cell<Watch>,
}

/// Another P's ring, as it was some time ago.
#[derive(Clone, Copy, Default)]
struct Watch {
    index: usize,
    newest: Mark,
    since: Time,
    /// The watcher's laps since then.
    laps: u32,
}

/// Begins a new lap if the last has ended, and otherwise hurries it. It is part of every maintenance.
pub(super) fn review(worker: &Worker, priority: Priority) {
    let clock = &worker.local().fairness;
    let lap = &clock.laps[priority];
    let queue = &worker.p().queues[priority];
    let now = worker.p().now.get();
    if !queue.ring.still_holds(lap.last.get()) {
        relieve_another(worker, priority, now);
        lap.last.set(queue.ring.mark());
        lap.began.set(now);
        clock.allow_jumps(priority, u16::try_from(queue.ring.backlog() / 2).unwrap_or(u16::MAX).max(FEWEST_JUMPS));
    } else if now - lap.began.get() >= worker.scheduler().time_slice / CHAINS_PER_SLICE
        && let Some(g) = worker.take_next(priority)
    {
        submit::push_back(worker, g, priority);
    }
}

/// For a P whose lap has ended: takes from the ring that it watches if that has fallen behind, and watches the next.
fn relieve_another(worker: &Worker, priority: Priority, now: Time) {
    let procs = &worker.scheduler().procs;
    if procs.count() == 1 {
        return;
    }
    let lap = &worker.local().fairness.laps[priority];
    let watch = Watch { laps: lap.watch.get().laps + 1, ..lap.watch.get() };
    if watch.laps < 2 || now - watch.since < SHORTEST_WATCH {
        return lap.watch.set(watch);
    }
    let own = worker.p();
    if let Some(other) = procs.get(watch.index).filter(|other| other.index != own.index) {
        let theirs = &other.queues[priority].ring;
        let late = theirs.count_up_to(watch.newest);
        // Taking them all could leave this ring as far behind as that one is.
        let share = late.min(own.queues[priority].ring.backlog()).max(late.div_ceil(2));
        if share > 0 && worker.steal(&other, priority, share) > 0 {
            events::stole(own, &other);
        }
    }
    let mut index = (watch.index + 1) % procs.count();
    if index == own.index {
        index = (index + 1) % procs.count();
    }
    let newest = procs.get(index).map(|next| next.queues[priority].ring.mark()).unwrap_or_default();
    lap.watch.set(Watch { index, newest, since: now, laps: 0 });
}
