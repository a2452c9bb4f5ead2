//! Calling a function later.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use super::clock::Alarm;
use super::sleep::deadline_after;
use crate::go_async;
use crate::sched::stackless::AlarmWaker;
use crate::sys::clock::Time;

/// Runs `f` on a goroutine of its own when `duration` has passed. Until then it holds no stack.
///
/// The goroutine exists from now on, as one of [`go_async`]'s does. So it has the caller's priority and sandbox, dumps
/// list it, and [`Runtime::wait`](crate::Runtime::wait) waits until it has run or been stopped.
///
/// ```
/// use std::time::Duration;
///
/// let (tx, rx) = gosched::chan::bounded(1);
/// let timer = gosched::after_func(Duration::from_secs(3600), move || tx.send("ring").unwrap());
/// assert!(timer.reset(Duration::from_millis(1)));
/// assert_eq!(rx.recv(), Ok("ring"));
/// assert!(!timer.stop());
/// ```
///
/// # Panics
/// Where [`go_async`] would.
#[track_caller]
#[doc(alias = "AfterFunc")]
pub fn after_func(duration: Duration, f: impl FnOnce() + Send + 'static) -> Timer {
    let waiting = Waiting { due: deadline_after(duration).into(), alarm: None, f };
    let shared = Arc::new(Shared(Mutex::new(Some(waiting))));
    let timer = Timer(shared.clone());
    go_async(poll_fn(move |context| shared.poll(context)));
    timer
}

/// The right to stop or put off an [`after_func`]. Dropping it does neither, and a clone controls the same call.
#[derive(Clone)]
pub struct Timer(Arc<dyn Control>);

impl Timer {
    /// Keeps the function from running, and drops it. False if it has already started, or been stopped.
    ///
    /// It does not wait for a function that has started.
    #[doc(alias = "Stop", alias = "cancel")]
    pub fn stop(&self) -> bool {
        self.0.stop()
    }

    /// Has the function run when `duration` has passed from now, instead. False if it has already started, or been
    /// stopped: unlike Go's, it runs at most once. So call this with no `stop` before it, and if it is too late, call
    /// [`after_func`] again.
    #[must_use = "a timer that has run or been stopped does not start again"]
    #[doc(alias = "Reset")]
    pub fn reset(&self, duration: Duration) -> bool {
        self.0.reset(deadline_after(duration).into())
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Timer {}
impl std::panic::RefUnwindSafe for Timer {}

/// Hides the function's type from a [`Timer`].
trait Control: Send + Sync {
    fn stop(&self) -> bool;
    fn reset(&self, due: Time) -> bool;
}

/// Whoever empties it decides whether the function runs.
struct Shared<F>(Mutex<Option<Waiting<F>>>);

struct Waiting<F> {
    due: Time,
    /// It has the goroutine's waker, and is due no later. Without one, a poll is on its way.
    alarm: Option<Alarm>,
    f: F,
}

impl<F: FnOnce()> Shared<F> {
    fn lock(&self) -> MutexGuard<'_, Option<Waiting<F>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if let Some(waiting) = state.as_mut().filter(|waiting| !waiting.due.has_passed()) {
            waiting.alarm = Some(Alarm::set(waiting.due, AlarmWaker::clone_of(context.waker())));
            return Poll::Pending;
        }
        let due = state.take();
        drop(state);
        if let Some(Waiting { alarm, f, .. }) = due {
            drop(alarm);
            f();
        }
        Poll::Ready(())
    }
}

impl<F: FnOnce() + Send> Control for Shared<F> {
    fn stop(&self) -> bool {
        let Some(waiting) = self.lock().take() else { return false };
        if let Some(alarm) = waiting.alarm {
            alarm.ring();
        }
        true
    }

    fn reset(&self, due: Time) -> bool {
        let mut state = self.lock();
        let Some(waiting) = &mut *state else { return false };
        waiting.due = due;
        // The goroutine sets the next alarm itself, so that its own runtime's clock gets that, and not the caller's.
        if let Some(alarm) = waiting.alarm.take_if(|alarm| due < alarm.due()) {
            alarm.ring();
        }
        true
    }
}
