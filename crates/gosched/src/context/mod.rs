//! Cancellation, deadlines and request-scoped values: Go's `context`.
//!
//! Contexts form a tree. When one ends, because it is cancelled or its deadline passes, so do all that were derived
//! from it. Code learns of that by waiting on [`Context::done`] or by asking [`Context::err`], and code that has never
//! heard of contexts can be [interrupted](Context::interrupt).
//!
//! ```
//! use gosched::context::{Context, Error};
//! use gosched::{chan, select};
//! use std::time::Duration;
//!
//! let (ctx, _cancel) = Context::background().with_timeout(Duration::from_millis(5));
//! let (_replies, reply) = chan::unbounded::<String>();
//! let answer = select! {
//!     recv(reply) -> text => Ok(text),
//!     recv(ctx.done()) -> _ => Err(ctx.err().unwrap()),
//! };
//! assert_eq!(answer, Err(Error::DeadlineExceeded));
//! ```

// The files:
//
// - `node`: the tree of contexts that can end.
// - `shards`: spreading the children of a node that many share.
// - `values`: the list of a context's values.
// - `after`: `after_func`.
// - `shutdown`: `with_shutdown_signals`.
// - `patience`: how a sleep, or a wait in `sync`, gives up when a context ends.
// - `interrupt`: `Context::interrupt`, and the calls to it that are in progress. `fd` and `lookup` act on those.
// - `cancel_flag`: what a wait inside `interrupt` listens to.
// - `activity`: what has been done inside one call to `interrupt`.
// - `internal_fd`: the limit on descriptors that a wait opens for itself.

#[cfg(goroutines)]
mod activity;
mod after;
mod cancel_flag;
#[cfg(goroutines)]
mod internal_fd;
mod interrupt;
mod node;
mod patience;
mod shards;
mod shutdown;
mod values;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

#[cfg(goroutines)]
pub(crate) use activity::Activity;
pub use after::AfterFunc;
pub(crate) use cancel_flag::CancelFlag;
#[cfg(goroutines)]
pub(crate) use internal_fd::InternalFd;
pub(crate) use interrupt::Interrupt;
use node::Node;
pub(crate) use patience::{Patience, Waited};
use values::Values;

use crate::chan::{self, Receiver};
use crate::sched::sim::scheduling_point;
use crate::sys::clock::Time;

/// Why a context was cancelled, in the canceller's own words.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Tells the work that it is passed to when to give up, and carries values to it. Clones are cheap, and stand for the
/// same context.
#[derive(Clone, Default)]
pub struct Context {
    /// None if it can never end.
    node: Option<Arc<Node>>,
    values: Values,
    /// Whether it descends from [`Context::without_cancel`].
    shields: bool,
}

impl Context {
    /// The root: it never ends, and has no values.
    #[doc(alias = "TODO")]
    pub const fn background() -> Context {
        Context { node: None, values: Values::NONE, shields: false }
    }

    /// A child that also ends when its [`Cancel`] is used or dropped.
    ///
    /// ```
    /// use gosched::context::{Context, Error};
    ///
    /// let (ctx, cancel) = Context::background().with_cancel();
    /// assert_eq!(ctx.err(), None);
    /// cancel.cancel();
    /// assert_eq!(ctx.err(), Some(Error::Canceled));
    /// ```
    #[doc(alias = "WithCancel", alias = "WithCancelCause")]
    #[must_use = "dropping the `Cancel` ends the context"]
    pub fn with_cancel(&self) -> (Context, Cancel) {
        self.child(Time::NEVER)
    }

    /// As [`with_cancel`](Self::with_cancel), and the child also ends when `timeout` has passed.
    #[doc(alias = "WithTimeout")]
    #[must_use = "dropping the `Cancel` ends the context"]
    pub fn with_timeout(&self, timeout: Duration) -> (Context, Cancel) {
        self.child(Time::after(timeout))
    }

    /// As [`with_cancel`](Self::with_cancel), and the child also ends at `deadline`.
    #[doc(alias = "WithDeadline")]
    #[must_use = "dropping the `Cancel` ends the context"]
    pub fn with_deadline(&self, deadline: Instant) -> (Context, Cancel) {
        self.child(deadline.into())
    }

    fn child(&self, deadline: Time) -> (Context, Cancel) {
        let node = Node::new(self.node.as_ref(), deadline);
        (Context { node: Some(node.clone()), values: self.values.clone(), shields: self.shields }, Cancel(node))
    }

    /// A child that carries `value`. Its type is its key, so give each value a type of its own.
    ///
    /// ```
    /// struct RequestId(u64);
    ///
    /// let ctx = gosched::context::Context::background().with_value(RequestId(7));
    /// assert_eq!(ctx.value::<RequestId>().map(|id| id.0), Some(7));
    /// ```
    #[doc(alias = "WithValue")]
    #[must_use]
    pub fn with_value<T: Any + Send + Sync>(&self, value: T) -> Context {
        Context { node: self.node.clone(), values: self.values.with(value), shields: self.shields }
    }

