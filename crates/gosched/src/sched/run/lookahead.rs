//! Loading the stacks that later switches will touch. It carries out `policy::prefetch`.
//!
//! All this is inlined into the switch. A call from there would cost a shallow goroutine a second page of stack.

#![forbid(unsafe_code)]

use crate::sched::policy::Policy;
use crate::sched::policy::prefetch::GROUP;
use crate::sched::{G, Priority, Worker};
use crate::slot::Fiber;

/// Loads the next group in the ring, once the last has left it. They are guessed to be parked at `depth`.
#[inline(always)]
pub(super) fn along_ring(worker: &Worker, depth: usize) {
    let ring = &worker.p().queues[Priority::Normal].ring;
    let loaded = &worker.local().lookahead.loaded;
    if ring.has_group_after(loaded.get(), GROUP / 2) && Policy::Prefetch.is_on() {
        let (guesses, last) = ring.guess_oldest(GROUP);
        loaded.set(last);
        load(worker, guesses.map(|g| g as usize), depth);
    }
}

/// For a caller that has woken its successor: loads those that are expected to follow that one.
#[inline(always)]
pub(super) fn along_trail(worker: &Worker) {
    let lookahead = &worker.local().lookahead;
    if lookahead.is_trailing() {
        let g = G::current();
        lookahead.step(g.address(), |followers| load(worker, followers, g.fiber.depth()));
    }
}

#[inline(always)]
fn load(worker: &Worker, addresses: impl Iterator<Item = usize>, depth: usize) {
    Policy::Prefetch.count_on(&worker.m().counters);
    for address in addresses {
        Fiber::prefetch(address, depth);
    }
}
