//! The lists of Ps and Ms that have nothing to do, and the matching of one with the other.
//!
//! An M that runs out of work puts its P on the idle list and sleeps *beside* it, no longer than that P's first timer.
//! An M with no P to watch is *spare*. A P that has work when no M is asleep is *unstaffed*, until the monitor has
//! made a thread or some M has come free.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::protocol::claim::Latch;
use super::protocol::searchers::Queued;
use super::{M, MState, P, PState, Runtime, Worker};
use crate::sys::clock::Time;
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::Ref;

#[derive(Clone, Copy)]
pub(super) struct IdleP {
    pub(super) p: Ref<P>,
    pub(super) sleeper: Option<Ref<M>>,
}

#[derive(Clone, Copy)]
pub(super) struct Spare {
    pub(super) m: Ref<M>,
    pub(super) since: Time,
}

pub(super) struct Idle {
    pub(super) procs: heap::Vec<IdleP>,
    /// Reused from the back, dismissed from the front.
    pub(super) spare: heap::Vec<Spare>,
    pub(super) unstaffed: Deque<Ref<P>>,
    /// When a P first had to wait for a thread, counting from the last time that one came free.
    pub(super) short_since: Option<Time>,
    /// The M that sleeps in the network poller.
    pub(super) polling: Option<Ref<M>>,
    /// Set while the monitor sleeps long, because every P is idle. From this time on, it is about to look round unasked.
    pub(super) monitor_rests_until: Option<Time>,
    /// Set once the runtime has shut down, and every M is to exit.
    pub(super) closed: bool,
    /// Ms with a thread that has not been dismissed.
    pub(super) threads: usize,
    /// Every M there has been. Their memory is reused and never freed, so a pointer to one cannot dangle.
    pub(super) machines: heap::Vec<heap::Box<M>>,
    unborn: heap::Vec<Ref<M>>,
}

/// The wake-ups that a change to the lists calls for, to be made once the lock is released.
#[derive(Default)]
#[must_use]
pub(super) struct Calls {
    m: Option<Ref<M>>,
    poller: bool,
    monitor: bool,
}

impl Calls {
    pub(super) fn wake_monitor(&mut self) {
        self.monitor = true;
    }

    pub(super) fn make(self, runtime: &Runtime) {
        if let Some(m) = self.m {
            // SAFETY: an M lives as long as its runtime.
            unsafe { Latch::set(&m.alarm) };
        }
        if self.poller {
            runtime.poller.interrupt();
        }
        if self.monitor {
            runtime.monitor.wake();
        }
    }
}

impl Idle {
    pub(super) fn new() -> Idle {
        Idle {
            procs: heap::vec(),
            spare: heap::vec(),
            unstaffed: Deque::new(),
            short_since: None,
            polling: None,
            monitor_rests_until: None,
            closed: false,
            threads: 0,
            machines: heap::vec(),
            unborn: heap::vec(),
        }
    }

    #[doc(alias = "pidleput")]
    pub(super) fn put(&mut self, p: Ref<P>, sleeper: Option<Ref<M>>) {
        p.set_state(PState::Idle);
        self.procs.push(IdleP { p, sleeper });
        p.runtime.searchers.add_idle();
    }

    /// Takes a P off the idle list. The M that slept beside it becomes spare.
    #[doc(alias = "pidleget")]
    pub(super) fn take(&mut self, index: usize, calls: &mut Calls) -> Ref<P> {
        let IdleP { p, sleeper } = self.procs.remove(index);
        p.runtime.searchers.remove_idle();
        p.set_state(PState::Running);
        self.spare.extend(sleeper.map(|m| Spare { m, since: p.now.get() }));
        calls.monitor |= self.monitor_rests_until.take().is_some_and(|until| Time::real() < until);
        p
    }

    /// The idle P to use first: the latest whose sleeper is not busy watching sockets.
    pub(super) fn best(&self) -> Option<usize> {
        let free = self.procs.iter().rposition(|idle| idle.sleeper.is_none() || idle.sleeper != self.polling);
        let with_sleeper = self.procs.iter().rposition(|idle| idle.sleeper.is_some() && idle.sleeper != self.polling);
        let poller = || self.procs.iter().rposition(|idle| idle.sleeper.is_some()).filter(|_| self.spare.is_empty());
        with_sleeper.or_else(poller).or(free).or(self.procs.len().checked_sub(1))
    }

    /// A sleeping M. One taken from beside an idle P leaves that P's timers to the monitor.
    pub(super) fn take_sleeper(&mut self) -> Option<Ref<M>> {
        self.spare
            .pop()
            .map(|spare| spare.m)
            .or_else(|| self.procs.iter_mut().rev().find_map(|idle| idle.sleeper.take()))
    }

