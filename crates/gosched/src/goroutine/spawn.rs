//! Starting a goroutine.

use std::io;

use super::JoinHandle;
use super::packet::Share;
use super::runtime::{Runtime, current};
use super::settings::refusal;
use crate::sched::{self, MAX_STACK_BYTES, Options, Placement, Priority, StackClass, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::join::ScopeCount;

/// A smaller stack finds room as soon as the application frees a little, so asking is not worth a lock.
const LARGE_STACK_BYTES: usize = 8 << 20;

/// Starts `f` as a goroutine, on the caller's runtime or, from a plain thread, on the default one.
///
/// From start to end it has its thread-locals and its `ThreadId` to itself, whichever OS thread it is on. Like a job
/// on a thread pool, it may inherit the values that an ended goroutine left in them. A panic ends only this goroutine.
///
/// As a thread would, it inherits the caller's sandbox, namespaces, credentials, signal mask, affinity and nice value.
///
/// ```
/// let squares: Vec<_> = (1..=3).map(|n| gosched::go(move || n * n)).collect();
/// assert_eq!(squares.into_iter().map(|square| square.join().unwrap()).sum::<i32>(), 14);
/// ```
///
/// # Panics
/// Where [`Builder::go`] would return an error.
#[inline]
#[track_caller]
#[doc(alias = "spawn")]
pub fn go<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    expect_spawned(Builder::new().go(f))
}

#[inline]
#[track_caller]
pub(crate) fn expect_spawned<T>(spawned: io::Result<T>) -> T {
    match spawned {
        Ok(spawned) => spawned,
        Err(error) => panic!("gosched: cannot start a goroutine: {error}"),
    }
}

/// Starts a goroutine with a name, a priority, a stack size or an OS thread of its own.
///
/// ```
/// let parser = gosched::Builder::new().name("parser").stack_size(16 << 20).go(|| "parsed")?;
/// assert_eq!(parser.join().unwrap(), "parsed");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    priority: Option<Priority>,
    stack_size: Option<usize>,
    os_thread: bool,
}

impl Builder {
    /// The settings that [`go`] uses.
    #[inline]
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the goroutine in messages and dumps.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..self }
    }

    /// Sets the goroutine's priority. By default it has its spawner's.
    pub fn priority(self, priority: Priority) -> Builder {
        Builder { priority: Some(priority), ..self }
    }

    /// Gives it a stack of at least this size, up to 4 GiB. Only what is touched takes memory.
    pub fn stack_size(self, bytes: usize) -> Builder {
        Builder { stack_size: Some(bytes), ..self }
    }

    /// Gives it a real thread of its own, for code that needs the kernel's thread id, as priority-inheriting, robust
    /// and process-shared pthread mutexes do.
    pub fn os_thread(self) -> Builder {
        Builder { os_thread: true, ..self }
    }

    /// Starts `f` as [`go`] does. Fails if the stack size is too large, if the default runtime is needed and cannot
    /// start, or if an OS thread is needed and cannot be made.
    #[inline]
    #[track_caller]
    pub fn go<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: it borrows nothing.
        unsafe { self.spawn(current()?, None, f) }
    }

    /// Starts `f` as [`Builder::go`] does, but on a given runtime.
    #[track_caller]
    pub fn go_on<F, T>(self, runtime: &Runtime, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        runtime.check_caller_may_spawn()?;
        self.go_on_unchecked(runtime, f)
    }

    /// Starts `future` as [`go_async`](crate::go_async) does, and fails where [`Builder::go`] would.
    ///
    /// With an OS thread of its own it keeps that while it is pending, as it does with a stack size on the thread back end.
    #[track_caller]
    pub fn go_async<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        // SAFETY: it is the caller's runtime, or the default one.
        unsafe { self.spawn_async(current()?, future) }
    }

    /// Starts `future` as [`Builder::go_async`] does, but on a given runtime.
    #[track_caller]
    pub fn go_async_on<F>(self, runtime: &Runtime, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        runtime.check_caller_may_spawn()?;
        // SAFETY: we have a handle.
        unsafe { self.spawn_async(runtime.scheduler(), future) }
    }

    /// # Safety
    /// The caller must be one of the runtime's goroutines or have a handle on it.
    #[track_caller]
    unsafe fn spawn_async<F>(self, runtime: &sched::Runtime, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let needs_own_thread =
            self.os_thread || self.stack_size.is_some() && (!runtime.has_slots() || sched::is_forked());
        // A simulation finds leaks and deadlocks by the goroutines that are parked in it.
        if needs_own_thread || runtime.is_simulated() {
            let wait = Wait::new(WaitReason::Future, Time::NEVER);
            // SAFETY: as the caller promises, and it borrows nothing.
            return unsafe { self.spawn(runtime, None, move || super::block_on::drive(future, wait)) };
        }
        // SAFETY: as the caller promises.
        unsafe { super::future::spawn(runtime, self.options(runtime)?, future) }
    }

    /// Starts a goroutine on any runtime, even a simulation's from outside.
    #[track_caller]
    pub(crate) fn go_on_unchecked<F, T>(self, runtime: &Runtime, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: it borrows nothing.
        unsafe { self.spawn(runtime.scheduler(), None, f) }
    }

    /// # Safety
    /// What `f` and its result borrow, and the scope, must outlive the goroutine. The caller must be one of the
    /// runtime's goroutines or have a handle on it.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn spawn<T: Send>(
        self,
        runtime: &sched::Runtime,
        scope: Option<Ref<ScopeCount>>,
        f: impl FnOnce() -> T + Send,
    ) -> io::Result<JoinHandle<T>> {
        let placement = if self.os_thread { Placement::OwnThread } else { Placement::Shared };
        let options = self.options(runtime)?;
        // SAFETY: as the caller promises, and the task is new.
        let share = unsafe { Share::new(f, options, scope, |task| runtime.spawn(task, placement)) };
        share.map(JoinHandle::new)
    }

    #[inline(always)]
    fn options(self, runtime: &sched::Runtime) -> io::Result<Options> {
        let stack = match self.stack_size {
            None => StackClass::DEFAULT,
            Some(bytes) if bytes <= MAX_STACK_BYTES => StackClass::holding(bytes, runtime.config()),
            Some(bytes) => return Err(refusal("`stack_size`", bytes, "at most 4 GiB")),
        };
        if self.stack_size.is_some_and(|bytes| bytes >= LARGE_STACK_BYTES) {
            runtime.check_room(stack)?;
        }
        Ok(Options { name: self.name, stack, priority: self.priority })
    }
}
