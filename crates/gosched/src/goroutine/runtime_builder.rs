//! A runtime's settings, as a program gives them.

#![forbid(unsafe_code)]

use std::io;
use std::time::Duration;

use super::settings::{PROCS, STACK_SIZE, procs_from_environment, refusal, valid_procs, valid_stack_size};
use super::{Runtime, backend, default_runtime};
use crate::sched::{self, Config, OnDeadlock, OnPanic};

/// Unoptimised code has far larger frames, so a debug build gives a goroutine as much as std gives a thread.
const DEFAULT_STACK_BYTES: usize = if cfg!(any(debug_assertions, debug_build)) { 2 << 20 } else { 1 << 20 };
const DEFAULT_SLICE: Duration = Duration::from_millis(10);
const DEFAULT_MAX_THREADS: usize = 10_000;
const SHORTEST_SLICE: Duration = Duration::from_micros(10);

/// A longer slice is as good as endless, and arithmetic on this one cannot overflow.
const LONGEST_SLICE: Duration = Duration::from_secs(1 << 30);

/// Which of the process's runtimes one is to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Default,
    Additional,
}

/// Settings for a [`Runtime`]. What is not set here comes from the environment, and then from the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RuntimeBuilder {
    procs: Option<usize>,
    time_slice: Option<Duration>,
    stack_size: Option<usize>,
    max_threads: Option<usize>,
    on_deadlock: OnDeadlock,
    on_panic: OnPanic,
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

    /// What happens when a panic ends one of its goroutines. By default the rest of the program goes on.
    #[doc(alias = "unhandled_panic")]
    pub fn on_panic(self, policy: OnPanic) -> Self {
        Self { on_panic: policy, ..self }
    }

    /// Starts a new runtime. Fails, naming the cause, if a setting is out of bounds or no thread can be made.
    pub fn build(self) -> io::Result<Runtime> {
        self.start(Role::Additional)
    }

    /// Starts the default runtime with these settings. That is the one that [`run`](crate::run) uses, and
    /// [`go`](crate::go) on a plain thread. Call this before any of them, or give the settings to
    /// [`#[gosched::main]`](crate::main).
    ///
    /// ```standalone_crate
    /// gosched::Runtime::builder().procs(3).build_default()?;
    /// assert_eq!(gosched::go(gosched::procs).join().unwrap(), 3);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    /// As for [`build`](Self::build). Also [`AlreadyExists`](io::ErrorKind::AlreadyExists) if the default runtime has
    /// started with other settings. The message names the call that started it.
    #[track_caller]
    #[doc(alias = "build_global")]
    pub fn build_default(self) -> io::Result<Runtime> {
        default_runtime::configure(&self).cloned()
    }

    pub(super) fn start(&self, role: Role) -> io::Result<Runtime> {
        let config = self.config(role)?;
        let started = sched::Runtime::start(config, backend::template()?);
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("cannot start a thread: {error}"));
        let handle = started.map_err(explain)?;
        handle.check_room(sched::StackClass::DEFAULT)?;
        crate::debug::start()?;
        if handle.config().on_panic == OnPanic::Abort {
            super::panics::delay_exit_while_unwinding();
        }
        Ok(Runtime::from_handle(handle))
    }

    fn config(&self, role: Role) -> io::Result<Config> {
        let procs = match self.procs {
            Some(procs) => Some(valid_procs(procs).ok_or_else(|| refusal("`procs`", procs, PROCS.allowed))?),
            None => procs_from_environment()?,
        };
        let stack_bytes = match self.stack_size {
            Some(bytes) => valid_stack_size(bytes).ok_or_else(|| refusal("`stack_size`", bytes, STACK_SIZE.allowed))?,
            None => STACK_SIZE.read("GOSCHED_STACK_SIZE")?.unwrap_or(DEFAULT_STACK_BYTES),
        };
        let time_slice = self.time_slice.unwrap_or(DEFAULT_SLICE).min(LONGEST_SLICE);
        if time_slice < SHORTEST_SLICE {
            return Err(refusal("`time_slice`", time_slice, "at least 10µs"));
        }
        let max_threads = self.max_threads.unwrap_or(DEFAULT_MAX_THREADS);
        if max_threads == 0 {
            return Err(refusal("`max_threads`", 0, "at least 1"));
        }
        Ok(Config {
            procs,
            time_slice,
            stack_bytes,
            max_threads,
            is_default: role == Role::Default,
            on_deadlock: self.on_deadlock,
            on_panic: self.on_panic,
        })
    }
}
