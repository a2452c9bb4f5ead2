//! Loading the stacks that later switches will touch. It carries out `policy::prefetch`.
//!
//! All this is inlined into the switch. A call from there would cost a shallow goroutine a second page of stack.

#![forbid(unsafe_code)]

use crate::sched::policy::Policy;
use crate::sched::policy::prefetch::GROUP;
use crate::sched::queue::Woken;
use crate::sched::{Priority, Worker};
use crate::slot::Fiber;
use crate::sys::arch;

/// The lines round a stack pointer that a switch does not need, but that its callers and their next calls do. Only in a
/// crowd have they left the cache.
const OUTER_LINES: [isize; 6] = [-2, -1, 4, 5, 6, 7];

/// Loads the next group in the ring, once the last has left it. They are guessed to be parked at `depth`.
#[inline(always)]
pub(super) fn along_ring(worker: &Worker, depth: usize) {
    let ring = &worker.p().queues[Priority::Normal].ring;
    let loaded = &worker.local().lookahead.loaded;
    if ring.has_group_after(loaded.get(), GROUP / 2) && Policy::Prefetch.is_on() {
        let (guesses, last) = ring.guess_oldest(GROUP);
        loaded.set(last);
        load(worker, guesses.map(|g| g as usize).filter(|&word| Woken::has_stack(word)), depth);
    }
}

#[inline(always)]
fn load(worker: &Worker, addresses: impl Iterator<Item = usize>, depth: usize) {
    Policy::Prefetch.count_on(&worker.m().counters);
    let is_crowded = worker.local().lookahead.is_crowded();
    for address in addresses {
        Fiber::prefetch(address, depth);
        if is_crowded {
            for line in OUTER_LINES {
                arch::prefetch(address.wrapping_sub(depth).wrapping_add_signed(64 * line));
            }
        }
    }
}
