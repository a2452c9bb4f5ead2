//! Stopping the world: gathering every P, so that no goroutine is resumed and no queue changes hands.
//!
//! A goroutine in user code is not interrupted. It only loses its P, and stops when it next enters the runtime.

use std::sync::atomic::Ordering::Relaxed;

use super::idle::Calls;
use super::probe::{self, Count};
use super::protocol::lease::Requests;
use super::queue::GlobalQueue;
use super::{G, M, P, PState, Runtime, Section, as_thread};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::spin::Backoff;

/// Proof that the world is stopped.
pub(crate) struct Stopped<'a>(pub(super) &'a Runtime);

impl Stopped<'_> {
    /// Visits every slot's G. One that is off its CPU stays so until the world starts.
    pub(crate) fn for_each_slot(&self, visit: impl FnMut(Ref<G>)) {
        self.0.pool().for_each(visit);
    }
}

impl Runtime {
    /// Runs `f` with the world stopped. It runs as inside the runtime: any lock of the application's, and the global
    /// allocator's, may be held by a goroutine that cannot move until it returns.
    #[doc(alias = "stopTheWorld")]
    pub(crate) fn stop_the_world<R>(&self, f: impl FnOnce(&Stopped<'_>) -> R) -> R {
        #[cfg(feature = "sim")]
        let _unscheduled = super::simulated::Unscheduled::new();
        // The caller's own P is one of those to be gathered.
        Section::enter().release_p();
        let result = as_thread(|| {
            let _control = self.control.lock();
            self.while_stopped(f)
        });
        drop(Section::enter());
        result
    }

    /// The same, for a caller that has no P and holds the control lock.
    pub(super) fn while_stopped<R>(&self, f: impl FnOnce(&Stopped<'_>) -> R) -> R {
        probe::count(Count::WorldStops);
        self.set_stopping(true);
        let mut backoff = Backoff::default();
        while !self.gather() {
            backoff.wait();
        }
        let result = f(&Stopped(self));
        self.start_the_world();
        result
    }

    fn set_stopping(&self, stopping: bool) {
        // Under the lock, because no P may leave the idle list once this is set.
        let _idle = self.idle.lock();
        self.stopping.store(stopping, Relaxed);
    }

    /// Says whether every P is idle.
    fn gather(&self) -> bool {
        for p in self.active_procs() {
            if let Some(m) = p.m.get()
                && !self.seize(p, m, Requests::CHORES)
            {
                // An M that is inside the runtime gives its P up when it next enters or looks for work.
                m.lease.request(Requests::CHORES);
            }
        }
        let mut idle = self.idle.lock();
        while let Some(p) = idle.unstaffed.pop_front() {
            idle.put(p, None);
        }
        idle.procs.len() == self.procs()
    }

    /// Takes `p` from `m` if that is in user code, and leaves it `requests`. The caller holds the control lock.
    #[doc(alias = "retake")]
    pub(super) fn seize(&self, p: Ref<P>, m: Ref<M>, requests: Requests) -> bool {
        let trespasses = requests.any(Requests::YIELD);
        let mut noted = false;
        let taken = m.lease.revoke(requests, || {
            let holds_it = m.p.get() == Some(p) && p.m.get() == Some(m);
            // Before the verdict, so that the M finds it.
            noted = holds_it && trespasses;
            if noted {
                m.start_trespassing(p);
            }
            holds_it
        });
        if noted && !taken {
            m.stop_trespassing();
        }
        if taken {
            m.signal_at_tick();
            match (self.is_stopping(), trespasses) {
                (true, _) => {}
                (false, true) => probe::preempted(&p),
                (false, false) => probe::handed_off(&p, &m),
            }
            // SAFETY: the P is ours until we hand it off.
            let schedule = &unsafe { p.private() }.schedule;
            // A blocked goroutine may be waiting for a lock that a preempted one holds.
            if trespasses {
                schedule.restart(&p, Time::real())
            } else {
                schedule.favour_expired()
            }
            self.hand_off(p);
        }
        taken
    }

    #[doc(alias = "startTheWorld")]
    fn start_the_world(&self) {
        self.set_stopping(false);
        // An M that slept beside a P may have slept through that P's timer, so each gets a fresh look.
        for p in self.active_procs() {
            let (mut idle, mut calls) = (self.idle.lock(), Calls::default());
            let needs_m = p.has_work_or_timers();
            if let Some(index) = idle.procs.iter().position(|idle| needs_m && idle.p == p) {
                idle.take(index, &mut calls);
                idle.staff(p, &mut calls);
            }
            drop(idle);
            calls.make(self);
        }
        self.last_look();
        self.monitor.wake();
    }

    /// Sets the number of Ps, which from then on no longer follows the CPUs. Returns the previous number.
    pub(super) fn set_procs(&self, procs: usize) -> usize {
        self.follows_cpus.store(false, Relaxed);
        if !self.has_slots() {
            return self.procs.swap(procs, Relaxed);
        }
        if self.is_simulated() {
            return self.procs();
        }
        self.stop_the_world(|_| self.resize(procs))
    }

    /// The world must be stopped, or not yet started.
    #[doc(alias = "procresize")]
    pub(super) fn resize(&self, procs: usize) -> usize {
        let before = self.procs();
        for p in (before..procs).filter_map(|index| self.make_proc(index)) {
            self.idle.lock().put(p, None);
        }
        for p in (procs..before).filter_map(|index| self.proc(index)) {
            let (mut idle, mut calls) = (self.idle.lock(), Calls::default());
            idle.procs.iter().position(|idle| idle.p == p).map(|index| idle.take(index, &mut calls));
            p.set_state(PState::Retired);
            drop(idle);
            calls.make(self);
            self.evacuate(p);
        }
        self.procs.store(procs, Relaxed);
        before
    }

    /// Moves a retired P's goroutines to the global queue, and its slots to the pool.
    fn evacuate(&self, p: Ref<P>) {
        for priority in self.priorities() {
            let (queue, global) = (&p.queues[priority], &self.global[priority]);
            global.edit_shard(GlobalQueue::OUTSIDE, |shard| queue.drain_started().for_each(|g| shard.push_back(g)));
            queue.spawns.edit(|tasks| std::iter::from_fn(|| tasks.pop_front()).for_each(|t| global.injected.push(t)));
        }
        // SAFETY: the P is on no list, so nobody else can take it.
        self.pool().flush(&unsafe { p.private() }.slots, Time::now());
    }
}
