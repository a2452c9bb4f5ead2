//! Carrying out one run, as its caller sees it: finding a runtime, waiting, and watching for a goroutine that is stuck.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::history::{self, History};
use super::{Builder, Cause, Failed, report};
use crate::adoption::std_threads;
use crate::fd::sim::kernel;
use crate::fd::sim::net::Overrides;
use crate::goroutine::expect_started;
pub(super) use crate::sched::sim::settle;
use crate::sched::sim::{self, Failure, Simulation};
use crate::sched::{self, Priority};
use crate::sys::clock::Time;
use crate::sys::thread::Tid;
use crate::{Backend, Runtime, hooks};

/// How often the caller checks that the run is moving.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Simulated runtimes between runs. Starting one costs as much as many runs do.
static UNUSED: Mutex<Vec<Runtime>> = Mutex::new(Vec::new());

/// What the watchdog saw of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watched {
    Ended,
    /// One goroutine kept it from moving, and still has the runtime's thread.
    Stuck,
}

#[track_caller]
fn take_runtime() -> Runtime {
    assert!(!sim::is_active(), "gosched: a simulation cannot start another");
    assert!(
        crate::backend() == Backend::Goroutines,
        "gosched: a simulation needs the goroutine back end, but in this process each goroutine is an OS thread, \
         which the kernel schedules. Unset GOSCHED_BACKEND, or see the reason that was printed at start-up",
    );
    hooks::sim::find_parking_lot();
    std_threads::learn();
    sim::study_fastrand();
    let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = unused.pop() {
        return runtime;
    }
    drop(unused);
    expect_started(Runtime::builder().procs(1).build())
}

#[track_caller]
pub(super) fn run_once<T: Send + 'static>(
    builder: Builder,
    seed: u64,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failed> {
    run(builder, seed, f, None)
}

/// Fails if either run does, or if they differ.
#[track_caller]
pub(super) fn run_twice(builder: Builder, seed: u64, f: impl FnOnce() + Clone + Send + 'static) -> Result<(), Failed> {
    let [mut first, mut second] = [History::default(), History::default()];
    run(builder, seed, f.clone(), Some(&mut first))?;
    let result = run(builder, seed, f, Some(&mut second));
    let text = match (history::explain_difference([&first, &second]), result) {
        (None, Ok(())) => return Ok(()),
        (Some(difference), Ok(())) => difference,
        (Some(difference), Err(failed)) => format!("{difference}\n\nOnly the second run failed: {failed}"),
        (None, Err(failed)) => format!("it is not deterministic. Of two runs, only the second failed: {failed}"),
    };
    Err(Failed { cause: Cause::Other(text), events: None })
}

#[track_caller]
fn run<T: Send + 'static>(
    builder: Builder,
    seed: u64,
    f: impl FnOnce() -> T + Send + 'static,
    history: Option<&mut History>,
) -> Result<T, Failed> {
    let Builder { max_steps, watchdog, latency, loss, duplication, short_reads, .. } = builder;
    let owned = take_runtime();
    let runtime = owned.scheduler();
    let simulation = sim::attach(runtime).expect("the back end has goroutines");
    simulation.begin(seed, max_steps);
    kernel::install(simulation, seed, Overrides { latency, loss, duplication, short_reads }, history.is_some());
    if history.is_some() {
        simulation.record_steps();
    }
    let main = owned.main_builder().priority(Priority::Normal);
    let main = expect_started(main.go_on_unchecked(&owned, f));
    let watched = crate::blocking(|| watch(simulation, watchdog));

    let outcome = simulation.outcome();
    let unjoined_panic = simulation.take_unjoined_panic();
    let returned = if main.is_finished() { Some(main.join()) } else { None };
    let mut kernel = kernel::remove(simulation).expect("the run was given a kernel");
    let mut explained = |failure| Err(Cause::Other(report::explain(failure, &outcome, runtime, &mut kernel)));
    // In the order in which one is likely to have caused the next.
    let result = match (outcome.failure, returned, unjoined_panic) {
        (Some(refusal @ Failure::Escaped(_)), ..) => explained(refusal),
        (_, Some(Err(payload)), _) => Err(Cause::Panicked(payload)),
        (.., Some(text)) => Err(Cause::Other(format!("a goroutine panicked, and nobody joined it: {text}"))),
        (Some(failure), ..) => explained(failure),
        (None, returned, None) => returned.expect("a run ends well only after its closure").map_err(Cause::Panicked),
    };
    if outcome.failure == Some(Failure::WokenFromOutside) {
        hooks::sim::forget_static_locks();
    }
    let result = result.map_err(|cause| Failed { cause, events: kernel.net.recent_events() });
    if let Some(history) = history {
        *history = History { steps: simulation.take_steps().to_vec(), events: kernel.net.events().collect() };
    }
    if outcome.failure.is_some() || outcome.has_leftovers {
        abandon(simulation, runtime);
        kernel.abandon();
    } else {
        drop(kernel);
    }
    if watched == Watched::Ended {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        unused.push(owned);
    }
    result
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

/// Waits for the run to end. It fails the run if one goroutine keeps it from moving for longer than `limit`.
fn watch(simulation: &Simulation, limit: Duration) -> Watched {
    let mut last_seen = None;
    let mut cpu_at_first = Duration::ZERO;
    let mut asleep = Duration::ZERO;
    while !simulation.wait(Time::after(WATCH_INTERVAL)) {
        let Some(thread) = simulation.running_thread() else { continue };
        let seen = Some((simulation.pulse(), thread));
        if seen != last_seen {
            last_seen = seen;
            cpu_at_first = thread.cpu_time();
            asleep = Duration::ZERO;
            continue;
        }
        // Counted in looks, so that a stop in a debugger counts as one.
        if thread.is_asleep() != Some(false) {
            asleep += WATCH_INTERVAL;
        }
        if thread.cpu_time().saturating_sub(cpu_at_first) > limit {
            simulation.fail(Failure::Spinning(limit));
            return Watched::Stuck;
        }
        if asleep > limit {
            simulation.fail(Failure::Blocked(limit));
            return Watched::Stuck;
        }
    }
    Watched::Ended
}
