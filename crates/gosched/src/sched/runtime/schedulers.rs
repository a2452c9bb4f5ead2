//! Giving a goroutine what a thread would inherit from its spawner: a sandbox, a signal mask, a nice value.
//!
//! Only a thread can inherit those, and only from the thread that makes it. So a spawner whose thread differs from those
//! of the runtime's *primary* scheduler starts a *secondary* one. It makes that scheduler's steward, and the steward
//! makes the Ms. Its spawns and their descendants share those few threads, as do the spawns of every thread that is like
//! it. Nothing else runs there, and each scheduler has its own poller and batches, so no work crosses a sandbox.
//!
//! A secondary scheduler ends soon after its last goroutine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::time::Duration;

use super::drain::Occupancy;
use super::{NEXT_NUMBER, lifetime, registry, stop_the_world};
use crate::sched::idle::{threads, world};
use crate::sched::observe::counters::{self, Counters, OUTSIDE};
use crate::sched::observe::gauges::Gauges;
use crate::sched::observe::walk;
use crate::sched::os_thread::dedicated::DedicatedCounts;
use crate::sched::os_thread::lineage::{Baseline, BuildersState, Difference};
use crate::sched::run::submit;
use crate::sched::{
    G, Lock, MAX_PROCS, Priority, Runtime, RuntimeHandle, Scheduler, SchedulerRef, Section, StackClass, Task,
    as_thread, is_forked, monitor, sim, steward,
};
use crate::slot::{Segment, Template};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::signal::Mask;
use crate::sys::{cpus, heap};

/// How long after the latest spawn on it an empty secondary scheduler is kept. Starting one takes a hundredth of this.
const KEEP_EMPTY: Duration = Duration::from_millis(20);

pub(crate) struct Schedulers {
    primary: Arc<Scheduler>,
    /// What the primary scheduler's threads are like.
    baseline: Baseline,
    secondaries: Lock<heap::Vec<Secondary>>,
}

struct Secondary {
    scheduler: Arc<Scheduler>,
    difference: Difference,
    last_used: Time,
    /// Its goroutines may spawn on the primary scheduler, so that must not shut down first.
    _handle: RuntimeHandle,
}

impl Schedulers {
    pub(super) fn new(runtime: &Runtime, template: &'static Template) -> Schedulers {
        let primary = Scheduler::new(runtime, runtime.id(), template);
        Schedulers { primary, baseline: Baseline::current(), secondaries: Lock::new(heap::vec()) }
    }

    pub(super) fn start_primary(&self, runtime: &Runtime) -> io::Result<()> {
        start(SchedulerRef::new(runtime, &self.primary), runtime.procs())
    }

    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    pub(crate) fn primary(&self) -> &Scheduler {
        &self.primary
    }

    /// Queues a goroutine on the scheduler whose threads are like the caller's.
    ///
    /// # Safety
    /// As for [`Runtime::spawn`].
    pub(super) unsafe fn spawn(&self, runtime: &Runtime, task: Ref<Task>) -> io::Result<()> {
        // SAFETY: as the caller promises, and the scheduler stays open during the call.
        self.with_one_like_caller(runtime, |scheduler| unsafe { submit::spawn(&Section::enter(), scheduler, task) })
    }

    /// Lets `spawn` use the scheduler whose threads are like the caller's. Fails if that has to be started, and cannot be.
    #[inline]
    pub(in crate::sched) fn with_one_like_caller<R>(
        &self,
        runtime: &Runtime,
        spawn: impl FnOnce(&Scheduler) -> R,
    ) -> io::Result<R> {
        let is_outsider = G::current().runtime().is_none_or(|own| own.id() != runtime.id());
        // Any thread may happen to start the default runtime, but one that is built on purpose is set up on purpose.
        let keeps = is_outsider && !runtime.config().is_default;
        let builders_state = if keeps { BuildersState::Kept } else { BuildersState::Ignored };
        let difference = self.baseline.compare_with_caller(builders_state).filter(|_| !self.is_simulated());
        let Some(difference) = difference else { return Ok(spawn(&self.primary)) };
        let secondary = match self.visit_secondary(difference) {
            Some(secondary) => secondary,
            None => on_starting_stack(|| self.start_secondary(runtime, difference))?,
        };
        let spawned = spawn(&secondary);
        secondary.lifetime.end_visit();
        Ok(spawned)
    }

