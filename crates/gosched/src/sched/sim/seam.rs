//! Every point at which a simulation steps in. Each does nothing unless a simulation is concerned.

use std::ptr::NonNull;
use std::sync::OnceLock;

use super::Handled;
use super::generator;
pub(crate) use super::generator::study_fastrand;
use super::local::{self, Local};
pub(crate) use super::local::{Unscheduled, current, draw_entropy};
pub(crate) use super::place::{Place, Who};
use super::run::{Choice, Run};
pub(crate) use super::run::{EPOCH, Escape, Failure, Outcome, Step};
pub(crate) use super::simulation::{Origin, Simulation, note_unjoined_panic};
use crate::sched::os_thread::pin;
use crate::sched::protocol::claim::Claim;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::run::switch;
use crate::sched::{G, GState, Runtime, Scheduler, Section, Task, Worker, as_thread, keeping_errno};
use crate::sys::clock::{self, Time};
use crate::sys::pointer::Stable;

// For the layers above.

/// Whether this build has the feature.
pub(crate) const IS_BUILT: bool = true;

/// Whether the caller is a simulated goroutine.
#[inline]
pub(crate) fn is_active() -> bool {
    current().is_some()
}

/// Tells apart the runs of the caller's simulation, and the lives of each run's hosts. Zeros outside one.
pub(crate) fn run_and_place() -> (u64, u32) {
    (current().map_or(0, Simulation::run_number), place().0)
}

/// Lets a simulation choose another goroutine, in an operation that may never enter the runtime.
#[inline(always)]
pub(crate) fn scheduling_point() {
    if is_active() {
        drop(Section::enter());
    }
}

/// Makes a new runtime with one P a simulated one, for good. None on the thread back end.
pub(crate) fn attach(runtime: &Runtime) -> Option<&'static Simulation> {
    Some(runtime.schedulers()?.primary().simulation.0.get_or_init(Simulation::new))
}

/// Stops the calling goroutine until no other can run. False if it is not a simulated one.
pub(crate) fn settle() -> bool {
    let _unscheduled = Unscheduled::new();
    stop_as(&Section::enter(), GState::Runnable, Run::settle) == Handled::BySimulation
}

// For the simulated network, which only a simulated goroutine calls.

fn with_run<T: Default>(f: impl FnOnce(&mut Run) -> T) -> T {
    current().map_or_else(T::default, |simulation| as_thread(|| f(&mut simulation.run.lock())))
}

pub(crate) fn who() -> Who {
    Who(local::with_own(|local| local.who.get()))
}

pub(crate) fn place() -> Place {
    local::with_own(|local| local.place.get())
}

/// While this lives, the goroutines that the caller starts are at another place than its own.
pub(crate) struct SpawningAt(Place);

impl SpawningAt {
    pub(crate) fn new(place: Place) -> SpawningAt {
        SpawningAt(local::with_own(|local| local.place.replace(place)))
    }
}

impl Drop for SpawningAt {
    fn drop(&mut self) {
        local::with_own(|local| local.place.set(self.0));
    }
}

/// Lets the goroutines at `place` panic, or never end, without failing the run.
pub(crate) fn crash(place: Place) {
    with_run(|run| run.crash(place, Time::now()));
}

/// How many steps the run has taken. It changes at every scheduling point.
pub(crate) fn steps() -> u64 {
    with_run(|run| run.steps())
}

/// Ends the waits of these goroutines as their deadlines would, and sets the courier's alarm. It is no scheduling point.
pub(crate) fn rouse(goroutines: impl Iterator<Item = Who>, alarm: Time) {
    with_run(|run| {
        run.set_alarm(alarm);
        for Who(who) in goroutines {
            run.rouse(who as usize);
            local::with_own(|local| local.owes_point.set(true));
        }
    });
}

/// The scheduling point that is owed after [`rouse`], as after any wake-up.
pub(crate) fn pay_scheduling_point() {
    if local::with_own(|local| local.owes_point.take()) {
        scheduling_point_in_hook();
    }
}

/// A scheduling point that leaves `errno` alone.
pub(crate) fn scheduling_point_in_hook() {
    if local::scheduling().is_some() {
        // Inside `keeping_errno` the entry is no scheduling point of its own.
        keeping_errno(|| {
            let _ = give_way(&Section::enter());
        });
    }
}

/// Stops the courier until it is needed.
pub(crate) fn await_alarm() {
    let _unscheduled = Unscheduled::new();
    let _ = stop_as(&Section::enter(), GState::Runnable, Run::rest_courier);
}

// For the scheduler.

