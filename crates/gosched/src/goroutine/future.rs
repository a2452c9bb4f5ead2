//! Goroutines that poll a future.

use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::packet::{Packet, Share};
use super::spawn::expect_spawned;
use super::{Builder, JoinHandle};
use crate::contain::discard;
use crate::sched::priority::inherit;
use crate::sched::stackless::{Rouser, Stackless};
use crate::sched::{self, Options, Priority, Section, Task};
use crate::sys::pointer::Ref;
use crate::waitgraph::Local;

/// Starts a goroutine that polls `future` each time that it is woken, and that holds no stack in between.
///
/// While it is polled it is like any other goroutine: it may block, and it is preempted. While it is pending it costs
/// under 400 bytes besides the future, so this is the way to keep a million idle connections.
///
/// Its id, name and priority stay the same throughout, but each poll may find other thread-locals. A panic in the
/// future, or in its destructor, ends only this goroutine. A future that nobody will wake stays pending for ever, like
/// any goroutine that is blocked for good. One that is pinned to its thread when it returns `Pending` keeps its stack.
///
/// It drives only the future. One that needs Tokio's timers or sockets needs a Tokio runtime to be entered too.
///
/// ```
/// let (tx, rx) = gosched::chan::bounded(0);
/// let reader = gosched::go_async(async move {
///     let path: &str = rx.recv_async().await.unwrap(); // holds no stack
///     std::fs::exists(path).unwrap() // may block
/// });
/// tx.send(".").unwrap();
/// assert!(reader.join().unwrap());
/// ```
///
/// # Panics
/// Where [`Builder::go_async`] would return an error.
#[track_caller]
#[doc(alias = "spawn")]
pub fn go_async<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    expect_spawned(Builder::new().go_async(future))
}

/// What a packet holds until the future is ready.
struct Job<F> {
    future: ManuallyDrop<F>,
    /// The goroutine's own reference, which its polls lend out as their waker.
    rouser: Rouser,
}

/// Starts a stackless goroutine.
///
/// # Safety
/// The caller must be one of the runtime's goroutines or have a handle on it.
#[track_caller]
pub(super) unsafe fn spawn<F>(
    runtime: &sched::Runtime,
    options: Options,
    future: F,
) -> io::Result<JoinHandle<F::Output>>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let job = Job { future: ManuallyDrop::new(future), rouser: Rouser::new() };
    let stackless = job.rouser.stackless();
    // SAFETY: it borrows nothing, and `run` is the body that both ask for.
    let share =
        unsafe { Share::with_body(run::<F>, job, options, None, |task| Stackless::spawn(stackless, runtime, task)) };
    share.map(JoinHandle::new)
}

/// Only a job that could not start is dropped whole.
impl<F> Drop for Job<F> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.future) };
    }
}

/// The task's body, which runs once for each poll.
unsafe fn run<F: Future>(pointer: NonNull<Task>, section: &Section) {
    // SAFETY: the packet holds the job until `poll` has put a result there. Until the goroutine is suspended or finished,
    // the task and the job are ours, and the job's reference keeps the `Stackless`.
    unsafe {
        let task = Ref::new(pointer);
        let stackless = (*Packet::<Job<F>, F::Output>::closure(pointer)).rouser.stackless();
        Stackless::begin_poll(stackless, section, task);
        loop {
            if let Some(end) = section.outside(|| poll::<F>(pointer)) {
                stackless.get().end(section);
                drop(end.rouser);
                return Packet::<Job<F>, F::Output>::finish(pointer, section, end.panicked);
            }
            if !Stackless::must_stay() {
                leave_wait_graph(task.get(), section);
                return Stackless::suspend(stackless, section);
            }
            stackless.get().stay(section, task.get());
        }
    }
}

/// What is left of a job whose future has gone.
struct End {
    rouser: Rouser,
    panicked: bool,
}

/// Polls once. Unless the future is pending, this drops it and stores the result.
///
/// # Safety
/// The packet must hold the job, and be the caller's.
#[inline(always)]
unsafe fn poll<F: Future>(task: NonNull<Task>) -> Option<End> {
    // SAFETY: as the caller promises. The future never moves, and is dropped once, where it is.
    unsafe {
        let job = Packet::<Job<F>, F::Output>::closure(task);
        let future = (&raw mut (*job).future).cast::<F>();
        let poll =
            || (*job).rouser.with_waker(|waker| Pin::new_unchecked(&mut *future).poll(&mut Context::from_waker(waker)));
        let result = match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Poll::Pending) => return None,
            Ok(Poll::Ready(value)) => Ok(value),
            Err(panic) => Err(panic),
        };
        let result = match (result, catch_unwind(AssertUnwindSafe(|| future.drop_in_place()))) {
            (result, Ok(())) => result,
            (Ok(value), Err(panic)) => {
                discard(value);
                Err(panic)
            }
            (Err(first), Err(second)) => {
                discard(second);
                Err(first)
            }
        };
        let rouser = (&raw const (*job).rouser).read();
        Some(End { rouser, panicked: Packet::<Job<F>, F::Output>::store(task, result) })
    }
}

/// The graph knows a goroutine by its G, which a pending one does not have. So the locks that it holds across an `await`
/// have no known holder, and what it was lent for them goes back.
#[inline]
fn leave_wait_graph(task: &Task, section: &Section) {
    if task.is_participant.load(Relaxed) {
        task.is_participant.store(false, Relaxed);
        Local::get().leave(section);
        if task.priority.current() != task.priority.own() {
            inherit::repay_down_to(section, Priority::Low);
        }
    }
}
