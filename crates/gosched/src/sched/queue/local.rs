//! One P's queues.

use std::ptr::NonNull;

use super::RING_CELLS;
use super::spawns::SpawnStack;
use crate::sched::G;
use crate::sched::protocol::ring::Ring;
use crate::sys::pointer::Stable;

/// One P's queues for one priority.
#[repr(C)]
pub(crate) struct LocalQueue {
    /// Goroutines that have not started.
    pub(crate) spawns: SpawnStack,
    /// Woken, yielding and timed-out goroutines, oldest first, and `next`, which goes before them.
    pub(crate) ring: Ring<G, RING_CELLS>,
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
        self.take_next().into_iter().chain(std::iter::from_fn(|| self.pop()).take(RING_CELLS))
    }
}

/// A goroutine that the caller has just taken out of a ring.
#[inline]
pub(crate) fn from_ring(g: NonNull<G>) -> Stable<G> {
    // SAFETY: rings hold only runnable goroutines, and a slot is not released while it has one.
    unsafe { Stable::new(g) }
}
