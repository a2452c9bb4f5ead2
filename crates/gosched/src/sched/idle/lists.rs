//! The lists of Ps and Ms that have nothing to do, and the matching of one with the other.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::rest::{self, Rest};
use crate::sched::observe::counters::{self, Count};
use crate::sched::observe::gauges::PState;
use crate::sched::{M, P, Scheduler};
use crate::sys::clock::Time;
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::Stable;
use crate::sys::spin::SpinGuard;

#[derive(Clone, Copy)]
pub(super) struct IdleP {
    pub(super) p: Stable<P>,
    /// The M that sleeps beside it, until its first timer.
    pub(super) sleeper: Option<Stable<M>>,
}

#[derive(Clone, Copy)]
pub(super) struct Spare {
    pub(super) m: Stable<M>,
    pub(super) since: Time,
}

/// Whether a P has left the idle list since the steward's last full visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    Used,
    Unused,
    /// None has, and the steward must be woken when one does.
    StewardRests,
}

pub(super) struct Lists {
    pub(super) procs: heap::Vec<IdleP>,
    /// Spare Ms are reused from the back, and dismissed from the front.
    pub(super) spare: heap::Vec<Spare>,
    pub(super) needing_thread: Deque<Stable<P>>,
    /// When a P first had to wait for a thread, counting from the last time that one came free.
    pub(super) short_since: Option<Time>,
    /// The M that sleeps in the network poller.
    pub(super) polling: Option<Stable<M>>,
    pub(super) rest: Rest,
    pub(super) usage: Usage,
    /// Set once the scheduler has shut down, and every M is to exit.
    pub(super) is_closed: bool,
    /// How many Ms have a thread and have not been dismissed.
    pub(super) threads: usize,
    /// Every M there has been. Their memory is reused and never freed, so a pointer to one cannot dangle.
    all_ms: heap::Vec<heap::Box<M>>,
    /// The Ms that have no thread.
    unused_ms: heap::Vec<Stable<M>>,
}

impl Lists {
    pub(super) fn new() -> Lists {
        Lists {
            procs: heap::vec(),
            spare: heap::vec(),
            needing_thread: Deque::new(),
            short_since: None,
            polling: None,
            rest: Rest::default(),
            usage: Usage::Used,
            is_closed: false,
            threads: 0,
            all_ms: heap::vec(),
            unused_ms: heap::vec(),
        }
    }

    pub(super) fn all_ms(&self) -> impl Iterator<Item = Stable<M>> {
        self.all_ms.iter().map(pointer_to)
    }

    /// Where on the idle list the P is that costs least to wake. The latest of each kind has the warmest cache.
    pub(super) fn best_idle_p(&self) -> Option<usize> {
        let latest = |suits: &dyn Fn(&IdleP) -> bool| self.procs.iter().rposition(suits);
        // Its M can be woken, and sockets stay watched.
        if let Some(index) = latest(&|idle| idle.sleeper.is_some() && idle.sleeper != self.polling) {
            return Some(index);
        }
        // With no spare M, any other P would have to wait for a new thread, so the polling M leaves the sockets.
        if self.spare.is_empty()
            && let Some(index) = latest(&|idle| idle.sleeper.is_some())
        {
            return Some(index);
        }
        // A spare M takes a P that has none, or failing that the polling M's.
        latest(&|idle| idle.sleeper.is_none()).or(self.procs.len().checked_sub(1))
    }

    /// A sleeping M. One that is taken from beside an idle P leaves that P's timers to the monitor.
    pub(super) fn take_sleeper(&mut self) -> Option<Stable<M>> {
        match self.spare.pop() {
            Some(spare) => Some(spare.m),
            None => self.procs.iter_mut().rev().find_map(|idle| idle.sleeper.take()),
        }
    }

    /// The P that has waited longest for a thread, now that one is free.
    pub(super) fn take_p_needing_thread(&mut self) -> Option<Stable<P>> {
        let p = self.needing_thread.pop_front()?;
        self.short_since = if self.needing_thread.is_empty() { None } else { Some(Time::real()) };
        p.set_state(PState::Running);
        Some(p)
    }
}

fn pointer_to(m: &heap::Box<M>) -> Stable<M> {
    // SAFETY: the box is freed only with the scheduler.
    unsafe { Stable::new(NonNull::from(&**m)) }
}

/// The locked lists. The wake-ups that its changes call for are made once it has been dropped and the lock is free.
pub(super) struct Locked<'a> {
    // Fields drop in this order.
    lists: SpinGuard<'a, Lists>,
    wakes: PendingWakes<'a>,
}

struct PendingWakes<'a> {
    scheduler: &'a Scheduler,
    /// Most changes wake one M at most, and those allocate nothing.
    first_m: Option<Stable<M>>,
    more_ms: heap::Vec<Stable<M>>,
    poller: bool,
    monitor: bool,
    watchdog: bool,
    steward: bool,
}