    /// Finds an M for a P that is on no list.
    #[doc(alias = "startm")]
    pub(super) fn staff(&mut self, p: Ref<P>, calls: &mut Calls) {
        if let Some(m) = self.take_sleeper() {
            return self.offer_to_search(m, p, calls);
        }
        p.set_state(PState::Unstaffed);
        self.unstaffed.push_back(p);
        self.short_since.get_or_insert_with(Time::real);
        calls.monitor = true;
    }

    /// The P that has waited longest for a thread, now that one is free.
    pub(super) fn take_unstaffed(&mut self) -> Option<Ref<P>> {
        let p = self.unstaffed.pop_front()?;
        self.short_since = (!self.unstaffed.is_empty()).then(Time::real);
        p.set_state(PState::Running);
        Some(p)
    }

    /// Gives `p` to an M that is asleep or unborn. It will count as searching, which spares submitters a wake-up.
    pub(super) fn offer_to_search(&mut self, m: Ref<M>, p: Ref<P>, calls: &mut Calls) {
        p.runtime.searchers.add_searcher();
        self.offer(m, p, calls);
    }

    pub(super) fn offer(&mut self, m: Ref<M>, p: Ref<P>, calls: &mut Calls) {
        p.set_state(PState::Running);
        m.offer.set(Some(p));
        self.call(m, calls);
    }

    fn call(&self, m: Ref<M>, calls: &mut Calls) {
        calls.m = Some(m);
        calls.poller |= self.polling == Some(m);
    }

    /// Tells an M that is on no list to exit.
    pub(super) fn dismiss(&mut self, m: Ref<M>) -> Calls {
        let mut calls = Calls::default();
        self.threads -= 1;
        m.dismissed.store(true, Relaxed);
        self.call(m, &mut calls);
        calls
    }

    /// An M for a thread that is about to be made.
    #[doc(alias = "allocm")]
    pub(super) fn conceive(&mut self, runtime: &Runtime) -> Ref<M> {
        self.threads += 1;
        let m = self.unborn.pop().unwrap_or_else(|| {
            self.machines.push(heap::boxed(M::new(runtime.as_ref())));
            // SAFETY: the box is freed only with the runtime.
            unsafe { Ref::new(NonNull::from(&*self.machines[self.machines.len() - 1])) }
        });
        m.dismissed.store(false, Relaxed);
        m.may_start.store(self.threads <= runtime.max_threads, Relaxed);
        m
    }

    /// Takes back an M whose thread is exiting, or could not be made.
    pub(super) fn bury(&mut self, m: Ref<M>) {
        if !m.dismissed.load(Relaxed) {
            self.threads -= 1;
        }
        self.unborn.push(m);
    }
}

impl Runtime {
    /// Sets an idle P searching, unless another already is or enough are in use.
    #[inline(never)]
    #[doc(alias = "wakep")]
    pub(super) fn recruit(&self) {
        if self.is_at_width() {
            return;
        }
        let (mut idle, mut calls) = (self.idle.lock(), Calls::default());
        if self.searchers.counts().want_recruit(Queued::Globally)
            && !self.is_stopping()
            && let Some(index) = idle.best()
        {
            let p = idle.take(index, &mut calls);
            idle.staff(p, &mut calls);
        }
        drop(idle);
        calls.make(self);
    }

    /// Finds a home for a P that its M can no longer use.
    #[doc(alias = "handoffp")]
    pub(super) fn hand_off(&self, p: Ref<P>) {
        p.m.set(None);
        super::probe::stopped(|| Some(p));
        let (mut idle, mut calls) = (self.idle.lock(), Calls::default());
        let needs_m = p.has_work_or_timers() || self.poller.wants_polling();
        if needs_m && !self.is_stopping() {
            idle.staff(p, &mut calls)
        } else {
            idle.put(p, None)
        }
        drop(idle);
        calls.make(self);
        self.last_look();
    }

    /// A P for an M that has come back without one.
    #[doc(alias = "exitsyscall")]
    pub(super) fn reacquire(&self) -> Option<Ref<P>> {
        let (mut idle, mut calls) = (self.idle.lock(), Calls::default());
        idle.short_since.take_if(|_| !self.is_stopping());
        let p = (!self.is_stopping()).then(|| {
            let unwatched = idle.procs.iter().rposition(|idle| idle.sleeper.is_none());
            idle.take_unstaffed().or_else(|| unwatched.or(idle.best()).map(|index| idle.take(index, &mut calls)))
        });
        drop(idle);
        calls.make(self);
        p.flatten()
    }
}

impl Worker {
    /// Gives up the P.
    pub(super) fn hand_off(self) {
        self.m.unbind(self.p);
        self.m.set_state(MState::Detached);
        self.runtime().hand_off(self.p);
    }
}
