//! Stopping the world: gathering every P of a scheduler, so that no goroutine is resumed and no queue changes hands.
//!
//! A goroutine in user code is not interrupted. It only loses its P, and stops when it next enters the runtime.

use crate::sched::idle::{self, world};
use crate::sched::observe::counters::{self, Count};
use crate::sched::preempt::request;
use crate::sched::preempt::retake::{Cause, Retake, Retakes, Target};
use crate::sched::protocol::lease::Requests;
use crate::sched::{P, Scheduler, Section, as_thread, sim};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;
use crate::sys::spin::Backoff;

/// Proof that the world is stopped.
pub(crate) struct Stopped<'a>(&'a Scheduler);

/// Runs `f` with the world stopped. It runs as inside the runtime: any lock of the application's, and the global
/// allocator's, may be held by a goroutine that cannot move until it returns.
#[doc(alias = "stopTheWorld")]
pub(crate) fn stop_the_world<R>(scheduler: &Scheduler, f: impl FnOnce(&Stopped<'_>) -> R) -> R {
    let _unscheduled = sim::Unscheduled::new();
    // The caller's own P is one of those to be gathered.
    request::release_p(Section::enter());
    let result = as_thread(|| {
        let _upkeep = scheduler.upkeep.lock();
        let _control = scheduler.control.lock();
        stop_under_locks(scheduler, f)
    });
    drop(Section::enter());
    result
}

fn stop_under_locks<R>(scheduler: &Scheduler, f: impl FnOnce(&Stopped<'_>) -> R) -> R {
    counters::count(Count::WorldStops);
    world::set_stopping(scheduler, true);
    let mut backoff = Backoff::default();
    loop {
        take_running_procs(scheduler);
        if world::are_all_gathered(scheduler) {
            break;
        }
        backoff.wait();
    }
    let result = f(&Stopped(scheduler));
    start_the_world(scheduler);
    result
}

fn take_running_procs(scheduler: &Scheduler) {
    let mut retakes = Retakes::new();
    for p in scheduler.procs.active() {
        if let Some(m) = p.m.get() {
            retakes.add(Target { p, m, cause: Cause::Blocked });
        }
    }
    retakes.finish(|target, outcome| {
        if outcome == Retake::Refused {
            // An M that is inside the runtime gives its P up when it next enters or looks for work.
            target.m.lease.request(Requests::MAINTENANCE);
        }
    });
}

#[doc(alias = "startTheWorld")]
fn start_the_world(scheduler: &Scheduler) {
    world::set_stopping(scheduler, false);
    // An M that slept beside a P may have slept through that P's timer, so each gets a fresh look.
    for p in scheduler.procs.active() {
        world::restart_if_needed(p);
    }
    idle::last_look(scheduler);
    scheduler.monitor.wake();
}

/// Gives a scheduler that has no threads yet its Ps.
pub(super) fn make_first_procs(scheduler: &Scheduler, procs: usize) {
    Stopped(scheduler).resize(procs);
}

impl Stopped<'_> {
    pub(crate) fn scheduler(&self) -> &Scheduler {
        self.0
    }

    #[doc(alias = "procresize")]
    pub(super) fn resize(&self, procs: usize) {
        let table = &self.0.procs;
        for index in table.count()..procs {
            world::add_p(table.get_or_make(self.0, index));
        }
        for p in table.active().skip(procs) {
            world::retire_p(p);
            self.evacuate(p);
        }
        table.set_count(procs);
    }

    /// Moves a retired P's goroutines to the global queue, and its slots to the pool.
    fn evacuate(&self, p: Stable<P>) {
        for priority in self.0.priorities.in_use() {
            let local = &p.queues[priority];
            let global = &self.0.global[priority];
            global.push_all(p.index, local.drain_started());
            local.spawns.edit(|tasks| {
                while let Some(task) = tasks.pop_front() {
                    global.injected.push(task);
                }
            });
        }
        // SAFETY: the P is on no list, so nobody else can take it.
        self.0.stacks.flush(&unsafe { p.local() }.slots, Time::now());
    }
}