    /// Begins a visit to the open scheduler for this difference, if there is one.
    fn visit_secondary(&self, difference: Difference) -> Option<Arc<Scheduler>> {
        let section = Section::enter();
        let mut secondaries = self.secondaries.lock(&section);
        let suits = |secondary: &&mut Secondary| {
            secondary.difference == difference && !secondary.scheduler.lifetime.is_closed()
        };
        let secondary = secondaries.iter_mut().find(suits)?;
        secondary.last_used = Time::real();
        secondary.scheduler.lifetime.begin_visit();
        Some(secondary.scheduler.clone())
    }

    /// Starts a scheduler, and begins a visit to it. If two callers start one for the same difference, the later gets
    /// no more spawns.
    #[cold]
    fn start_secondary(&self, runtime: &Runtime, difference: Difference) -> io::Result<Arc<Scheduler>> {
        let scheduler = Scheduler::new(runtime, NEXT_NUMBER.fetch_add(1, Relaxed), self.primary.stacks.template());
        scheduler.lifetime.begin_visit();
        if let Err(error) = start(SchedulerRef::new(runtime, &scheduler), procs_of_secondary(runtime)) {
            let message = format!("the caller's thread has been changed, and cannot start another like it: {error}");
            return Err(io::Error::new(error.kind(), message));
        }
        let secondary =
            Secondary { scheduler: scheduler.clone(), difference, last_used: Time::real(), _handle: runtime.handle() };
        self.secondaries.lock(&Section::enter()).push(secondary);
        Ok(scheduler)
    }

    /// Closes a secondary scheduler that has been empty for a while. Returns when to ask again.
    pub(super) fn close_if_unused(&self, scheduler: &Scheduler, section: &Section, now: Time) -> Time {
        if scheduler.lifetime.is_closed() || lifetime::goroutines(scheduler) > 0 {
            return Time::NEVER;
        }
        let secondaries = self.secondaries.lock(section);
        // A visit lasts from when a spawner finds the scheduler until its goroutine is counted.
        if scheduler.lifetime.has_visitors() || lifetime::goroutines(scheduler) > 0 {
            return now + KEEP_EMPTY;
        }
        let listed = secondaries.iter().find(|secondary| secondary.scheduler.number() == scheduler.number());
        let expires = listed.map_or(now, |secondary| secondary.last_used + KEEP_EMPTY);
        if now < expires {
            return expires;
        }
        scheduler.lifetime.close();
        Time::NEVER
    }

    /// Takes out a secondary scheduler that has shut down, and keeps its counts.
    pub(super) fn remove(&self, scheduler: &Scheduler, section: &Section) {
        registry::between_totals(section, || {
            counters::add_scheduler_to(scheduler, &OUTSIDE);
            let mut secondaries = self.secondaries.lock(section);
            secondaries.retain(|secondary| secondary.scheduler.number() != scheduler.number());
        });
    }

    /// Visits every scheduler, the primary one first. `visit` runs inside the runtime.
    fn for_each(&self, mut visit: impl FnMut(&Arc<Scheduler>)) {
        let _unscheduled = sim::Unscheduled::new();
        let section = Section::enter();
        visit(&self.primary);
        // In a forked child their threads have gone, and one of those may have held the lock.
        if !is_forked() {
            for secondary in self.secondaries.lock(&section).iter() {
                visit(&secondary.scheduler);
            }
        }
    }

    /// The scheduler with the lowest number above `number`.
    pub(super) fn next_after(&self, runtime: &Runtime, number: u32) -> Option<SchedulerRef> {
        let mut next: Option<SchedulerRef> = None;
        self.for_each(|scheduler| {
            if scheduler.number() > number && next.as_ref().is_none_or(|next| scheduler.number() < next.number()) {
                next = Some(SchedulerRef::new(runtime, scheduler));
            }
        });
        next
    }

    pub(super) fn goroutines(&self) -> usize {
        let mut goroutines = 0;
        self.for_each(|scheduler| goroutines += lifetime::goroutines(scheduler));
        goroutines
    }

    /// Whether any goroutine is left, on any scheduler or on a thread of its own.
    pub(super) fn occupancy(&self, dedicated: &DedicatedCounts, section: &Section) -> Occupancy {
        // The lock keeps the same schedulers in both sums.
        let secondaries = self.secondaries.lock(section);
        let all = || secondaries.iter().map(|secondary| &*secondary.scheduler).chain([&*self.primary]);
        let procs = || all().flat_map(|scheduler| scheduler.procs.all());
        let count_begun = || {
            let drops = procs().map(|p| p.drops_begun.get()).sum::<u64>();
            drops + dedicated.started() + all().map(lifetime::spawned).sum::<u64>()
        };
        let drops_ended = procs().map(|p| p.drops_ended.get()).sum::<u64>();
        // Pairs with the release in `drop_result`: a destructor that we saw end, we also see begun, with its spawns.
        fence(Acquire);
        let ended = drops_ended + dedicated.done() + all().map(lifetime::ended).sum::<u64>();
        let begun = count_begun();
        if ended < begun {
            Occupancy::HasGoroutines
        } else if all().all(|scheduler| world::if_all_idle(scheduler, || ()).is_some()) && count_begun() == begun {
            // A goroutine keeps its P from its end until its result's destructor is counted, hence the second count.
            Occupancy::Empty
        } else {
            Occupancy::Finishing
        }
    }

