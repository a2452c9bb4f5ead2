//! Goroutines that live in a slot as a thread does in its stack: the slot is fresh when they start, and ends with them.
//!
//! The spawner takes the slot, so it learns at once if there is no room. A slot that has been given back is *spent*. The
//! next spawner builds it again where it is, which costs no system call and no page fault.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::sched::observe::gauges::MState;
use crate::sched::run::{loops, submit};
pub(crate) use crate::sched::runtime::schedulers::on_starting_stack;
use crate::sched::sim::{self, Handled};
use crate::sched::{G, Runtime, Scheduler, Section, Task, as_thread, malloc_is_libcs, with_thread_locals};
use crate::sys::clock::Time;
use crate::sys::pointer::{Ref, Stable};
use crate::sys::thread::Tid;

/// How long a spawn that finds no room waits for spent slots of other sizes to be released. A dump can hold that up.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(2);

/// Starts a goroutine in a fresh slot, which `prepare` is shown first. Fails if there is no room, or if the caller's
/// thread has been changed and cannot start another.
///
/// # Safety
/// As for [`Runtime::spawn`], and the runtime must be the caller's own if it has one. The task's body must call
/// [`run_destructors`] and finish with [`end`]. Afterwards the slot must go to [`give_back`].
pub(crate) unsafe fn spawn(runtime: &Runtime, task: Ref<Task>, prepare: impl FnOnce(Stable<G>)) -> io::Result<()> {
    // SAFETY: as the caller promises.
    let start = |scheduler: &Scheduler| unsafe { start_on(scheduler, task, prepare) };
    let g = G::current();
    match (g.scheduler(), runtime.schedulers()) {
        (Some(own), _) if !g.is_pinned() => start(&own),
        (_, Some(schedulers)) => schedulers.with_one_like_caller(runtime, start)?,
        (_, None) => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// # Safety
/// As for [`spawn`], and the scheduler must not shut down meanwhile.
unsafe fn start_on(scheduler: &Scheduler, pointer: Ref<Task>, prepare: impl FnOnce(Stable<G>)) -> io::Result<()> {
    // SAFETY: as the caller promises. We use it only until it is queued.
    let task = unsafe { pointer.get() };
    let mut give_up = None;
    let g = loop {
        // Not in a section, since the lock's holder may be stopping the world and need our P.
        let taken = as_thread(|| {
            let _upkeep = scheduler.upkeep.lock();
            // SAFETY: we hold the upkeep lock.
            let g = unsafe { scheduler.stacks.take_fresh(scheduler, task.stack) }
                .map_err(|error| (error, scheduler.stacks.retire_spent()))?;
            scheduler.lifetime.admit(task);
            g.set_task(Some(pointer));
            Ok(g)
        });
        match taken {
            Ok(g) => break g,
            Err((error, retiring)) => {
                if retiring == 0 || give_up.get_or_insert_with(|| Time::after(LONGEST_WAIT_FOR_ROOM)).has_passed() {
                    return Err(error);
                }
                scheduler.steward.wake();
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    };
    prepare(g);
    let section = Section::enter();
    if sim::spawn_thread(&section, g, task) == Handled::BySimulation {
        return Ok(());
    }
    scheduler.priorities.notice(task.priority.current());
    submit::wake_goroutine(&section, g);
    Ok(())
}

/// Runs the destructors of the calling goroutine's thread-locals.
///
/// # Safety
/// It must run no more user code, other than in [`end`].
pub(crate) unsafe fn run_destructors(section: &Section) {
    let template = loops::own_worker(section).scheduler().stacks.template();
    // SAFETY: as the caller promises.
    section.outside(|| unsafe { template.run_destructors() });
    // In a forked child the thread ends here, and touches nothing that it shared with threads that have gone.
    loops::own_worker(section);
}

/// Ends the calling slot, whose goroutine has ended. It drops `leftover`, and `release` is the last that it does.
///
/// # Safety
/// The slot must have run its destructors. `release` must do nothing that belongs to one thread.
pub(crate) unsafe fn end<T>(section: &Section, leftover: Option<T>, release: impl FnOnce()) -> ! {
    // The late destructors are run until there has been no switch.
    let _unscheduled = sim::Unscheduled::new();
    if leftover.is_some() || !malloc_is_libcs() {
        section.outside(|| drop(leftover));
        // SAFETY: as the caller promises.
        unsafe { loops::run_late_destructors(section) };
    }
    let worker = loops::own_worker(section);
    worker.scheduler().stacks.count_unjoined();
    sim::end_thread(section);
    loops::leave_slot_for_good(worker, || {
        // SAFETY: as the caller promises.
        unsafe { with_thread_locals(release) }
    })
}

/// Accepts a slot that has been through [`end`], and may not yet have left its CPU.
///
/// # Safety
/// Nobody may use the slot again, and the caller must be unable to leave its OS thread.
pub(crate) unsafe fn give_back(g: Stable<G>) {
    let Some(scheduler) = g.scheduler() else { return };
    // The slot may be all that keeps the scheduler from shutting down.
    scheduler.lifetime.begin_visit();
    scheduler.stacks.give_back_spent(&scheduler, g);
    scheduler.lifetime.end_visit();
}

/// A slot's own stack, whichever it is on now.
pub(crate) fn stack(g: &G) -> Range<usize> {
    g.scheduler().and_then(|scheduler| scheduler.stacks.stack_of(g)).unwrap_or_else(|| g.stack())
}

/// The thread that a goroutine is on or last was on, unless that has exited. It waits for the goroutine to start.
pub(crate) fn latest_os_thread(g: &G) -> Option<Tid> {
    while !g.is_on_an_m() && !crate::sched::is_forked() {
        std::thread::sleep(Duration::from_micros(50));
    }
    g.m.get().filter(|m| m.state() != MState::Unused).map(|m| m.tid())
}
