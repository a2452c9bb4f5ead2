//! A future that is ready at a deadline.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::clock::Alarm;
use crate::sched::stackless::AlarmWaker;
use crate::sys::clock::Time;

/// Stands for any longer sleep, which an `Instant` may be unable to express.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A future that is ready at a deadline, for [`go_async`](crate::go_async) or any other executor.
///
/// Moving the deadline later costs next to nothing, so a connection can keep one as its idle timeout and
/// [`reset`](Self::reset) it at each request. While any are pending, their runtime has one more goroutine, `timers`.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let start = Instant::now();
/// gosched::go_async(gosched::Sleep::new(Duration::from_millis(5))).join().unwrap();
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// ```
#[must_use = "a future does nothing until it is polled"]
pub struct Sleep {
    deadline: Instant,
    /// An alarm that is due no later than the deadline, and the waker that it has.
    set: Option<(Alarm, Waker)>,
}

/// The instant at which `duration` will have passed.
pub(super) fn deadline_after(duration: Duration) -> Instant {
    Time::now().to_instant() + duration.min(LONGEST)
}

impl Sleep {
    /// A sleep that ends when `duration` has passed, counted from now.
    pub fn new(duration: Duration) -> Sleep {
        Sleep::until(deadline_after(duration))
    }

    /// A sleep that ends at `deadline`.
    pub fn until(deadline: Instant) -> Sleep {
        Sleep { deadline, set: None }
    }

    /// When it ends.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Moves the deadline, even if the sleep has ended. A task that is waiting for it goes on waiting, for the new one.
    pub fn reset(&mut self, deadline: Instant) {
        self.deadline = deadline;
        // An alarm that is too early only costs a poll.
        if let Some((alarm, waker)) = &mut self.set
            && Time::from(deadline) < alarm.due()
        {
            *alarm = Alarm::set(deadline.into(), AlarmWaker::clone_of(waker));
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let deadline = Time::from(self.deadline);
        let now = Time::now();
        if now >= deadline {
            self.set = None;
            return Poll::Ready(());
        }
        let waker = context.waker();
        if !self.set.as_ref().is_some_and(|(alarm, known)| now < alarm.due() && known.will_wake(waker)) {
            let own_copy = waker.clone();
            self.set = Some((Alarm::set(deadline, AlarmWaker::clone_of(waker)), own_copy));
        }
        Poll::Pending
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