/// A scheduler's simulation, if it has one.
#[derive(Default)]
pub(in crate::sched) struct Attachment(OnceLock<&'static Simulation>);

#[inline]
fn simulation_of(scheduler: &Scheduler) -> Option<&'static Simulation> {
    scheduler.simulation.0.get().copied()
}

#[inline]
pub(in crate::sched) fn is_simulated(scheduler: &Scheduler) -> bool {
    simulation_of(scheduler).is_some()
}

/// The virtual time.
pub(in crate::sched) fn now(scheduler: &Scheduler) -> Option<Time> {
    Some(simulation_of(scheduler)?.clock.get())
}

/// Whether the P has work, though its queues are empty.
pub(in crate::sched) fn has_work(scheduler: &Scheduler) -> Option<bool> {
    Some(simulation_of(scheduler)?.run.lock().awaits_choice())
}

/// The world must be stopped.
pub(in crate::sched) fn for_each_unstarted(scheduler: &Scheduler, mut visit: impl FnMut(&Task)) {
    let Some(simulation) = simulation_of(scheduler) else { return };
    let run = simulation.run.lock();
    for task in run.unstarted() {
        visit(&task);
    }
}

/// Follows a goroutine's every entry to the runtime.
#[inline]
pub(in crate::sched) fn on_entry() {
    #[inline(never)]
    fn offer_choice() {
        let _ = give_way(&Section::already_entered());
    }
    if local::scheduling().is_some() {
        offer_choice();
    }
}

/// If the calling slot is a simulation's, runs its one goroutine and its destructors, and never returns.
pub(in crate::sched) fn run_slot(section: &Section) {
    let g = G::current();
    let local = Local::of(g);
    let (Some(simulation), Some(task), Some(scheduler)) = (local.simulation.get(), g.task(), g.scheduler()) else {
        return;
    };
    // Left to itself, fastrand would start from the thread's id.
    let is_thread = simulation.run.lock().is_thread(local.who.get() as usize);
    let seed = if is_thread { generator::seed_before_start } else { fastrand::seed };
    local::draw_entropy(|random| seed(random.u64(..)));
    // SAFETY: the clock is never freed, and the task was spawned once, for this slot.
    unsafe {
        clock::follow(Some(Stable::new(NonNull::from(&simulation.clock))));
        (task.get().body)(task.as_ptr(), section);
    }
    simulation.run.lock().returned(local.who.get() as usize, simulation.clock.get());
    // SAFETY: the slot is rebuilt before it runs again.
    section.outside(|| unsafe { scheduler.stacks.template().run_destructors() });
    if g.is_pinned()
        && let Some(worker) = section.worker()
    {
        pin::end_while_pinned(&worker);
    }
    let _ = stop_as(section, GState::Free, |run, who| run.exit(who, Some(g)));
    unreachable!("a spent slot was resumed")
}

pub(in crate::sched) fn give_way(section: &Section) -> Handled {
    let Some(simulation) = callers_simulation(section).filter(|_| section.worker().is_some()) else {
        return Handled::No;
    };
    if simulation.run.lock().carry_on(who().0 as usize, simulation.clock.get()) {
        simulation.beat();
        return Handled::BySimulation;
    }
    stop_as(section, GState::Runnable, |_, _| {})
}

pub(in crate::sched) fn yield_now(section: &Section) -> Handled {
    stop_as(section, GState::Runnable, |run, who| {
        run.send_back(who);
        run.queue(who);
    })
}

/// For a simulated goroutine that has published the waiter that `claim` belongs to.
pub(in crate::sched) fn park(section: &Section, claim: &Claim, deadline: Time) {
    local::with_own(|local| local.owes_point.set(false));
    // SAFETY: the reference lasts until the goroutine is chosen again.
    let _ = stop_as(section, GState::Waiting, |run, who| unsafe { run.park(who, claim.into(), deadline) });
}

pub(in crate::sched) fn wake(section: &Section, g: Stable<G>) -> Handled {
    let Some(simulation) = g.scheduler().and_then(|scheduler| simulation_of(&scheduler)) else { return Handled::No };
    let mut run = simulation.run.lock();
    if !section.is_goroutine() || !simulation.is_callers() {
        run.woken_from_outside(g);
        return Handled::BySimulation;
    }
    let who = Local::of(g).who.get() as usize;
    if run.has(who, g) {
        g.set_state(GState::Runnable);
        run.wake(who);
        section.give_way_on_leaving();
    }
    Handled::BySimulation
}

pub(in crate::sched) fn spawn(section: &Section, scheduler: &Scheduler, task: Unstarted) -> Handled {
    let Some(simulation) = callers_simulation(section) else { return Handled::No };
    if !simulation_of(scheduler).is_some_and(Simulation::is_callers) {
        simulation.run.lock().fail(Failure::Escaped(Escape::OtherRuntime));
        return Handled::No;
    }
    scheduler.lifetime.admit(&task);
    simulation.run.lock().spawn(task, place());
    if place() != Place::COURIER {
        section.give_way_on_leaving();
    }
    Handled::BySimulation
}

