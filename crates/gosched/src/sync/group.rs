//! Goroutines that fail together.

#![forbid(unsafe_code)]

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, PoisonError};

use super::{Mutex, MutexGuard, OwnedPermit, Semaphore, WaitGroup};
use crate::contain::discard;
use crate::context::{Cancel, Context};
use crate::goroutine::under_test;
use crate::waitgraph::Payload;

/// Goroutines that work on parts of one task, like Go's `errgroup`. The first error or panic cancels their context.
///
/// Dropping the group cancels it too, and does not wait. For goroutines that borrow or return values, use
/// [`Group::scope`].
///
/// ```
/// use gosched::{context::Context, sync::Group};
///
/// let group = Group::new(&Context::background()).limit(8);
/// let ctx = group.context();
/// group.go(move || {
///     let _ = ctx.done().recv(); // works until it is told to stop
///     Ok(())
/// });
/// group.go(|| Err("the disk is full"));
/// assert_eq!(group.wait(), Err("the disk is full"));
/// ```
#[doc(alias = "errgroup")]
pub struct Group<E> {
    context: Context,
    members: WaitGroup,
    limit: Option<Arc<Semaphore>>,
    shared: Arc<Shared<E>>,
}

/// What the members of a group have in common.
pub(super) struct Shared<E> {
    pub(super) cancel: Cancel,
    failures: Mutex<Failures<E>>,
}

/// The first error and the first panic.
struct Failures<E> {
    error: Option<E>,
    panic: Option<Panic>,
}

struct Panic {
    goroutine: u64,
    payload: Payload,
}

impl<E> Drop for Failures<E> {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            discard(error);
        }
        if let Some(panic) = self.panic.take() {
            discard(panic);
        }
    }
}

impl<E: Send + 'static> Group<E> {
    /// An empty group, whose [`context`](Self::context) is a child of `parent`.
    #[doc(alias = "WithContext")]
    pub fn new(parent: &Context) -> Group<E> {
        let (context, cancel) = parent.with_cancel();
        let shared = Arc::new(Shared::new(cancel));
        Group { context, members: WaitGroup::new(), limit: None, shared }
    }

    /// Lets at most `most` of the goroutines that are started from now on run at once.
    ///
    /// # Panics
    /// If it is zero.
    #[must_use]
    #[track_caller]
    #[doc(alias = "SetLimit")]
    pub fn limit(mut self, most: usize) -> Group<E> {
        self.limit = Some(new_limit(most));
        self
    }

    /// The context that ends when one of the goroutines fails, or when [`wait`](Self::wait) returns.
    pub fn context(&self) -> Context {
        self.context.clone()
    }

    /// Starts `f` as a goroutine of the group, first waiting for room under the limit.
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        #[expect(clippy::manual_map, reason = "a closure would hide the caller's line from dumps")]
        let permit = match &self.limit {
            Some(limit) => Some(limit.acquire_owned()),
            None => None,
        };
        self.start(permit, f);
    }

    /// As [`go`](Self::go), but gives `f` back if there is no room.
    #[track_caller]
    pub fn try_go<F: FnOnce() -> Result<(), E> + Send + 'static>(&self, f: F) -> Result<(), F> {
        let permit = match self.limit.as_ref().map(Semaphore::try_acquire_owned) {
            None => None,
            Some(Some(permit)) => Some(permit),
            Some(None) => return Err(f),
        };
        self.start(permit, f);
        Ok(())
    }

    #[track_caller]
    fn start(&self, permit: Option<OwnedPermit>, f: impl FnOnce() -> Result<(), E> + Send + 'static) {
        let shared = self.shared.clone();
        self.members.go(move || {
            let _permit = permit;
            shared.run(|| f().map_err(|error| (error, None)));
        });
    }

    /// Waits for all the goroutines, cancels the context, and takes the first error that one of them returned.
    ///
    /// # Panics
    /// If one of them did, with its payload.
    #[track_caller]
    pub fn wait(&self) -> Result<(), E> {
        self.members.wait();
        self.shared.finish()
    }
}

impl<E> Shared<E> {
    pub(super) fn new(cancel: Cancel) -> Shared<E> {
        Shared { cancel, failures: Mutex::new(Failures { error: None, panic: None }) }
    }

    /// Runs a member. Its error may come with a cause for the context.
    pub(super) fn run(&self, f: impl FnOnce() -> Result<(), (E, Option<String>)>) {
        // Whatever comes too late is dropped last, outside the lock.
        let mut late = Failures { error: None, panic: None };
        match catch_unwind(AssertUnwindSafe(f)) {
            Ok(Ok(())) => {}
            Ok(Err((error, cause))) => {
                late.error = keep_first(&mut self.failures().error, error);
                // Only the first error cancels, so that it is also the cause.
                match (&late.error, cause) {
                    (None, Some(cause)) => self.cancel.cancel_with_cause(cause),
                    (Some(_), Some(_)) => {}
                    (_, None) => self.cancel.cancel(),
                }
            }
            Err(payload) => {
                crate::goroutine::panics::note_caught(&*payload);
                late.panic = self.keep_first_panic(payload);
                self.cancel.cancel();
            }
        }
    }

    /// For when every member has ended: cancels the context, and passes on the first panic or else the first error.
    pub(super) fn finish(&self) -> Result<(), E> {
        self.cancel.cancel();
        let mut failures = std::mem::replace(&mut *self.failures(), Failures { error: None, panic: None });
        match failures.panic.take() {
            Some(panic) => {
                under_test::note_panic_joined(panic.goroutine);
                resume_unwind(panic.payload)
            }
            None => failures.error.take().map_or(Ok(()), Err),
        }
    }

    fn failures(&self) -> MutexGuard<'_, Failures<E>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the calling goroutine's panic for `wait` to raise, or gives it back if there is one already.
    fn keep_first_panic(&self, payload: Payload) -> Option<Panic> {
        let mut failures = self.failures();
        if failures.panic.is_none() {
            under_test::note_panic(&*payload);
        }
        let goroutine = crate::id().map_or(0, crate::GoroutineId::as_u64);
        keep_first(&mut failures.panic, Panic { goroutine, payload })
    }
}

#[track_caller]
pub(super) fn new_limit(most: usize) -> Arc<Semaphore> {
    assert!(most > 0, "a Group's limit must be at least 1");
    Arc::new(Semaphore::new(most))
}

/// Gives `value` back if `first` is taken.
fn keep_first<T>(first: &mut Option<T>, value: T) -> Option<T> {
    if first.is_some() { Some(value) } else { first.replace(value) }
}

impl<E> Drop for Group<E> {
    fn drop(&mut self) {
        self.shared.cancel.cancel();
    }
}

impl<E> fmt::Debug for Group<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("context", &self.context).field("members", &self.members).finish_non_exhaustive()
    }
}
