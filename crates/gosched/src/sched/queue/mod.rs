//! Where runnable goroutines wait. Each priority has its own queues, on every P and globally.

mod global;
mod spawns;

use std::ptr::NonNull;

pub(super) use global::{Fifo, GlobalQueue};
pub(super) use spawns::{End, SpawnStack};

use super::protocol::ring::Ring;
use super::{G, Task};
use crate::sys::pointer::Ref;

pub(super) const RING_SLOTS: usize = 256;

/// The most goroutines that move between queues at once.
pub(super) const BATCH: usize = RING_SLOTS / 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Runnable {
    /// A goroutine that has a slot.
    Resume(Ref<G>),
    /// One that has yet to start.
    Start(Ref<Task>),
}

/// One P's queues for one priority.
#[repr(C)]
pub(super) struct LocalQueue {
    pub(super) spawns: SpawnStack,
    pub(super) ring: Ring<G, RING_SLOTS>,
}

impl LocalQueue {
    pub(super) fn new() -> LocalQueue {
        LocalQueue { spawns: SpawnStack::new(), ring: Ring::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.spawns.len() + self.ring.backlog() + usize::from(self.ring.has_next())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spawns.len() == 0 && self.ring.is_empty()
    }

    /// Whether there is more than the owner is about to run. One woken or new goroutine is usually a hand-over from
    /// one that is about to block, and not worth another thread.
    pub(super) fn has_surplus(&self) -> bool {
        self.ring.backlog() > 0 || self.spawns.len() > 1
    }

    #[inline]
    pub(super) fn take_next(&self) -> Option<Ref<G>> {
        self.ring.take_next().map(queued)
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Ref<G>> {
        self.ring.pop().map(queued)
    }

    /// Takes the started goroutines that are here now.
    pub(super) fn drain_started(&self) -> impl Iterator<Item = Ref<G>> {
        self.take_next().into_iter().chain(std::iter::from_fn(|| self.pop()).take(RING_SLOTS))
    }
}

/// A goroutine that the caller has just taken out of a ring.
#[inline]
pub(super) fn queued(g: NonNull<G>) -> Ref<G> {
    // SAFETY: rings hold only runnable goroutines, and a slot is not released while it has one.
    unsafe { Ref::new(g) }
}
