//! One simulated runtime, and its virtual clock.

#![forbid(unsafe_code)]

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use super::local::{self, current};
use super::run::{EPOCH, Failure, Outcome, Run, Step};
use crate::sched::protocol::claim::Latch;
use crate::sched::{GState, Runtime, Section, as_thread};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::heap;
use crate::sys::spin::SpinLock;
use crate::sys::thread::Tid;

/// It is never freed, since channels may name it. Its runtime is reused, unless a goroutine there will not stop.
pub(crate) struct Simulation {
    pub(super) run: SpinLock<Run>,
    pub(super) clock: AtomicTime,
    /// Moves whenever a goroutine is chosen, or is knowingly waiting in real time.
    pulse: AtomicU64,
    /// How many runs it has begun.
    runs: AtomicU64,
    pub(super) ended: Latch,
    /// The text of the first panic that nobody has joined.
    unjoined_panic: Mutex<Option<String>>,
    /// The run's sockets and hosts, which belong to a higher layer.
    pub(crate) kernel: SpinLock<Option<Box<dyn Any + Send>>>,
    /// That kernel's id, to be read without the lock. The spawn of the main goroutine publishes it.
    pub(crate) kernel_id: AtomicU32,
}

impl Simulation {
    pub(super) fn new() -> &'static Simulation {
        local::forget_after_fork();
        Box::leak(Box::new(Simulation {
            run: SpinLock::new(Run::default()),
            clock: AtomicTime::new(EPOCH),
            pulse: AtomicU64::new(0),
            runs: AtomicU64::new(0),
            ended: Latch::new(),
            unjoined_panic: Mutex::new(None),
            kernel: SpinLock::new(None),
            kernel_id: AtomicU32::new(0),
        }))
    }

    /// Opens a run, whose main goroutine will be the next that is spawned from outside.
    pub(crate) fn begin(&self, seed: u64, max_steps: u64) {
        let _section = Section::enter();
        self.ended.reset();
        self.clock.set(EPOCH);
        let mut run = self.run.lock();
        *run = Run::new(seed, max_steps);
        self.runs.fetch_add(1, Relaxed);
    }

    /// Has the run that has just been opened record its steps.
    pub(crate) fn record_steps(&self) {
        let _section = Section::enter();
        self.run.lock().record_steps();
    }

    /// Empty unless they were recorded.
    pub(crate) fn take_steps(&self) -> heap::Vec<Step> {
        let _section = Section::enter();
        self.run.lock().take_steps().unwrap_or_else(heap::vec)
    }

    /// Holds the caller's thread until the run has ended. False if `deadline` came first.
    pub(crate) fn wait(&self, deadline: Time) -> bool {
        self.ended.wait(deadline)
    }

    pub(super) fn is_callers(&self) -> bool {
        current().is_some_and(|own| std::ptr::eq(own, self))
    }

    pub(super) fn run_number(&self) -> u64 {
        self.runs.load(Relaxed)
    }

    pub(crate) fn pulse(&self) -> u64 {
        self.pulse.load(Relaxed)
    }

    pub(crate) fn beat(&self) {
        // Only whoever has the P calls this.
        self.pulse.store(self.pulse().wrapping_add(1), Relaxed);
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

    /// Gives up the goroutines that a run has left. Their stacks stay for ever, since lists and other goroutines
    /// may point into them, but they take no more wake-ups and nothing counts or shows them.
    pub(crate) fn abandon(&self, runtime: &Runtime) {
        let _section = Section::enter();
        self.run.lock().abandon(|g| {
            if let Some(g) = g {
                g.set_task(None);
                g.set_state(GState::Running);
                g.set_state(GState::Free);
            }
            if let Some(schedulers) = runtime.schedulers() {
                schedulers.primary().lifetime.give_up_goroutine();
            }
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

/// If the caller is a simulated goroutine, tells its run that goroutine `id` has panicked, which would otherwise let the
/// test pass.
#[cold]
pub(crate) fn note_unjoined_panic(id: u64, payload: &(dyn Any + Send)) {
    if let Some(simulation) = current().filter(|simulation| !as_thread(|| simulation.run.lock().is_casualty(id))) {
        let mut first = simulation.unjoined_panic.lock().unwrap_or_else(PoisonError::into_inner);
        first.get_or_insert_with(|| crate::contain::panic_text(payload).to_owned());
    }
}
