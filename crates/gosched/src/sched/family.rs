//! Giving a goroutine what a thread would inherit from its spawner: a sandbox, a signal mask, a nice value.
//!
//! Only a thread can inherit those, and only from the thread that makes it. So a spawner whose thread differs from the
//! runtime's starts a *sibling*: one more scheduler, whose monitor it makes, and whose Ms that monitor makes in turn.
//! Its spawns and their descendants share those few threads, as do the spawns of every thread that is like it. Nothing
//! else runs there, and a sibling has its own poller and batches, so no work crosses a sandbox in either direction.
//!
//! To users, the first scheduler and its siblings are one runtime. A sibling ends soon after its last goroutine.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::inheritance::{Baseline, BuildersState, Difference};
use super::{Config, G, Hold, Lock, MAX_PROCS, Runtime, Section};
use crate::sys::clock::Time;
use crate::sys::{cpus, heap};

/// How long after the latest spawn on it an empty sibling is kept. Starting another takes a hundredth of this.
const KEEP_EMPTY: Duration = Duration::from_millis(20);

/// A scheduler's place among those of its runtime.
pub(super) enum Family {
    First(heap::Box<First>),
    /// It keeps the first one alive.
    Sibling(Hold),
}

pub(super) struct First {
    config: Config,
    baseline: Baseline,
    siblings: Lock<heap::Vec<Sibling>>,
}

struct Sibling {
    difference: Difference,
    scheduler: Hold,
    last_used: Time,
}

impl Family {
    /// For a runtime that the caller is building.
    pub(super) fn new(config: &Config) -> Family {
        let siblings = Lock::new(heap::vec());
        Family::First(heap::boxed(First { config: config.clone(), baseline: Baseline::current(), siblings }))
    }
}

impl First {
    fn find(&self, difference: Difference) -> Option<Hold> {
        let section = Section::enter();
        let mut siblings = self.siblings.lock(&section);
        let sibling = siblings.iter_mut().find(|sibling| sibling.difference == difference)?;
        sibling.last_used = Time::real();
        Some(sibling.scheduler.hold())
    }
}

impl Runtime {
    /// The scheduler that was built with the runtime, which has its settings.
    #[inline]
    pub(crate) fn first(&self) -> &Runtime {
        match &self.family {
            Family::First(_) => self,
            Family::Sibling(first) => first,
        }
    }

    fn shared(&self) -> &First {
        match &self.first().family {
            Family::First(shared) => shared,
            Family::Sibling(_) => unreachable!("a sibling holds the first scheduler"),
        }
    }

    /// Whether the caller is one of this scheduler's goroutines, and cannot have changed its thread.
    #[inline(always)]
    pub(crate) fn is_home_of_caller(&self) -> bool {
        let g = G::current();
        g.is_on_an_m() && !g.is_pinned() && g.runtime() == Some(self.as_ref())
    }

    /// The sibling whose threads are like the caller's, or None if the first scheduler's are. Fails if it has to be
    /// started, and the caller cannot make a thread.
    #[inline]
    pub(crate) fn sibling_for_caller(&self) -> io::Result<Option<Hold>> {
        let shared = self.shared();
        let is_outsider = G::current().runtime().is_none_or(|own| own.id != self.id);
        // Any thread may happen to start the default runtime, but one that is built on purpose is set up on purpose.
        let keeps = is_outsider && !shared.config.is_default;
        let builders_state = if keeps { BuildersState::Kept } else { BuildersState::Ignored };
        match shared.baseline.compare_with_caller(builders_state) {
            Some(difference) if !self.is_simulated() => self.find_or_start_sibling(difference).map(Some),
            _ => Ok(None),
        }
    }

    /// Two callers may both start one for the same difference. The later then gets no more spawns, and ends.
    #[cold]
    fn find_or_start_sibling(&self, difference: Difference) -> io::Result<Hold> {
        let shared = self.shared();
        if let Some(sibling) = shared.find(difference) {
            return Ok(sibling);
        }
        let config = Config { procs: Some(self.procs_of_sibling()), ..shared.config.clone() };
        let family = Family::Sibling(self.first().hold());
        let scheduler = Runtime::start_in(family, &config, Some(self.pool().template()))?;
        let sibling = Sibling { difference, scheduler: scheduler.hold(), last_used: Time::real() };
        shared.siblings.lock(&Section::enter()).push(sibling);
        Ok(scheduler)
    }

    /// How many Ps a sibling should have, if its threads have the caller's affinity.
    pub(super) fn procs_of_sibling(&self) -> usize {
        let first = self.first();
        let most = if first.follows_cpus.load(Relaxed) { cpus::available() } else { MAX_PROCS };
        first.procs().min(most)
    }

    /// For the monitor: lets a sibling that has no goroutines end. Returns when to ask again.
    pub(super) fn leave_family_if_empty(&self, section: &Section, now: Time) -> Time {
        if matches!(self.family, Family::First(_)) || self.goroutines() > 0 {
            return Time::NEVER;
        }
        let mut siblings = self.shared().siblings.lock(section);
        // A spawner has a hold from when it finds the sibling until its goroutine is counted. Acquire pairs with the
        // release in `Hold::drop`.
        if self.holds.load(Acquire) > 1 || self.goroutines() > 0 {
            return now + KEEP_EMPTY;
        }
        let Some(index) = siblings.iter().position(|sibling| sibling.scheduler.serial == self.serial) else {
            return Time::NEVER;
        };
        let expires = siblings[index].last_used + KEEP_EMPTY;
        if now < expires {
            return expires;
        }
        let sibling = siblings.remove(index);
        drop(siblings);
        drop(sibling);
        Time::NEVER
    }

    /// Visits the first scheduler and its siblings. `visit` runs inside the runtime.
    pub(super) fn for_each_scheduler(&self, mut visit: impl FnMut(&Runtime)) {
        let section = Section::enter();
        visit(self.first());
        // In a forked child the siblings' threads have gone, and one of them may have held the lock.
        if !super::is_forked() {
            for sibling in self.shared().siblings.lock(&section).iter() {
                visit(&sibling.scheduler);
            }
        }
    }

    /// The goroutines of the whole runtime.
    pub(crate) fn all_goroutines(&self) -> usize {
        let mut goroutines = 0;
        self.for_each_scheduler(|scheduler| goroutines += scheduler.goroutines());
        goroutines
    }

    /// Sets the number of Ps of the whole runtime, and returns the previous number.
    pub(crate) fn set_all_procs(&self, procs: usize) -> usize {
        let before = self.first().procs();
        let mut schedulers = heap::vec();
        self.for_each_scheduler(|scheduler| schedulers.push(scheduler.hold()));
        for scheduler in schedulers {
            scheduler.set_procs(procs);
        }
        before
    }
}