/// Starts an adopted thread, whose task is in the slot `g`.
pub(in crate::sched) fn spawn_thread(section: &Section, g: Stable<G>, task: &Task) -> Handled {
    let Some(simulation) = callers_simulation(section) else { return Handled::No };
    let mut run = simulation.run.lock();
    let who = run.spawn_thread(g, task, place());
    introduce(simulation, &mut run, who, g);
    section.give_way_on_leaving();
    Handled::BySimulation
}

/// Comes just before an adopted thread leaves its slot for good.
pub(in crate::sched) fn end_thread(section: &Section) {
    if let Some(simulation) = callers_simulation(section) {
        let mut run = simulation.run.lock();
        run.exit(who().0 as usize, None);
        run.stop();
    }
}

/// A number in `0..bound` that the seed decides.
pub(in crate::sched) fn random(section: &Section, bound: u32) -> Option<u32> {
    Some(callers_simulation(section)?.run.lock().random().u32(..bound))
}

/// For a simulation's P: what it runs next, if anything. This is on the M's own stack.
pub(in crate::sched) fn choose(worker: &Worker) -> Option<Option<Runnable>> {
    simulation_of(worker.scheduler()).map(|simulation| choose_in(simulation, worker))
}

#[inline]
fn callers_simulation(section: &Section) -> Option<&'static Simulation> {
    current().filter(|_| section.is_goroutine())
}

/// A scheduling point. `note` tells the run when the caller may be chosen again.
fn stop_as(section: &Section, state: GState, note: impl FnOnce(&mut Run, usize)) -> Handled {
    let Some((simulation, worker)) = callers_simulation(section).zip(section.worker()) else { return Handled::No };
    let g = G::current();
    // A waiter has set the state itself, and a waker may since have changed it.
    if state != GState::Waiting {
        g.set_state(state);
    }
    let mut run = simulation.run.lock();
    note(&mut run, Local::of(g).who.get() as usize);
    run.stop();
    drop(run);
    switch::to_scheduler_loop(worker);
    Handled::BySimulation
}

fn choose_in(simulation: &'static Simulation, worker: &Worker) -> Option<Runnable> {
    let scheduler = worker.scheduler();
    let mut run = simulation.run.lock();
    if let Some(g) = run.take_spent() {
        // SAFETY: it has run its destructors, and left its CPU before we could have the P.
        unsafe { scheduler.stacks.renew(scheduler, &worker.local().slots, g) };
    }
    // What comes through the real queues has not passed a scheduling point.
    while let Some(runnable) = take_queued(scheduler) {
        match runnable {
            Runnable::Start(task) => run.admit(task),
            // It lost its P, as when the world was stopped, and only carries on.
            Runnable::Resume(g) if run.running() == Some(g) => return Some(runnable),
            // The pool is retiring a free slot, which is as good as new and has no destructors to run.
            Runnable::Resume(g) => {
                g.set_state(GState::Running);
                g.set_state(GState::Free);
                scheduler.stacks.release_later(g);
            }
        }
    }
    loop {
        simulation.beat();
        match run.choose(&simulation.clock) {
            Choice::Run(_, resume @ Runnable::Resume(_)) => return Some(resume),
            Choice::Run(who, Runnable::Start(task)) => {
                if let Ok(g) = scheduler.stacks.take(scheduler, &worker.local().slots, task.stack) {
                    g.set_task(Some(task.pointer()));
                    run.bind(who, g);
                    introduce(simulation, &mut run, who, g);
                    return Some(Runnable::Resume(g));
                }
                run.fail(Failure::NoSlot);
                run.stop();
            }
            Choice::Idle => return None,
            Choice::End => {
                drop(run);
                simulation.ended.wake();
                return None;
            }
        }
    }
}

/// Tells a slot that has yet to run which goroutine it is.
fn introduce(simulation: &'static Simulation, run: &mut Run, who: usize, g: Stable<G>) {
    let local = Local::of(g);
    local.simulation.set(Some(simulation));
    local.who.set(who as u32);
    local.place.set(run.place_of(who));
    local.entropy.set(run.random().u64(..));
}

fn take_queued(scheduler: &Scheduler) -> Option<Runnable> {
    scheduler.priorities.in_use().find_map(|priority| {
        let global = &scheduler.global[priority];
        let started = global.pop_woken().map(|g| g.runnable()).or_else(|| global.expired.pop().map(Runnable::Resume));
        started.or_else(|| global.injected.pop().map(Runnable::Start))
    })
}
