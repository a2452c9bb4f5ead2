//! What the calling goroutine can ask of its scheduler.

#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::runtime::{current, current_if_started, expect_started};
use super::settings::{PROCS, procs_from_environment, refusal, valid_procs};
use crate::sched::{self, G, Section, Task, Wait, WaitReason};
use crate::sys::clock::Time;

/// Identifies a goroutine. No two in a process ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GoroutineId(u64);

impl GoroutineId {
    #[inline]
    pub(crate) fn of(task: &Task) -> GoroutineId {
        GoroutineId(task.id())
    }

    pub(crate) fn from_u64(id: u64) -> GoroutineId {
        GoroutineId(id)
    }

    /// The number that messages and dumps show.
    pub fn as_u64(self) -> u64 {
        self.0
    }
}

impl fmt::Display for GoroutineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether the caller is in a simulation, which it never is without the feature `sim`.
///
/// A library needs this only for what it would otherwise share with the whole process, such as a background thread.
#[inline]
pub fn is_simulated() -> bool {
    sched::sim::is_active()
}

/// The calling goroutine's id, or None on a plain thread.
#[inline]
#[doc(alias = "goid")]
pub fn id() -> Option<GoroutineId> {
    G::with_own_task(GoroutineId::of)
}

/// Lets other goroutines run. [`std::thread::yield_now`] does the same.
#[doc(alias = "Gosched")]
pub fn yield_now() {
    let section = Section::enter();
    if section.is_goroutine() {
        sched::yield_now(&section);
    } else {
        std::thread::yield_now();
    }
}

/// Parks the goroutine for at least `duration`. [`std::thread::sleep`] does the same.
#[inline]
#[track_caller]
pub fn sleep(duration: Duration) {
    if !duration.is_zero() {
        sched::sleep(Wait::new(WaitReason::Sleep, Time::after(duration)));
    }
}

/// Yields only if the goroutine has been asked to, which costs about a nanosecond to find out.
///
/// A signal preempts most loops by itself. This is for one that spends nearly all its time in a shared library, and
/// for programs that define `malloc`, where a goroutine that will not stop costs an extra thread.
#[inline]
pub fn preempt_point() {
    drop(Section::enter());
}

/// Hands the P to another thread, and then calls `f`, which is expected to block this one.
///
/// It is never needed for progress: the scheduler notices any blocked thread within about a millisecond. It saves
/// that delay, for the price of a hand-off even if `f` returns at once.
///
/// ```
/// let metadata = gosched::run(|| gosched::blocking(|| std::fs::metadata("/")));
/// assert!(metadata.unwrap().is_dir());
/// ```
#[doc(alias = "entersyscallblock", alias = "block_in_place", alias = "spawn_blocking")]
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    sched::release_p_to_block(Section::enter());
    let value = f();
    preempt_point();
    value
}

/// How many goroutines the caller's runtime has, or the default runtime on a plain thread. It starts no runtime.
#[doc(alias = "NumGoroutine")]
pub fn num_goroutines() -> usize {
    current_if_started().map_or(0, sched::Runtime::goroutines)
}

/// How many goroutines the caller's runtime runs at once, or the default runtime on a plain thread.
///
/// It starts no runtime. Until the default one has started, it gives the number that the environment would choose.
///
/// # Panics
/// If it has to read `GOSCHED_PROCS`, and that has a bad value.
#[track_caller]
#[doc(alias = "GOMAXPROCS")]
pub fn procs() -> usize {
    match current_if_started() {
        Some(runtime) => runtime.procs(),
        None => expect_started(procs_from_environment()).unwrap_or_else(sched::procs_for_cpus),
    }
}

/// Changes [`procs`], briefly stopping the world, and returns its previous value. From then on it no longer follows
/// the CPUs that the process may use.
///
/// # Panics
/// Unless `procs` is from 1 to 4,096.
#[track_caller]
#[doc(alias = "GOMAXPROCS")]
pub fn set_procs(procs: usize) -> usize {
    let procs = expect_started(valid_procs(procs).ok_or_else(|| refusal("`procs`", procs, PROCS.allowed)));
    expect_started(current()).set_procs(procs)
}

/// Keeps the calling goroutine on its present OS thread, and all others off it, until the guard drops. For libraries
/// that depend on the kernel's per-thread state. Pins nest.
///
/// If the goroutine ends while pinned, as it does if the guard is forgotten, the thread exits with it. While it is
/// pinned, each wait costs a switch of threads.
#[doc(alias = "LockOSThread")]
pub fn pin_thread() -> PinGuard {
    sched::pin(&Section::enter());
    PinGuard { owner: id(), _stays_with_its_goroutine: PhantomData }
}

/// Ends one [`pin_thread`] when dropped.
#[derive(Debug)]
#[must_use = "the goroutine is unpinned when this is dropped"]
#[doc(alias = "UnlockOSThread")]
pub struct PinGuard {
    owner: Option<GoroutineId>,
    _stays_with_its_goroutine: PhantomData<*const ()>,
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        // One left in a thread-local is inherited by a goroutine that it does not pin.
        if self.owner == id() {
            sched::unpin(&Section::enter());
        }
    }
}
