//! The two loops that everything runs in: each slot's, and each M's.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use super::switch::{self, Expect};
use super::{pick, submit};
use crate::sched::idle::park::{self, Woken};
use crate::sched::observe::events;
use crate::sched::observe::gauges::MState;
use crate::sched::os_thread::{dedicated, pin, signal_masks};
use crate::sched::queue::Runnable;
use crate::sched::runtime::process;
use crate::sched::stacks::id_shortage;
use crate::sched::{G, GState, M, Priority, Section, Worker, idle, sim, with_thread_locals};
use crate::slot::Template;
use crate::sys::pointer::Stable;

/// What every slot runs: one goroutine after another, as a pool's thread runs jobs.
#[doc(alias = "goexit")]
pub(crate) extern "C" fn slot_loop() -> ! {
    let section = &*Section::already_entered();
    Template::begin_slot();
    sim::run_slot(section);
    let g = G::current();
    let earlier_shortage = id_shortage::last();
    loop {
        let Some(pointer) = g.task() else { retire_slot(section) };
        // SAFETY: the task was spawned once, for this slot, and is valid until its body ends it.
        let spawner = unsafe {
            let task = pointer.get();
            let body = task.body;
            let spawner = task.spawner;
            events::starting(task);
            body(pointer.as_ptr(), section);
            spawner
        };
        if id_shortage::last() != earlier_shortage {
            stop_after_shortage(section);
        }
        if g.is_pinned() {
            // Its thread may be in a sandbox, where its thread-locals must be dropped and from which they must not escape.
            retire_slot(section);
        }
        let worker = own_worker(section);
        let next = pick::pick_after_end(&worker, spawner);
        match next {
            // A new goroutine runs in this slot, with no switch at all.
            Some(Runnable::Start(task)) if task.stack == g.stack_class.get() => {
                g.set_task(Some(task.pointer()));
                switch::begin_running(&worker, g, Priority::Normal);
            }
            _ => {
                g.set_state(GState::Free);
                worker.scheduler().stacks.give_back(&worker.local().slots, g, worker.p().now.get());
                switch::switch_to(worker, next, Expect::SameSuccessor);
            }
        }
    }
}

/// Counts the calling goroutine as ended. It may still run destructors, but no longer has an identity.
#[inline]
pub(crate) fn end_goroutine(section: &Section) {
    let Some(worker) = section.worker() else { return dedicated::end(section) };
    G::current().set_task(None);
    // Pairs with the acquire in `lifetime::ended`.
    fence(Release);
    worker.p().progress.ended.add(1);
}

/// Runs the destructor of the result of a goroutine that has ended. A wait for the runtime waits for that too.
#[inline]
pub(crate) fn drop_result(section: &Section, drop: impl FnOnce()) {
    let Some(worker) = section.worker() else { return section.outside(drop) };
    worker.p().drops_begun.add(1);
    section.outside(drop);
    // Pairs with the acquire in `Schedulers::occupancy`.
    fence(Release);
    own_worker(section).p().drops_ended.add(1);
}

#[inline(always)]
pub(in crate::sched) fn own_worker(section: &Section) -> Worker<'_> {
    section.worker().unwrap_or_else(|| process::end_forked_goroutine())
}

/// Takes the calling slot out of use, as [`id_shortage`] explains. Its goroutine has ended.
#[cold]
#[inline(never)]
fn stop_after_shortage(section: &Section) -> ! {
    if id_shortage::caller_has_unusable_id() {
        let worker = own_worker(section);
        id_shortage::discard_unused_stack();
        let g = free_own_slot(&worker);
        worker.scheduler().stacks.set_aside(g);
        switch::to_scheduler_loop(worker);
    }
    retire_slot(section)
}

/// Ends the calling slot, which has no goroutine to run.
#[cold]
fn retire_slot(section: &Section) -> ! {
    let template = own_worker(section).scheduler().stacks.template();
    let started_at = place(section);
    // SAFETY: the slot never runs a goroutine after this.
    section.outside(|| unsafe { template.run_destructors() });
    if started_at != place(section) {
        // SAFETY: as above.
        unsafe { run_late_destructors(section) };
    }
    let worker = own_worker(section);
    let g = free_own_slot(&worker);
    // SAFETY: nothing here belongs to one thread.
    unsafe { with_thread_locals(|| worker.scheduler().stacks.release_later(g)) };
    switch::to_scheduler_loop(worker);
    unreachable!("a retired slot was resumed")
}

