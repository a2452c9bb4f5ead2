//! A runtime whose choices are a seed's, and whose clock is virtual.
//!
//! It is an ordinary runtime with one P. Goroutines block, wake and switch as they always do, but the monitor leaves
//! them alone, and a [`Run`] holds the runnable ones and the timers in place of the P. The P never does its chores, so
//! they are always due, and every switch goes through the scheduler loop, where the run chooses.
//!
//! | Module | Job |
//! |---|---|
//! | `calls` | What the scheduler calls in place of its own code |
//! | `local` | What a simulated goroutine knows of itself |
//! | `run` | One run's goroutines, timers and verdict |
//! | `strategy`, `agenda` | Which goroutine is next, and the heap behind that |

mod agenda;
mod calls;
mod local;
mod run;
mod strategy;

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

pub(crate) use calls::settle;
pub(super) use calls::{on_entry, run_slot};
pub(crate) use local::{Unscheduled, current, draw_entropy};
use run::Run;
pub(crate) use run::{EPOCH, Escape, Failure, Outcome};

use super::protocol::claim::Latch;
use super::{GState, Runtime, Section, Task};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::spin::SpinLock;
use crate::sys::thread::Tid;

/// It is never freed, since channels may name it. Its runtime is reused, unless a goroutine there will not stop.
pub(crate) struct Simulation {
    run: SpinLock<Run>,
    clock: AtomicTime,
    /// Moves whenever a goroutine is chosen, or is knowingly waiting in real time.
    pulse: AtomicU64,
    /// How many runs it has begun.
    runs: AtomicU64,
    ended: Latch,
    /// The text of the first panic that nobody has joined.
    unjoined_panic: Mutex<Option<String>>,
}

impl Runtime {
    /// Makes a new runtime with one P a simulated one, for good.
    pub(crate) fn simulate(&self) -> &'static Simulation {
        self.simulation.get_or_init(|| {
            local::forget_after_fork();
            let (run, clock) = (SpinLock::new(Run::default()), AtomicTime::new(EPOCH));
            Box::leak(Box::new(Simulation {
                run,
                clock,
                pulse: AtomicU64::new(0),
                runs: AtomicU64::new(0),
                ended: Latch::new(),
                unjoined_panic: Mutex::new(None),
            }))
        })
    }

    #[inline]
    pub(crate) fn simulation(&self) -> Option<&'static Simulation> {
        self.simulation.get().copied()
    }
}

impl Simulation {
    /// Opens a run, whose main goroutine will be the next that is spawned from outside.
    pub(crate) fn begin(&self, seed: u64, max_steps: u64) {
        let _section = Section::enter();
        self.ended.reset();
        self.clock.set(EPOCH);
        let mut run = self.run.lock();
        *run = Run::new(seed, max_steps);
        self.runs.fetch_add(1, Relaxed);
    }

    /// Holds the caller's thread until the run has ended, and says whether that came before `deadline`.
    pub(crate) fn wait(&self, deadline: Time) -> bool {
        self.ended.wait(deadline)
    }

    pub(super) fn now(&self) -> Time {
        self.clock.get()
    }

    /// The world must be stopped.
    pub(super) fn for_each_unstarted(&self, mut visit: impl FnMut(&Task)) {
        self.run.lock().unstarted().for_each(|task| visit(&task));
    }

    fn is_callers(&self) -> bool {
        current().is_some_and(|own| std::ptr::eq(own, self))
    }

    pub(crate) fn pulse(&self) -> u64 {
        self.pulse.load(Relaxed)
    }

    pub(crate) fn beat(&self) {
        self.pulse.fetch_add(1, Relaxed);
    }

    /// The thread of the goroutine that is running.
    pub(crate) fn running_thread(&self) -> Option<Tid> {
        let _section = Section::enter();
        Some(self.run.lock().running()?.m.get()?.tid())
    }

    /// Ends the run at its next scheduling point.
    pub(crate) fn fail(&self, failure: Failure) {
        let _section = Section::enter();
        self.run.lock().fail(failure);
    }

    /// How the run has gone so far.
    pub(crate) fn outcome(&self) -> Outcome {
        let _section = Section::enter();
        self.run.lock().outcome(self.clock.get())
    }

    /// Gives up the goroutines of a run that has failed. Their stacks stay for ever, since lists and other goroutines
    /// may point into them, but they take no more wake-ups and nothing counts or shows them.
    pub(crate) fn abandon(&self, runtime: &Runtime) {
        let _section = Section::enter();
        self.run.lock().abandon(|g| {
            if let Some(g) = g {
                g.set_task(None);
                g.set_state(GState::Running);
                g.set_state(GState::Free);
            }
            runtime.count_thread_ended();
        });
    }

    pub(crate) fn take_unjoined_panic(&self) -> Option<String> {
        self.unjoined_panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// The run in which something was made, if any.
#[derive(Clone, Copy)]
pub(crate) struct Origin(Option<(&'static Simulation, u64)>);

impl Origin {
    #[inline]
    pub(crate) fn here() -> Origin {
        Origin(current().map(|simulation| (simulation, simulation.runs.load(Relaxed))))
    }

    /// Fails that run, if it is still going and the caller is no part of it.
    #[inline]
    pub(crate) fn check_use(self, _: &Section) {
        if let Some((simulation, number)) = self.0.filter(|(simulation, _)| !simulation.is_callers()) {
            let mut run = simulation.run.lock();
            if run.is_going() && simulation.runs.load(Relaxed) == number {
                run.fail(Failure::UsedFromOutside);
            }
        }
    }
}

/// If the caller is a simulated goroutine, tells its run of a panic that would otherwise let the test pass.
#[cold]
pub(crate) fn note_unjoined_panic(payload: &(dyn Any + Send)) {
    if let Some(simulation) = current() {
        let mut first = simulation.unjoined_panic.lock().unwrap_or_else(PoisonError::into_inner);
        first.get_or_insert_with(|| crate::contain::panic_text(payload).to_owned());
    }
}
