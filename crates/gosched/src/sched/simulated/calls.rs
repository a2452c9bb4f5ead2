//! What the scheduler calls in place of its own code. A function that returns `bool` says whether it took the call
//! over, which it does only where a simulation is concerned.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::local::{self, Local, Unscheduled};
use super::run::{Choice, Run};
use super::{Escape, Failure, Simulation};
use crate::sched::protocol::claim::{Claim, Latch};
use crate::sched::queue::Runnable;
use crate::sched::{G, GState, Runtime, Section, Task, Worker};
use crate::sys::clock::{self, Time};
use crate::sys::pointer::Ref;

/// Follows a goroutine's every entry to the runtime.
#[inline]
pub(in crate::sched) fn on_entry() {
    #[inline(never)]
    fn offer_choice() {
        ManuallyDrop::new(Section::inherited()).simulate_giving_way();
    }
    if local::scheduling().is_some() {
        offer_choice();
    }
}

/// Stops the calling goroutine until no other can run. Says whether it is a simulated one.
pub(crate) fn settle() -> bool {
    let _unscheduled = Unscheduled::new();
    Section::enter().stop_as(GState::Runnable, Run::settle)
}

/// If the calling slot is a simulation's, runs its one goroutine and its destructors, and never returns.
pub(in crate::sched) fn run_slot(section: &Section) {
    let (g, local) = (section.g(), Local::of(section.g()));
    let (Some(simulation), Some(task), Some(runtime)) = (local.simulation.get(), g.task(), g.runtime()) else { return };
    // Left to itself, it would start from the thread's id.
    local::draw_entropy(|random| fastrand::seed(random.u64(..)));
    // SAFETY: the clock is never freed, and the task was spawned once, for this slot.
    unsafe {
        clock::follow(Some(Ref::new(NonNull::from(&simulation.clock))));
        (task.body)(task.as_ptr(), section);
    }
    simulation.run.lock().returned(local.who.get() as usize);
    // SAFETY: the slot is rebuilt before it runs again.
    section.outside(|| unsafe { runtime.pool().template().run_destructors() });
    section.worker().map(|worker| worker.unpin_at_end(g));
    section.stop_as(GState::Free, |run, who| run.exit(who, g));
    unreachable!("a spent slot was resumed")
}

impl Section {
    #[inline]
    fn simulation(&self) -> Option<&'static Simulation> {
        local::current().filter(|_| self.is_goroutine())
    }

    /// A scheduling point. `note` tells the run when the caller may be chosen again. A waiter has set its own state.
    fn stop_as(&self, state: GState, note: impl FnOnce(&mut Run, usize)) -> bool {
        let Some((simulation, worker)) = self.simulation().zip(self.worker()) else { return false };
        if state != GState::Waiting {
            self.g().set_state(state);
        }
        let mut run = simulation.run.lock();
        note(&mut run, Local::of(self.g()).who.get() as usize);
        run.stop();
        drop(run);
        self.switch_to_scheduler(worker.m, None);
        true
    }

    pub(in crate::sched) fn simulate_giving_way(&self) -> bool {
        self.stop_as(GState::Runnable, Run::queue)
    }

    pub(in crate::sched) fn simulate_yield(&self) -> bool {
        self.stop_as(GState::Runnable, |run, who| {
            run.send_back(who);
            run.queue(who);
        })
    }

    /// The caller has published the waiter that `claim` belongs to.
    pub(in crate::sched) fn simulate_park(&self, claim: &Claim, deadline: Time) -> bool {
        // SAFETY: the reference lasts until the goroutine is chosen again.
        self.stop_as(GState::Waiting, |run, who| unsafe { run.park(who, claim.into(), deadline) })
    }

    pub(in crate::sched) fn simulate_wake(&self, g: Ref<G>) -> bool {
        let Some(runtime) = g.runtime() else { return false };
        let Some(simulation) = runtime.simulation() else { return false };
        let mut run = simulation.run.lock();
        if !self.is_goroutine() || !simulation.is_callers() {
            run.woken_from_outside(g);
            return true;
        }
        let who = Local::of(g).who.get() as usize;
        if run.has(who, g) {
            g.set_state(GState::Runnable);
            run.wake(who);
            self.give_way_on_leaving();
        }
        true
    }

    pub(in crate::sched) fn simulate_spawn(&self, runtime: &Runtime, task: Ref<Task>) -> bool {
        let Some(simulation) = self.simulation() else { return false };
        if !runtime.simulation().is_some_and(Simulation::is_callers) {
            simulation.run.lock().fail(Failure::Escaped(Escape::OtherRuntime));
            return false;
        }
        runtime.admit(&task);
        simulation.run.lock().spawn(task);
        self.give_way_on_leaving()
    }

    pub(in crate::sched) fn simulate_random(&self, bound: u32) -> Option<u32> {
        self.simulation().map(|simulation| simulation.run.lock().random().u32(..bound))
    }
}

