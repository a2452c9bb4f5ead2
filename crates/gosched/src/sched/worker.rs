//! An M together with the P that it owns: putting work into the P's queues, and taking the next piece out.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use super::protocol::ring::Producer;
use super::protocol::searchers::Queued;
use super::queue::{BATCH, RING_SLOTS, Runnable, queued};
use super::{G, GState, M, P, Priority, Runtime, Task, p, probe, task};
use crate::sys::pointer::Ref;

const IDS_PER_BATCH: u32 = 256;

/// Proof that the caller's M owns this P, until it next switches or leaves the runtime.
#[derive(Clone, Copy)]
pub(crate) struct Worker {
    pub(super) m: Ref<M>,
    pub(crate) p: Ref<P>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Worker {
    #[inline]
    pub(super) fn note_thread_woken(self) {
        self.private().woke_thread.set(true);
    }

    /// # Safety
    /// The caller must be on `m`'s thread, inside the runtime, and `m` must own `p`.
    #[inline(always)]
    pub(super) unsafe fn new(m: Ref<M>, p: Ref<P>) -> Worker {
        Worker { m, p, _stays_on_its_thread: PhantomData }
    }

    #[inline(always)]
    pub(super) fn runtime(&self) -> &Runtime {
        &self.p.runtime
    }

    #[inline(always)]
    pub(super) fn private(&self) -> &p::Private {
        // SAFETY: we own the P.
        unsafe { self.p.private() }
    }

    #[inline(always)]
    pub(super) fn producer(&self, priority: Priority) -> Producer<'_, G, RING_SLOTS> {
        // SAFETY: only a P's owner adds to its rings.
        unsafe { self.p.queues[priority].ring.producer() }
    }

    /// Makes a woken goroutine the next to run, unless an earlier one is. Go lets the later displace it, which in a
    /// pipeline leaves each message behind for the sender that has just been released.
    #[inline]
    #[doc(alias = "goready", alias = "runqput")]
    pub(super) fn ready(self, g: Ref<G>, priority: Priority) {
        g.set_state(GState::Runnable);
        probe::readied(self, Runnable::Resume(g));
        if self.producer(priority).put_next(g.as_ptr()) {
            self.announce_hand_over();
        } else {
            self.push_back(g, priority);
            self.runtime().announce(Queued::Locally);
        }
    }

    /// Queues a runnable goroutine behind the others.
    #[inline]
    pub(super) fn push_back(self, g: Ref<G>, priority: Priority) {
        if !self.producer(priority).push(g.as_ptr()) {
            self.overflow(g, priority);
        }
    }

    /// Moves the older half of a full ring, and then `g`, to the global queue.
    #[cold]
    #[doc(alias = "runqputslow")]
    fn overflow(self, g: Ref<G>, priority: Priority) {
        let producer = self.producer(priority);
        self.runtime().global[priority].edit_shard(self.p.index, |shard| {
            producer.take_overflow().map(queued).chain([g]).for_each(|g| shard.push_back(g));
        });
        self.runtime().announce(Queued::Locally);
    }

    #[inline]
    #[doc(alias = "newproc")]
    pub(super) fn spawn(self, task: Ref<Task>, priority: Priority) {
        let private = self.private();
        if private.ids_left.get() == 0 {
            private.next_id.set(task::reserve_ids(IDS_PER_BATCH.into()));
            private.ids_left.set(IDS_PER_BATCH);
        }
        private.ids_left.set(private.ids_left.get() - 1);
        task.set_id(private.next_id.replace(private.next_id.get() + 1));
        self.p.spawned.add(1);
        probe::readied(self, Runnable::Start(task));
        match self.p.queues[priority].spawns.push(task) {
            1 => self.announce_hand_over(),
            _ => self.runtime().announce(Queued::Locally),
        }
    }

    /// A lone goroutine is left for this P, on the bet that the caller is about to block. If the bet is lost the
    /// monitor sends a thief, and the thief tells the P to stop betting for a while.
    #[inline]
    fn announce_hand_over(self) {
        let eagerness = self.p.eagerness.load(Relaxed);
        if eagerness > 0 {
            self.p.eagerness.store(eagerness - 1, Relaxed);
            self.runtime().announce(Queued::Locally);
        }
    }

