//! Runtimes: the default one, and those that a program builds.

use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, io};

use super::settings::{PROCS, STACK_SIZE, refusal, valid_procs, valid_stack_size};
use super::{Builder, JoinHandle, backend};
use crate::sched::{self, Config, G, OnDeadlock, RuntimeHandle, StandIn};

/// Unoptimised code has far larger frames, so a debug build gives a goroutine as much as std gives a thread.
const DEFAULT_STACK_BYTES: usize = if cfg!(any(debug_assertions, debug_build)) { 2 << 20 } else { 1 << 20 };
pub(super) const MAIN_STACK_BYTES: usize = 8 << 20;
const SHORTEST_SLICE: Duration = Duration::from_micros(10);

/// A longer slice is as good as endless, and arithmetic on this one cannot overflow.
const LONGEST_SLICE: Duration = Duration::from_secs(1 << 30);

static DEFAULT: OnceLock<Runtime> = OnceLock::new();

/// A scheduler with its own Ps, threads and stacks. Most programs need only the default one, which [`go`] and
/// [`run`] start when first used; several may live in one process.
///
/// Dropping it never waits. Its goroutines run on, and its threads and memory go when the last one ends.
///
/// ```
/// let runtime = gosched::Runtime::builder().procs(2).stack_size(64 << 10).build()?;
/// assert_eq!(runtime.run(gosched::procs), 2);
/// # std::io::Result::Ok(())
/// ```
///
/// [`go`]: crate::go
pub struct Runtime(RuntimeHandle);

impl Runtime {
    /// A runtime with the environment's settings.
    pub fn new() -> io::Result<Runtime> {
        Runtime::builder().build()
    }

    /// Settings for a new runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// As [`run`], on this runtime.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.run_for(&StandIn::new(), f)
    }

    /// Runs the whole of a program. A signal that it has left blocked and pending must not get to end the process.
    #[track_caller]
    pub(super) fn run_program<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.run_for(&ManuallyDrop::new(StandIn::new()), f)
    }

    #[track_caller]
    fn run_for<T: Send>(&self, stand_in: &StandIn, f: impl FnOnce() -> T + Send) -> T {
        let builder = Builder::new().name("main").stack_size(MAIN_STACK_BYTES.max(self.0.config().stack_bytes));
        #[cfg(goroutines)]
        let _runner = crate::debug::deadlock::Runner::new(&self.0);
        // SAFETY: we wait for it below, and that wait cannot unwind.
        let main = unsafe { builder.spawn(&self.0, None, || stand_in.stand_for(f)) };
        super::spawn::expect_spawned(main).join_without_unwinding().unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// As [`go`](crate::go), on this runtime.
    #[track_caller]
    pub fn go<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        super::spawn::expect_spawned(Builder::new().go_on(self, f))
    }

    pub(crate) fn scheduler(&self) -> &sched::Runtime {
        &self.0
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("procs", &self.0.procs()).field("goroutines", &self.0.goroutines()).finish()
    }
}

impl std::panic::UnwindSafe for Runtime {}
impl std::panic::RefUnwindSafe for Runtime {}

/// Settings for a [`Runtime`]. What is not set here comes from the environment, and then from the defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    procs: Option<usize>,
    time_slice: Option<Duration>,
    stack_size: Option<usize>,
    max_threads: Option<usize>,
    on_deadlock: OnDeadlock,
    is_default: bool,
}

impl RuntimeBuilder {
    /// How many goroutines run at once, from 1 to 4,096. By default it follows the CPUs that the process may use.
    #[doc(alias = "GOMAXPROCS")]
    pub fn procs(self, procs: usize) -> Self {
        Self { procs: Some(procs), ..self }
    }

    /// How long a goroutine may run while others wait: 10 ms by default, and at least 10 µs.
    ///
    /// A slice shorter than the kernel's tick (1 to 10 ms) is for stress tests. It needs signals that can make a
    /// system call fail with `EINTR`.
    pub fn time_slice(self, slice: Duration) -> Self {
        Self { time_slice: Some(slice), ..self }
    }

