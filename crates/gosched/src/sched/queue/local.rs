//! One P's queues.

use std::ptr::NonNull;

use super::spawns::SpawnStack;
use super::{RING_CELLS, RING_SIZES};
use crate::sched::idle::world;
use crate::sched::protocol::ring::Ring;
use crate::sched::{G, Scheduler};
use crate::sys::pointer::Stable;

/// One P's queues for one priority.
#[repr(C)]
pub(crate) struct LocalQueue {
    /// Goroutines that have not started.
    pub(crate) spawns: SpawnStack,
    /// Woken, yielding and timed-out goroutines, oldest first, and `next`, which goes before them.
    pub(crate) ring: Ring<G, RING_CELLS, RING_SIZES>,
}

impl LocalQueue {
    pub(crate) fn new() -> LocalQueue {
        LocalQueue { spawns: SpawnStack::new(), ring: Ring::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.spawns.len() + self.ring.backlog() + usize::from(self.ring.has_next())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spawns.len() == 0 && self.ring.is_empty()
    }

    /// Whether there is more than the owner is about to run. One woken or new goroutine usually comes from one that is
    /// about to block, and is not worth another thread.
    pub(crate) fn has_surplus(&self) -> bool {
        self.ring.backlog() > 0 || self.spawns.len() > 1
    }

    #[inline]
    pub(crate) fn take_next(&self) -> Option<Stable<G>> {
        self.ring.take_next().map(from_ring)
    }

    /// Takes the oldest goroutine in the ring.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Stable<G>> {
        self.ring.pop().map(from_ring)
    }

    /// Takes the started goroutines that are here now.
    pub(crate) fn drain_started(&self) -> impl Iterator<Item = Stable<G>> {
        self.take_next().into_iter().chain(std::iter::from_fn(|| self.pop()).take(self.ring.backlog()))
    }
}

/// Gives back the memory of rings that a crowd has made grow, if every P is idle.
pub(crate) fn shrink_rings(scheduler: &Scheduler) {
    let rings = || {
        let procs = scheduler.procs.all();
        procs.flat_map(|p| scheduler.priorities.in_use().map(move |priority| (p, priority)))
    };
    if rings().all(|(p, priority)| p.queues[priority].ring.capacity() == RING_CELLS) {
        return;
    }
    let _control = scheduler.control.lock();
    world::if_all_idle(scheduler, || {
        for (p, priority) in rings() {
            // SAFETY: only an M that has a P, or the holder of the control lock, uses a ring's cells. The idle lock orders
            // us with the one, and the control lock with the other.
            unsafe { p.queues[priority].ring.shrink() };
        }
    });
}

/// A goroutine that the caller has just taken out of a ring.
#[inline]
fn from_ring(g: NonNull<G>) -> Stable<G> {
    // SAFETY: rings hold only runnable goroutines, and a slot is not released while it has one.
    unsafe { Stable::new(g) }
}
