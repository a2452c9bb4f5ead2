//! Performing one run, as its caller sees it: finding a runtime, waiting, and watching for a goroutine that is stuck.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::Builder;
use super::report::{self, Failed};
use crate::goroutine::expect_started;
use crate::sched::sim::{self, Failure, Simulation};
use crate::sched::{self, Priority};
use crate::sys::clock::Time;
use crate::sys::thread::Tid;
use crate::{Backend, Runtime};

const MAIN_STACK_BYTES: usize = 8 << 20;

/// How often the caller checks that the run is moving.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Runtimes between runs. Starting one costs as much as many runs do.
static VACANT: Mutex<Vec<Stage>> = Mutex::new(Vec::new());

/// A simulated runtime.
pub(super) struct Stage(Runtime);

impl Stage {
    #[track_caller]
    fn take() -> Stage {
        assert!(sim::current().is_none(), "gosched: a simulation cannot start another");
        assert!(
            crate::backend() == Backend::Goroutines,
            "gosched: a simulation needs the goroutine back end, but in this process each goroutine is an OS thread, \
             which the kernel schedules. Unset GOSCHED_BACKEND, or see the reason that was printed at start-up",
        );
        crate::hooks::sim::parking_lot::find_parking_lot();
        let vacant = VACANT.lock().unwrap_or_else(PoisonError::into_inner).pop();
        match vacant {
            Some(stage) => stage,
            None => Stage(expect_started(Runtime::builder().procs(1).build())),
        }
    }

    #[track_caller]
    pub(super) fn perform<T: Send + 'static>(
        limits: Builder,
        seed: u64,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failed> {
        let stage = Stage::take();
        let runtime = stage.0.scheduler();
        let simulation = sim::attach(runtime).expect("a stage has goroutines");
        simulation.begin(seed, limits.max_steps);
        let stack_bytes = MAIN_STACK_BYTES.max(runtime.config().stack_bytes);
        let main = crate::Builder::new().name("main").priority(Priority::Normal).stack_size(stack_bytes);
        let main = expect_started(main.go_on(&stage.0, f));
        let ended = crate::blocking(|| watch(simulation, limits.patience));

        let (outcome, unjoined) = (simulation.outcome(), simulation.take_unjoined_panic());
        let explained = |failure| Err(Failed::Other(report::explain(failure, &outcome, runtime)));
        // In the order in which one is likely to have caused the next.
        let result = match (outcome.failure, main.is_finished().then(|| main.join()), unjoined) {
            (Some(refusal @ Failure::Escaped(_)), ..) => explained(refusal),
            (_, Some(Err(payload)), _) => Err(Failed::Panicked(payload)),
            (.., Some(text)) => Err(Failed::Other(format!("a goroutine panicked, and nobody joined it: {text}"))),
            (Some(failure), ..) => explained(failure),
            (None, returned, None) => {
                returned.expect("a run ends well only after its closure").map_err(Failed::Panicked)
            }
        };
        if outcome.failure == Some(Failure::WokenFromOutside) {
            crate::hooks::sim::doubt_static_locks();
        }
        if outcome.failure.is_some() {
            abandon(simulation, runtime);
        }
        if ended {
            VACANT.lock().unwrap_or_else(PoisonError::into_inner).push(stage);
        }
        result
    }
}

fn abandon(simulation: &Simulation, runtime: &sched::Runtime) {
    // Stopping a runaway by force could leave it holding the allocator's lock or standard output's for ever. So it goes on
    // until its next scheduling point, on CPU time that nobody else wants.
    if let Some(Tid(runaway)) = simulation.running_thread() {
        let lower_priority = || rustix::process::setpriority_process(rustix::process::Pid::from_raw(runaway), 19);
        sched::as_thread(|| crate::sys::seccomp::unless_filtered(lower_priority));
    }
    simulation.abandon(runtime);
}

/// Waits for the run to end. Fails it, and returns false, if one goroutine keeps it from moving.
fn watch(simulation: &Simulation, patience: Duration) -> bool {
    let (mut seen, mut cpu_at_first, mut asleep) = (None, Duration::ZERO, Duration::ZERO);
    while !simulation.wait(Time::after(WATCH_INTERVAL)) {
        let Some(thread) = simulation.running_thread() else { continue };
        let now = Some((simulation.pulse(), thread));
        if std::mem::replace(&mut seen, now) != now {
            (cpu_at_first, asleep) = (thread.cpu_time(), Duration::ZERO);
            continue;
        }
        // Counted in looks, so that a stop in a debugger counts as one.
        if thread.is_asleep() != Some(false) {
            asleep += WATCH_INTERVAL;
        }
        let spinning = thread.cpu_time().saturating_sub(cpu_at_first) > patience;
        if spinning || asleep > patience {
            simulation.fail(if spinning { Failure::Spinning(patience) } else { Failure::Blocked(patience) });
            return false;
        }
    }
    true
}
