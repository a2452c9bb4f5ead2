//! A handle on a runtime, and finding the caller's.

use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::time::Duration;
use std::{fmt, io};

use super::{Builder, JoinHandle, RuntimeBuilder, default_runtime};
use crate::sched::drain::{self, Occupancy};
use crate::sched::{self, G, RuntimeHandle, StandIn, Wait, WaitReason};
use crate::sys::clock::Time;

const MAIN_STACK_BYTES: usize = 8 << 20;

/// A handle on a scheduler with its own Ps, threads and stacks. Most programs need only the default one, which [`go`]
/// and [`run`] start when first used; several may live in one process.
///
/// A clone is another handle on the same runtime. Dropping a handle never waits: call [`wait`](Self::wait) for that.
/// The runtime's threads and memory go once it has neither handles nor goroutines.
///
/// ```
/// let runtime = gosched::Runtime::builder().procs(2).stack_size(64 << 10).build()?;
/// let handle = runtime.clone();
/// assert_eq!(std::thread::spawn(move || handle.run(gosched::procs)).join().unwrap(), 2);
/// # std::io::Result::Ok(())
/// ```
///
/// [`go`]: crate::go
/// [`run`]: crate::run
#[derive(Clone)]
#[doc(alias = "Handle")]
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

    /// The runtime that [`go`](crate::go) would use: the calling goroutine's, or on a plain thread the default one.
    ///
    /// ```
    /// # let runtime = gosched::Runtime::builder().procs(3).build()?;
    /// # runtime.run(|| {
    /// // A thread's goroutines would otherwise go to the default runtime.
    /// let runtime = gosched::Runtime::current();
    /// let thread = std::thread::spawn(move || runtime.go(gosched::procs).join().unwrap());
    /// assert_eq!(thread.join().unwrap(), gosched::procs());
    /// # });
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Panics
    /// If the default runtime is needed and cannot start.
    #[track_caller]
    pub fn current() -> Runtime {
        Runtime(expect_started(current()).handle())
    }

    /// The calling goroutine's runtime, or None on a plain thread. It never starts one.
    ///
    /// ```standalone_crate
    /// assert!(gosched::Runtime::try_current().is_none());
    /// assert!(gosched::run(gosched::Runtime::try_current).is_some());
    /// ```
    pub fn try_current() -> Option<Runtime> {
        own().map(|runtime| Runtime(runtime.handle()))
    }

    /// The number by which dumps and [metrics](crate::metrics::RuntimeSnapshot::id) know this runtime.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Runs `f` as a main goroutine of this runtime, as [`run`](crate::run) does on the default one.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.run_for(&StandIn::new(), f)
    }

    /// Runs the whole of a program. A signal that it has left blocked and pending must not get to end the process.
    #[track_caller]
    pub(crate) fn run_program<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        self.run_for(&ManuallyDrop::new(StandIn::new()), f)
    }

    #[track_caller]
    fn run_for<T: Send>(&self, stand_in: &StandIn, f: impl FnOnce() -> T + Send) -> T {
        expect_started(self.check_caller_may_spawn());
        #[cfg(goroutines)]
        let _runner = crate::debug::deadlock::Runner::new(&self.0);
        // SAFETY: we wait for it below, and that wait cannot unwind.
        let main = unsafe { self.main_builder().spawn(&self.0, None, || stand_in.stand_for(f)) };
        let result = super::spawn::expect_spawned(main).join_without_unwinding();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// The settings of a main goroutine.
    pub(crate) fn main_builder(&self) -> Builder {
        Builder::new().name("main").stack_size(MAIN_STACK_BYTES.max(self.0.config().stack_bytes))
    }

    /// Starts `f` as a goroutine of this runtime, as [`go`](crate::go) does on the caller's.
    #[track_caller]
    pub fn go<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        super::spawn::expect_spawned(Builder::new().go_on(self, f))
    }

    /// Starts `future` as a goroutine of this runtime, as [`go_async`](crate::go_async) does on the caller's.
    #[track_caller]
    pub fn go_async<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        super::spawn::expect_spawned(Builder::new().go_async_on(self, future))
    }

    /// Waits until this runtime has no goroutines: those that it has now have ended, and so have all that they start.
    ///
    /// It stops none of them, so first tell them to end, as by cancelling a [`Context`](crate::context::Context). The
    /// runtime can be used again afterwards. A pending [`after_func`](crate::context::Context::after_func) counts as a
    /// goroutine. Goroutines' thread-locals are dropped later, when their stacks are freed.
    ///
    /// ```
    /// let runtime = gosched::Runtime::new()?;
    /// let (tx, rx) = gosched::chan::unbounded();
    /// runtime.go(move || drop(gosched::go(move || tx.send("from a grandchild"))));
    /// runtime.wait();
    /// assert!(rx.try_recv().is_ok());
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Panics
    /// If the caller is one of this runtime's goroutines, and so would wait for itself. Also in a forked child, if the
    /// runtime's threads stayed in the parent.
    #[track_caller]
    #[doc(alias = "shutdown", alias = "join")]
    pub fn wait(&self) {
        self.wait_until(Time::NEVER);
    }

    /// Waits as [`wait`](Self::wait) does, but for no longer than `timeout`. Returns true if no goroutine is left.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let runtime = gosched::Runtime::new()?;
    /// let (stop, stopped) = gosched::chan::bounded::<()>(0);
    /// runtime.go(move || stopped.recv());
    /// assert!(!runtime.wait_timeout(Duration::from_millis(10)));
    /// drop(stop);
    /// assert!(runtime.wait_timeout(Duration::from_secs(60)));
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Panics
    /// Where `wait` would.
    #[must_use = "goroutines may be left"]
    #[track_caller]
    #[doc(alias = "shutdown_timeout")]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until(Time::after(timeout)) != Occupancy::HasGoroutines
    }

    #[track_caller]
    fn wait_until(&self, deadline: Time) -> Occupancy {
        assert!(
            !is_callers(&self.0),
            "gosched: a goroutine cannot wait for its own runtime, since it would wait for itself. Wait from outside \
             the runtime, or use a `scope` or a `WaitGroup`",
        );
        assert!(
            !drain::is_inherited(&self.0),
            "gosched: a forked child cannot wait for a runtime whose threads stayed in its parent",
        );
        #[cfg(goroutines)]
        let _runner = if deadline == Time::NEVER { crate::debug::deadlock::Runner::new(&self.0) } else { None };
        drain::wait(&self.0, Wait::new(WaitReason::Runtime, deadline))
    }

    /// Refuses a handle that has left its simulation. That runtime may be between runs, or running another test's.
    pub(super) fn check_caller_may_spawn(&self) -> io::Result<()> {
        if self.0.is_simulated() && !is_callers(&self.0) {
            return Err(io::Error::other("a simulation's runtime can be used only inside that simulation"));
        }
        Ok(())
    }

    pub(super) fn from_handle(handle: RuntimeHandle) -> Runtime {
        Runtime(handle)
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

#[track_caller]
pub(crate) fn expect_started<T>(started: io::Result<T>) -> T {
    match started {
        Ok(started) => started,
        Err(error) => panic!("gosched: {error}"),
    }
}

/// Whether the caller is one of `runtime`'s goroutines.
pub(super) fn is_callers(runtime: &sched::Runtime) -> bool {
    G::current().runtime().is_some_and(|own| own.id() == runtime.id())
}

/// The caller's runtime, or on a plain thread the default one, which this starts. Use it only on the caller's stack.
#[inline]
#[track_caller]
pub(crate) fn current<'a>() -> io::Result<&'a sched::Runtime> {
    match own() {
        Some(runtime) => Ok(runtime),
        None => default_runtime::get_or_start().map(Runtime::scheduler),
    }
}

/// The caller's runtime, or on a plain thread the default one if that has started. Use it only on the caller's stack.
pub(crate) fn current_if_started<'a>() -> Option<&'a sched::Runtime> {
    own().or_else(|| default_runtime::get().map(Runtime::scheduler))
}

#[inline]
fn own<'a>() -> Option<&'a sched::Runtime> {
    // SAFETY: a runtime outlives all the code that its goroutines run.
    G::current().runtime().map(|runtime| unsafe { runtime.as_ptr().as_ref() })
}
