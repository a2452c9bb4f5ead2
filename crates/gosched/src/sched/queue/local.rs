//! One P's queues.

use std::ptr::NonNull;

use super::spawns::SpawnStack;
use super::{RING_CELLS, RING_SIZES, Woken};
use crate::sched::idle::world;
use crate::sched::protocol::ring::Ring;
use crate::sched::{G, P, Priority, Scheduler, SoloLock, Worker};

/// One P's queues for one priority.
#[repr(C)]
pub(crate) struct LocalQueue {
    /// Goroutines that have not started.
    pub(crate) spawns: SpawnStack,
    /// Held by any but the owner while it takes from the ring, so that a soloist may take with plain stores.
    takers: SoloLock<()>,
    /// Woken, yielding and timed-out goroutines, oldest first, and `next`, which goes before them.
    pub(crate) ring: Ring<G, RING_CELLS, RING_SIZES>,
}

impl LocalQueue {
    pub(crate) fn new() -> LocalQueue {
        LocalQueue { spawns: SpawnStack::new(), takers: SoloLock::new(()), ring: Ring::new() }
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

    /// Takes `next`, for any caller.
    pub(crate) fn steal_next(&self) -> Option<Woken> {
        if !self.ring.has_next() {
            return None;
        }
        let _taking = self.takers.lock_as_anybody();
        self.ring.take_next().map(from_ring)
    }

    /// Takes the started goroutines that are here now, for any caller.
    pub(crate) fn drain_started(&self) -> impl Iterator<Item = Woken> {
        let pop = || {
            let _taking = self.takers.lock_as_anybody();
            self.ring.pop().map(from_ring)
        };
        self.steal_next().into_iter().chain(std::iter::from_fn(pop).take(self.ring.backlog()))
    }
}

/// What only a P's owner may do with the queues.
impl Worker<'_> {
    #[inline(always)]
    pub(crate) fn take_next(&self, priority: Priority) -> Option<Woken> {
        let queue = &self.p().queues[priority];
        if !queue.ring.has_next() {
            return None;
        }
        let entry = match queue.takers.lock_as_soloist(self) {
            // SAFETY: every other taker holds that lock.
            Some(_taking) => unsafe { self.producer(priority).take_next_alone() },
            None => queue.ring.take_next(),
        };
        entry.map(from_ring)
    }

    /// Takes the oldest goroutine in the ring.
    #[inline(always)]
    pub(crate) fn pop(&self, priority: Priority) -> Option<Woken> {
        let queue = &self.p().queues[priority];
        let entry = match queue.takers.lock_as_soloist(self) {
            // SAFETY: every other taker holds that lock.
            Some(_taking) => unsafe { self.producer(priority).pop_alone() },
            None => queue.ring.pop(),
        };
        entry.map(from_ring)
    }

    /// Moves up to `most` of the oldest in another P's ring to this one's, and says how many.
    pub(crate) fn steal(&self, victim: &P, priority: Priority, most: usize) -> usize {
        let theirs = &victim.queues[priority];
        let _taking = theirs.takers.lock_as_anybody();
        self.producer(priority).steal(&theirs.ring, most)
    }
}

/// Gives back the memory of rings that a crowd has made grow, if every P is idle.
pub(crate) fn shrink_rings(scheduler: &Scheduler) {
    let _control = scheduler.control.lock();
    world::if_all_idle(scheduler, || {
        for p in scheduler.procs.all() {
            for priority in scheduler.priorities.in_use() {
                // SAFETY: only an M that has a P, or the holder of the control lock, uses a ring's cells. The idle lock
                // orders us with the one, and the control lock with the other.
                unsafe { p.queues[priority].ring.shrink() };
            }
        }
    });
}

/// A goroutine that the caller has just taken out of a ring.
#[inline]
fn from_ring(word: NonNull<G>) -> Woken {
    // SAFETY: rings hold only such words, and only the caller can let this goroutine run.
    unsafe { Woken::from_word(word) }
}