/// Changes whenever the caller has been switched out.
fn place(section: &Section) -> impl PartialEq + use<> {
    (own_worker(section).p_pointer(), own_worker(section).p().switches())
}

/// A `malloc` other than glibc's keeps state in each thread that calls it, which only its destructor lets go of. A switch
/// may allocate, so this gives the destructors turns until they have had one after the last switch.
///
/// # Safety
/// The calling slot must have run its destructors, and never run a goroutine again.
pub(in crate::sched) unsafe fn run_late_destructors(section: &Section) {
    let template = own_worker(section).scheduler().stacks.template();
    loop {
        let started_at = place(section);
        // SAFETY: as the caller promises.
        section.outside(|| unsafe { template.run_late_destructors() });
        if started_at == place(section) {
            return;
        }
    }
}

/// Switches away from a slot that has run its destructors, once `release` has passed it on.
pub(in crate::sched) fn leave_slot_for_good(worker: Worker, release: impl FnOnce()) -> ! {
    // A pinned slot's thread is to exit, and choosing a successor may call `malloc`.
    let may_choose = !G::current().is_pinned() && process::malloc_is_libcs();
    free_own_slot(&worker);
    release();
    if may_choose {
        switch::switch_away(worker);
    } else {
        switch::to_scheduler_loop(worker);
    }
    unreachable!("a slot was resumed after its end")
}

fn free_own_slot(worker: &Worker) -> Stable<G> {
    let g = G::current();
    if g.is_pinned() {
        pin::end_while_pinned(worker);
    }
    g.set_state(GState::Free);
    g
}

/// What every M runs, on its own stack, until its thread should exit.
#[doc(alias = "mstart", alias = "g0")]
pub(crate) fn scheduler_loop(m: Stable<M>, section: &Section) {
    // Whoever made the thread has offered it a P, or listed it as spare.
    let mut woken = park::park_new(m, section);
    while woken == Woken::WithP && !m.local().must_exit.get() {
        if let Some(g) = m.local().pinned.get() {
            resume(park::park_pinned(m, section), g);
            continue;
        }
        let Some(worker) = section.worker() else {
            woken = park::park_spare(m, section);
            continue;
        };
        let choice = match m.local().deferred.take() {
            Some(runnable) => Ok(runnable),
            None => pick::find_runnable(section, &worker),
        };
        match choice {
            Ok(runnable) => dispatch(worker, runnable),
            Err(result) => woken = park::park_with_p(worker, section, result),
        }
    }
    if let Some(worker) = section.worker() {
        idle::give_up_p(worker);
    }
    if m.local().must_exit.get() && m.local().changes.had_children() {
        park::outlive_children(m);
    }
    m.set_state(MState::Unused);
}

/// Finds a slot for a goroutine that needs one, and runs it or has its own M run it.
fn dispatch(worker: Worker, runnable: Runnable) {
    let g = match runnable {
        Runnable::Resume(g) => g,
        Runnable::Start(task) => {
            let local = worker.local();
            match worker.scheduler().stacks.take(worker.scheduler(), &local.slots, task.stack) {
                Ok(g) => {
                    g.set_task(Some(task.pointer()));
                    g
                }
                Err(error) => return worker.scheduler().stacks.postpone(runnable, &error),
            }
        }
    };
    match g.m.get() {
        Some(owner) if g.is_pinned() => idle::pass_p_to(worker, owner),
        _ => resume(worker, g),
    }
}

fn resume(worker: Worker, g: Stable<G>) {
    let scheduler = worker.scheduler();
    signal_masks::unblock_signals(&worker.m());
    if let Err(error) = scheduler.stacks.take_fiber(g) {
        return scheduler.stacks.postpone(Runnable::Resume(g), &error);
    }
    let priority = scheduler.priorities.priority_of(g);
    let m = worker.m();
    // SAFETY: we have just taken its fiber.
    unsafe { switch::run(worker, g, priority) };
    submit::announce_departed(&m);
}