    /// The size of each goroutine's stack, from 16 KiB to 4 GiB. The default is 1 MiB, or 2 MiB in a debug build. Only
    /// what is touched takes memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// The most OS threads that may run goroutines or be blocked in their calls: 10,000 by default.
    ///
    /// At the limit, work queues. If no thread comes free for a second, goroutines that have already started get
    /// threads beyond it, since one of them may hold the lock that the others wait for.
    #[doc(alias = "SetMaxThreads")]
    pub fn max_threads(self, threads: usize) -> Self {
        Self { max_threads: Some(threads), ..self }
    }

    /// What happens to its goroutines when they are found to wait for each other. By default they unwind.
    pub fn on_deadlock(self, policy: OnDeadlock) -> Self {
        Self { on_deadlock: policy, ..self }
    }

    /// Starts the runtime. Fails, naming the cause, if a setting is out of bounds or no thread can be made.
    pub fn build(self) -> io::Result<Runtime> {
        let config = self.config()?;
        let started = sched::Runtime::start(config, backend::template()?);
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("cannot start a thread: {error}"));
        let runtime = started.map_err(explain)?;
        runtime.check_room(sched::StackClass::DEFAULT)?;
        crate::debug::start()?;
        Ok(Runtime(runtime))
    }

    fn config(&self) -> io::Result<Config> {
        let procs = match self.procs {
            Some(procs) => Some(valid_procs(procs).ok_or_else(|| refusal("`procs`", procs, PROCS.allowed))?),
            None => PROCS.read("GOSCHED_PROCS")?.map_or_else(|| PROCS.read("GOMAXPROCS"), |procs| Ok(Some(procs)))?,
        };
        let stack_bytes = match self.stack_size {
            Some(bytes) => valid_stack_size(bytes).ok_or_else(|| refusal("`stack_size`", bytes, STACK_SIZE.allowed))?,
            None => STACK_SIZE.read("GOSCHED_STACK_SIZE")?.unwrap_or(DEFAULT_STACK_BYTES),
        };
        let time_slice = self.time_slice.unwrap_or(Duration::from_millis(10)).min(LONGEST_SLICE);
        if time_slice < SHORTEST_SLICE {
            return Err(refusal("`time_slice`", time_slice, "at least 10µs"));
        }
        match self.max_threads.unwrap_or(10_000) {
            0 => Err(refusal("`max_threads`", 0, "at least 1")),
            max_threads => Ok(Config {
                procs,
                time_slice,
                stack_bytes,
                max_threads,
                is_default: self.is_default,
                on_deadlock: self.on_deadlock,
            }),
        }
    }
}

/// Runs `f` as a main goroutine of the default runtime, on an 8 MiB stack, and returns its value or resumes its
/// panic. Other goroutines go on afterwards, as detached threads do.
///
/// ```
/// let words = ["plain", "blocking", "code"];
/// assert_eq!(gosched::run(|| words.join(" ")), "plain blocking code");
/// ```
///
/// # Panics
/// Also if the default runtime cannot start, as when an environment variable has a bad value.
#[track_caller]
pub fn run<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    expect_started(default_runtime(Runtime::builder())).run(f)
}

/// The default runtime, started with `settings` if this is its first use.
pub(super) fn default_runtime(settings: RuntimeBuilder) -> io::Result<&'static Runtime> {
    static STARTING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    if let Some(runtime) = DEFAULT.get() {
        return Ok(runtime);
    }
    let _starting = STARTING.lock();
    match DEFAULT.get() {
        Some(runtime) => Ok(runtime),
        None => RuntimeBuilder { is_default: true, ..settings }.build().map(|runtime| DEFAULT.get_or_init(|| runtime)),
    }
}

#[track_caller]
pub(crate) fn expect_started<T>(started: io::Result<T>) -> T {
    match started {
        Ok(started) => started,
        Err(error) => panic!("gosched: {error}"),
    }
}

/// The caller's runtime, or the default one on a plain thread. Use it only on the caller's stack.
#[inline]
pub(crate) fn current<'a>() -> io::Result<&'a sched::Runtime> {
    #[cold]
    fn default<'a>() -> io::Result<&'a sched::Runtime> {
        default_runtime(Runtime::builder()).map(Runtime::scheduler)
    }
    // SAFETY: a runtime outlives all the code that its goroutines run.
    G::current().runtime().map_or_else(default, |runtime| Ok(unsafe { runtime.as_ptr().as_ref() }))
}