    /// Sets the number of Ps of each scheduler, and returns the runtime's previous number.
    pub(super) fn set_procs(&self, runtime: &Runtime, procs: usize) -> usize {
        if self.is_simulated() {
            return runtime.procs();
        }
        // While the world is stopped, the steward cannot be setting it too.
        let before = stop_the_world::stop_the_world(&self.primary, |stopped| {
            stopped.resize(procs);
            runtime.procs.swap(procs, Relaxed)
        });
        let mut all = heap::vec();
        self.for_each(|scheduler| all.push(scheduler.clone()));
        for secondary in &all[1..] {
            stop_the_world::stop_the_world(secondary, |stopped| stopped.resize(runtime.procs()));
        }
        before
    }

    #[inline]
    pub(super) fn is_simulated(&self) -> bool {
        sim::is_simulated(&self.primary)
    }

    /// Whether the primary scheduler, or the caller's own, has seen a priority.
    pub(super) fn has_priorities(&self) -> bool {
        let own_has = G::current().scheduler().is_some_and(|own| own.priorities.are_in_use());
        (own_has || self.primary.priorities.are_in_use()) && !self.is_simulated()
    }

    /// Has a goroutine that has been lent `priority` moved to that priority's queue, on whichever scheduler it is.
    pub(crate) fn refile_for_loan(&self, priority: Priority) {
        self.for_each(|scheduler| {
            scheduler.priorities.note_loan(priority);
            scheduler.monitor.wake();
        });
    }

    pub(super) fn can_provide(&self, stack: StackClass) -> bool {
        as_thread(|| self.primary.stacks.can_provide(stack))
    }

    pub(super) fn wake_monitor(&self) {
        self.primary.monitor.wake();
    }

    pub(super) fn add_counts_to(&self, totals: &Counters) {
        self.for_each(|scheduler| counters::add_scheduler_to(scheduler, totals));
    }

    pub(crate) fn add_gauges_to(&self, gauges: &mut Gauges) {
        self.for_each(|scheduler| walk::add_gauges_to(scheduler, gauges));
    }
}

fn start(scheduler: SchedulerRef, procs: usize) -> io::Result<()> {
    let _section = Section::enter();
    stop_the_world::make_first_procs(&scheduler, procs);
    // A thread starts with its maker's mask, and these must take no signal before they have set their own.
    let mask = Mask::ALL.change(libc::SIG_BLOCK);
    // Once it has a steward, a scheduler shuts itself down. So that comes last.
    let started = threads::start_first(&scheduler)
        .and_then(|()| monitor::start(&scheduler))
        .and_then(|()| steward::start(&scheduler));
    mask.apply();
    if started.is_err() {
        threads::dismiss_all(&scheduler);
        scheduler.monitor.dismiss();
    }
    started
}

/// How many Ps a secondary scheduler should have, if its threads have the caller's affinity.
fn procs_of_secondary(runtime: &Runtime) -> usize {
    let most = if runtime.follows_cpus.load(Relaxed) { cpus::available() } else { MAX_PROCS };
    runtime.procs().min(most)
}

/// For a scheduler's steward: gives it as many Ps as it should now have.
pub(crate) fn follow_cpus(scheduler: &Scheduler) {
    let runtime = scheduler.runtime();
    let wanted = || {
        if !scheduler.is_primary() {
            procs_of_secondary(runtime)
        } else if runtime.follows_cpus.load(Relaxed) {
            cpus::available().min(MAX_PROCS)
        } else {
            runtime.procs()
        }
    };
    if wanted() == scheduler.procs.count() {
        return;
    }
    stop_the_world::stop_the_world(scheduler, |stopped| {
        // A call of `set_procs` may have come in between.
        stopped.resize(wanted());
        if scheduler.is_primary() {
            runtime.procs.store(scheduler.procs.count(), Relaxed);
        }
    });
}

/// Calls `start`, which starts a scheduler, on a stack of its own. It needs more than a spawner has to allow for a spawn.
#[cold]
pub(crate) fn on_starting_stack<T>(start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    const BYTES: usize = 512 << 10;
    Segment::new(BYTES)?.run(|_| start()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