    /// The value of this type that was added last.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.get()
    }

    /// A child that has this context's values, and never ends. [`interrupt`](Self::interrupt) on it, or on any
    /// descendant of it, shields its closure from the calls to `interrupt` around it.
    #[doc(alias = "WithoutCancel")]
    #[must_use]
    pub fn without_cancel(&self) -> Context {
        Context { node: None, values: self.values.clone(), shields: true }
    }

    /// A channel that carries no message, and disconnects when the context ends. Its receivers cannot close it.
    pub fn done(&self) -> Receiver<()> {
        self.node.as_ref().map_or_else(chan::never, Node::done)
    }

    /// How the context ended, if it has. Once there is an answer it never changes, and [`done`](Self::done) has
    /// disconnected.
    #[inline]
    pub fn err(&self) -> Option<Error> {
        scheduling_point();
        self.node.as_ref()?.error()
    }

    /// What was passed to [`Cancel::cancel_with_cause`], if that is what ended the context. Otherwise the same as
    /// [`err`](Self::err).
    pub fn cause(&self) -> Option<Cause> {
        let error = self.err()?;
        Some(self.node.as_ref()?.cause().unwrap_or_else(|| Arc::new(error)))
    }

    /// The earliest deadline of this context and those that it was derived from.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.node.as_ref()?.deadline).filter(|&deadline| deadline != Time::NEVER).map(Time::to_instant)
    }

    /// The time that is left until the [`deadline`](Self::deadline), for a library that takes a timeout. It is zero once
    /// the context has ended, for whatever reason, and None while it has neither ended nor a deadline.
    ///
    /// ```
    /// use gosched::context::Context;
    /// use std::time::Duration;
    ///
    /// assert_eq!(Context::background().remaining(), None);
    /// let (ctx, cancel) = Context::background().with_timeout(Duration::from_secs(5));
    /// assert!(ctx.remaining().unwrap() <= Duration::from_secs(5));
    /// cancel.cancel();
    /// assert_eq!(ctx.remaining(), Some(Duration::ZERO));
    /// ```
    pub fn remaining(&self) -> Option<Duration> {
        if self.err().is_some() {
            return Some(Duration::ZERO);
        }
        let deadline = self.node.as_ref()?.deadline;
        if deadline == Time::NEVER { None } else { Some(deadline - Time::now()) }
    }

    /// Sleeps for `duration`. It fails as soon as the context ends, and at once if it has ended.
    ///
    /// ```
    /// use gosched::context::{Context, Error};
    /// use std::time::Duration;
    ///
    /// let (ctx, _cancel) = Context::background().with_timeout(Duration::from_millis(5));
    /// assert_eq!(ctx.sleep(Duration::from_secs(3600)), Err(Error::DeadlineExceeded));
    /// ```
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> Result<(), Error> {
        let until = Time::after(duration);
        if self.node.is_none() {
            crate::sleep(duration);
            return Ok(());
        }
        self.check()?;
        let waited = self.patience().sleep(until);
        self.result_of(waited)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("deadline", &self.deadline()).field("err", &self.err()).finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Context {}
impl std::panic::RefUnwindSafe for Context {}

/// Ends a context and all that were derived from it. Dropping it does so too, like Go's `defer cancel()`, so bind it
/// to a name: `_cancel` keeps it, and `_` does not.
#[doc(alias = "CancelFunc", alias = "CancelCauseFunc")]
#[must_use = "dropping it ends the context"]
pub struct Cancel(Arc<Node>);

impl Cancel {
    /// Ends the context with [`Error::Canceled`], unless it has already ended.
    pub fn cancel(&self) {
        self.0.cancel(None);
    }

    /// As [`cancel`](Self::cancel), and leaves `cause` for [`Context::cause`].
    ///
    /// ```
    /// let (ctx, cancel) = gosched::context::Context::background().with_cancel();
    /// cancel.cancel_with_cause("the client hung up");
    /// assert_eq!(ctx.cause().unwrap().to_string(), "the client hung up");
    /// ```
    pub fn cancel_with_cause(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) {
        self.0.cancel(Some(cause.into().into()));
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Cancel {}
impl std::panic::RefUnwindSafe for Cancel {}

/// How a context ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Error {
    /// It, or one that it was derived from, was cancelled.
    Canceled,
    /// Its deadline passed.
    DeadlineExceeded,
}

impl Error {
    /// What an interrupted call fails with. Callers retry `EINTR` and `EAGAIN`, so it is neither.
    #[cfg(goroutines)]
    pub(crate) fn errno(self) -> i32 {
        match self {
            Error::Canceled => libc::ECANCELED,
            Error::DeadlineExceeded => libc::ETIMEDOUT,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Error::Canceled => "context canceled",
            Error::DeadlineExceeded => "context deadline exceeded",
        })
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        match error {
            Error::Canceled => io::Error::other(error),
            Error::DeadlineExceeded => io::Error::new(io::ErrorKind::TimedOut, error),
        }
    }
}
