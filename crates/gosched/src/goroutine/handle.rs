//! Waiting for a goroutine.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::Result;

use super::GoroutineId;
use super::packet::Share;

/// The right to wait for a goroutine and take its result, by [`join`](Self::join) or by `.await`. Dropping it lets
/// the goroutine run on.
pub struct JoinHandle<T> {
    id: GoroutineId,
    /// None once it has been awaited.
    share: Option<Share<T>>,
}

const AWAITED: &str = "the goroutine's result has already been taken by `.await`";

impl<T> JoinHandle<T> {
    #[inline]
    pub(super) fn new(share: Share<T>) -> Self {
        JoinHandle { id: GoroutineId::of(share.task()), share: Some(share) }
    }

    /// Waits for the goroutine, and returns its value or the payload of its panic. Meanwhile the goroutine runs at
    /// no less than the caller's priority.
    ///
    /// ```
    /// assert_eq!(gosched::go(|| 6 * 7).join().unwrap(), 42);
    /// assert!(gosched::go(|| panic!("only this goroutine ends")).join().is_err());
    /// ```
    ///
    /// # Panics
    /// With a [`Deadlock`](crate::Deadlock), if the goroutine waits for the caller.
    #[inline]
    #[track_caller]
    pub fn join(self) -> Result<T> {
        self.share.expect(AWAITED).join(true)
    }

    /// For a goroutine that borrows from the caller.
    #[track_caller]
    pub(super) fn join_without_unwinding(self) -> Result<T> {
        self.share.expect(AWAITED).join(false)
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.share.as_ref().is_none_or(Share::is_finished)
    }

    /// What [`id`](crate::id) returns inside the goroutine.
    pub fn id(&self) -> GoroutineId {
        self.id
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        ready!(self.share.as_mut().expect(AWAITED).poll(context.waker()));
        // SAFETY: the poll found it finished.
        Poll::Ready(unsafe { self.share.take().expect(AWAITED).take_result() })
    }
}

impl<T> std::panic::UnwindSafe for JoinHandle<T> {}
impl<T> std::panic::RefUnwindSafe for JoinHandle<T> {}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