    /// The next goroutine, if choosing it needs nothing beyond this P. Otherwise the scheduler loop must choose.
    #[inline(always)]
    pub(super) fn pick_quickly(self) -> Option<Runnable> {
        if self.chores_are_due() || self.runtime().ranking.overrides_normal() {
            return None;
        }
        self.take_local(Priority::Normal)
    }

    /// `next`, then the ring or the newest spawn.
    #[inline(always)]
    #[doc(alias = "runqget")]
    pub(super) fn take_local(self, priority: Priority) -> Option<Runnable> {
        let queue = &self.p.queues[priority];
        if let Some(g) = queue.take_next() {
            return Some(Runnable::Resume(g));
        }
        if queue.spawns.len() > 0
            && self.is_turn_of_spawns(priority)
            && let Some(task) = self.take_spawn(priority)
        {
            return Some(task);
        }
        queue.pop().map(Runnable::Resume)
    }

    #[inline]
    pub(super) fn take_spawn(self, priority: Priority) -> Option<Runnable> {
        let pop = || self.p.queues[priority].spawns.pop(&self.private().spawn_end);
        self.m.may_start.load(Relaxed).then(pop)?.map(Runnable::Start)
    }

    /// Started goroutines and new ones take turns while slots are being vacated. Beyond that a new one costs
    /// memory, so the started ones go first and the new ones get their turn from the chores.
    #[inline]
    fn is_turn_of_spawns(self, priority: Priority) -> bool {
        if self.p.queues[priority].ring.backlog() == 0 && !self.runtime().global[priority].has_woken() {
            return true;
        }
        let private = self.private();
        private.schedule.take_spawn_credit() || (self.p.switches.get().is_multiple_of(2) && private.slots.has_vacated())
    }

    /// Moves a fair share of one shard of the global queue to the ring. Says whether that was any.
    #[doc(alias = "globrunqget")]
    pub(super) fn fetch_global(self, priority: Priority, shard: usize) -> bool {
        let (procs, producer) = (self.runtime().procs(), self.producer(priority));
        // Filling a ring that keeps itself full would only make it overflow again.
        let room = BATCH.saturating_sub(self.p.queues[priority].ring.backlog()).max(BATCH / 8);
        self.runtime().global[priority].edit_shard(shard, |shard| {
            let (before, share) = (shard.len(), (shard.len() / procs + 1).min(room));
            while before - shard.len() < share && shard.front().is_some_and(|g| producer.push(g.as_ptr())) {
                shard.pop_front();
            }
            shard.len() < before
        })
    }

    /// The oldest goroutine that was spawned from outside.
    pub(super) fn take_injected(self, priority: Priority) -> Option<Runnable> {
        self.m.may_start.load(Relaxed).then(|| self.runtime().global[priority].injected.pop())?.map(Runnable::Start)
    }

    /// From this P or the global queue, short of goroutines that used up their slice.
    pub(super) fn take_nearby(self, priority: Priority) -> Option<Runnable> {
        let fetch = || {
            let shard = self.runtime().global[priority].occupied_shard(self.p.index)?;
            self.fetch_global(priority, shard).then(|| self.p.queues[priority].pop())?.map(Runnable::Resume)
        };
        self.take_local(priority)
            .or_else(fetch)
            .or_else(|| self.take_spawn(priority))
            .or_else(|| self.take_injected(priority))
    }

    /// The goroutine that used up its slice longest ago.
    pub(super) fn take_expired(self, priority: Priority) -> Option<Runnable> {
        if self.p.is_trespassed(self.p.now.get()) {
            return None;
        }
        let g = self.runtime().global[priority].expired.pop()?;
        self.p.long_run.store(self.p.switches.get() + 1, Relaxed);
        self.m.set_computing(true);
        Some(Runnable::Resume(g))
    }
}