impl Drop for PendingWakes<'_> {
    fn drop(&mut self) {
        for m in self.first_m.iter().chain(&self.more_ms) {
            m.sleeper.alarm.wake();
        }
        if self.poller {
            self.scheduler.poller.interrupt();
        }
        if self.monitor {
            self.scheduler.monitor.wake();
        }
        if self.watchdog {
            self.scheduler.monitor.set_watchdog();
        }
        if self.steward {
            self.scheduler.steward.wake();
        }
    }
}

#[inline]
pub(super) fn lock(scheduler: &Scheduler) -> Locked<'_> {
    counters::count(Count::IdleLocks);
    let wakes = PendingWakes {
        scheduler,
        first_m: None,
        more_ms: heap::vec(),
        poller: false,
        monitor: false,
        watchdog: false,
        steward: false,
    };
    Locked { lists: scheduler.idle.lists.lock(), wakes }
}

impl Deref for Locked<'_> {
    type Target = Lists;

    fn deref(&self) -> &Lists {
        &self.lists
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Lists {
        &mut self.lists
    }
}

impl Locked<'_> {
    pub(super) fn wake_monitor(&mut self) {
        self.wakes.monitor = true;
    }

    pub(super) fn set_watchdog(&mut self) {
        self.wakes.watchdog = true;
    }

    pub(super) fn wake_steward(&mut self) {
        self.wakes.steward = true;
    }

    fn wake(&mut self, m: Stable<M>) {
        match self.wakes.first_m {
            None => self.wakes.first_m = Some(m),
            Some(_) => self.wakes.more_ms.push(m),
        }
        self.wakes.poller |= self.polling == Some(m);
    }

    #[doc(alias = "pidleput")]
    pub(super) fn put_idle_p(&mut self, p: Stable<P>, sleeper: Option<Stable<M>>) {
        p.set_state(PState::Idle);
        self.procs.push(IdleP { p, sleeper });
        p.scheduler.idle.searchers.add_idle();
    }

    /// Takes a P off the idle list. The M that slept beside it becomes spare.
    #[doc(alias = "pidleget")]
    pub(super) fn take_idle_p(&mut self, index: usize) -> Stable<P> {
        let IdleP { p, sleeper } = self.procs.remove(index);
        p.scheduler.idle.searchers.remove_idle();
        p.set_state(PState::Running);
        if let Some(m) = sleeper {
            self.spare.push(Spare { m, since: p.now.get() });
        }
        rest::interrupt(self);
        if std::mem::replace(&mut self.usage, Usage::Used) == Usage::StewardRests {
            self.wake_steward();
        }
        p
    }

    /// Finds an M for a P that is on no list, or has the steward make one.
    #[doc(alias = "startm")]
    pub(super) fn assign_thread(&mut self, p: Stable<P>) {
        if let Some(m) = self.take_sleeper() {
            return self.offer_to_search(m, p);
        }
        p.set_state(PState::NeedsThread);
        self.needing_thread.push_back(p);
        self.short_since.get_or_insert_with(Time::real);
        self.wake_steward();
    }

    /// Gives `p` to an M that is asleep or new. It will count as searching, which spares submitters a wake-up.
    pub(super) fn offer_to_search(&mut self, m: Stable<M>, p: Stable<P>) {
        p.scheduler.idle.searchers.add_searcher();
        self.offer(m, p);
    }

    pub(super) fn offer(&mut self, m: Stable<M>, p: Stable<P>) {
        p.set_state(PState::Running);
        m.sleeper.offer.set(Some(p));
        self.wake(m);
    }

    /// Tells an M that is on no list to exit.
    pub(super) fn dismiss(&mut self, m: Stable<M>) {
        self.threads -= 1;
        m.sleeper.set_dismissed(true);
        self.wake(m);
    }

    /// An M for a thread that is about to be made.
    #[doc(alias = "allocm")]
    pub(super) fn alloc_m(&mut self) -> Stable<M> {
        let scheduler = self.wakes.scheduler;
        self.threads += 1;
        let m = self.unused_ms.pop().unwrap_or_else(|| {
            let new = heap::boxed(M::new(scheduler.pointer()));
            self.all_ms.push(new);
            pointer_to(&self.all_ms[self.all_ms.len() - 1])
        });
        m.sleeper.set_dismissed(false);
        m.start_permit.set(!self.is_past_thread_limit());
        m
    }

    /// Takes back an M whose thread is exiting, or could not be made.
    pub(super) fn free_m(&mut self, m: Stable<M>) {
        if !m.sleeper.is_dismissed() {
            self.threads -= 1;
        }
        self.unused_ms.push(m);
    }

    pub(super) fn is_past_thread_limit(&self) -> bool {
        self.threads > self.wakes.scheduler.runtime.config().max_threads
    }
}