impl Simulation {
    /// Whether the P has work, though its queues are empty.
    pub(in crate::sched) fn awaits_choice(&self) -> bool {
        self.run.lock().awaits_choice()
    }

    /// What the P runs next. This is on the scheduler's stack.
    pub(in crate::sched) fn find_runnable(&self, worker: Worker) -> Option<Runnable> {
        let (runtime, mut run) = (worker.runtime(), self.run.lock());
        if let Some(g) = run.take_spent() {
            // SAFETY: it has run its destructors, and left its CPU before we could have the P.
            unsafe { runtime.pool().renew(&worker.private().slots, g) };
        }
        // What comes through the real queues has not passed a scheduling point.
        while let Some(runnable) = take_queued(worker) {
            match runnable {
                Runnable::Start(task) => run.admit(task),
                // It lost its P, as when the world was stopped, and only carries on.
                Runnable::Resume(g) if run.running() == Some(g) => return Some(runnable),
                // The pool is retiring a free slot, which is as good as new and has no destructors to run.
                Runnable::Resume(g) => {
                    g.set_state(GState::Running);
                    g.set_state(GState::Free);
                    runtime.pool().bury(g);
                }
            }
        }
        loop {
            self.beat();
            match run.choose(&self.clock) {
                Choice::Run(_, resume @ Runnable::Resume(_)) => return Some(resume),
                Choice::Run(who, Runnable::Start(task)) => match give_slot(&mut run, worker, who, task) {
                    Some(g) => return Some(Runnable::Resume(g)),
                    None => {
                        run.fail(Failure::NoSlot);
                        run.stop();
                    }
                },
                Choice::Idle => return None,
                Choice::End => {
                    drop(run);
                    // SAFETY: a simulation is never freed.
                    unsafe { Latch::set(&self.ended) };
                    return None;
                }
            }
        }
    }
}

fn give_slot(run: &mut Run, worker: Worker, who: usize, task: Ref<Task>) -> Option<Ref<G>> {
    let g = worker.runtime().pool().take(&worker.private().slots, task.stack, worker.p.runtime).ok()?;
    g.set_task(Some(task));
    let local = Local::of(g);
    local.simulation.set(worker.runtime().simulation());
    local.who.set(who as u32);
    local.entropy.set(run.random().u64(..));
    run.bind(who, g);
    Some(g)
}

fn take_queued(worker: Worker) -> Option<Runnable> {
    let runtime = worker.runtime();
    runtime.priorities().find_map(|priority| {
        let global = &runtime.global[priority];
        let woken = global.occupied_shard(0).and_then(|shard| global.edit_shard(shard, |shard| shard.pop_front()));
        let started = woken.or_else(|| global.expired.pop()).map(Runnable::Resume);
        started.or_else(|| global.injected.pop().map(Runnable::Start))
    })
}
