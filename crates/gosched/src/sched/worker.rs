//! An M together with the P that it owns.

use std::marker::PhantomData;

use super::observe::gauges::ProcLoad;
use super::p::OwnerOnly;
use super::protocol::ring::Producer;
use super::queue::{RING_CELLS, RING_SIZES};
use super::{G, M, P, Priority, Scheduler, Section};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

/// Proof that the caller's M owns this P. It borrows the [`Section`] in which that holds, and every function that may
/// switch or give the P away takes it by value, since the caller may have another M and P afterwards.
pub(super) struct Worker<'s> {
    m: Stable<M>,
    p: Stable<P>,
    _section: PhantomData<&'s Section>,
}

impl<'s> Worker<'s> {
    /// # Safety
    /// The caller must be on `m`'s thread, and `m` must own `p`.
    #[inline(always)]
    pub(super) unsafe fn new(_: &'s Section, m: Stable<M>, p: Stable<P>) -> Worker<'s> {
        Worker { m, p, _section: PhantomData }
    }

    #[inline(always)]
    pub(super) fn m(&self) -> Stable<M> {
        self.m
    }

    #[inline(always)]
    pub(super) fn p(&self) -> &P {
        &self.p
    }

    /// The P, as a pointer that outlasts the worker and proves nothing.
    #[inline(always)]
    pub(super) fn p_pointer(&self) -> Stable<P> {
        self.p
    }

    #[inline(always)]
    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.p.scheduler
    }

    #[inline(always)]
    pub(super) fn local(&self) -> &OwnerOnly {
        // SAFETY: we own the P.
        unsafe { self.p.local() }
    }

    #[inline(always)]
    pub(super) fn producer(&self, priority: Priority) -> Producer<'_, G, RING_CELLS, RING_SIZES> {
        // SAFETY: only a P's owner adds to its rings.
        unsafe { self.p.queues[priority].ring.producer() }
    }

    /// Whether it may start goroutines, or only resume them. An M that was made past `max_threads` may not.
    #[inline(always)]
    pub(super) fn may_start(&self) -> bool {
        self.m.start_permit.is_granted()
    }
}

/// How busy the caller's P is, or None if the caller has none.
#[inline]
pub(crate) fn own_proc_load(section: &Section) -> Option<ProcLoad> {
    let worker = section.worker()?;
    Some(ProcLoad { procs: worker.scheduler().procs.count(), queued: worker.p.queued() })
}

/// Runs `wait`, which waits for a lock that another thread holds, and charges the time to the caller's P.
pub(super) fn note_contention<R>(section: &Section, wait: impl FnOnce() -> R) -> R {
    let Some(worker) = section.worker() else { return wait() };
    worker.p.lost_at_locks.begin_wait(Time::real());
    let result = wait();
    worker.p.lost_at_locks.end_wait(Time::real());
    result
}
