//! The receiving end, and its iterators.

use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

use super::raw::{Failure, Handle, LARGE_MESSAGE, Timeout};
use super::state::{Direction, Share};
use super::{RecvError, RecvFuture, RecvTimeoutError, TryRecvError};
use crate::sched::{Section, Wait, WaitReason, Waiter};

/// The receiving end of a channel. Clone it for more receivers, each message going to one of them.
///
/// When the last one is dropped, the channel disconnects and its buffered messages are dropped.
pub struct Receiver<T> {
    /// [`never`](super::never) has none.
    pub(super) channel: Option<Handle>,
    message: PhantomData<*mut T>,
}

// SAFETY: the channel is behind a lock, and messages only move through it, so they need not be `Sync`.
unsafe impl<T: Send> Send for Receiver<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Receiver<T> {}
impl<T> UnwindSafe for Receiver<T> {}
impl<T> RefUnwindSafe for Receiver<T> {}

impl<T> Receiver<T> {
    pub(super) const NEVER: Self = Receiver { channel: None, message: PhantomData };

    /// # Safety
    /// The channel must be made for `T`, and count this receiver.
    pub(super) unsafe fn new(channel: Handle) -> Self {
        Receiver { channel: Some(channel), message: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    fn recv_within<const TIMED: bool, E>(&self, timeout: Timeout, error: impl FnOnce(Failure) -> E) -> Result<T, E> {
        let Some(channel) = self.channel else {
            sleep_until_timeout(timeout);
            return Err(error(Failure::TimedOut));
        };
        let mut storage = MaybeUninit::<T>::uninit();
        // SAFETY: the channel is made for `T`, and fills the storage on success.
        unsafe {
            let result = if size_of::<T>() > LARGE_MESSAGE {
                channel.recv_large(storage.as_mut_ptr(), timeout)
            } else {
                channel.recv::<T, TIMED>(storage.as_mut_ptr(), timeout)
            };
            match result {
                Ok(()) => Ok(storage.assume_init()),
                Err(failure) => Err(error(failure)),
            }
        }
    }

    /// Waits for a message. Fails once the channel is both empty and disconnected.
    ///
    /// ```
    /// use gosched::chan::{self, RecvError};
    ///
    /// let (tx, rx) = chan::unbounded();
    /// tx.send(1).unwrap();
    /// drop(tx);
    /// assert_eq!(rx.recv(), Ok(1));
    /// assert_eq!(rx.recv(), Err(RecvError));
    /// ```
    #[inline]
    #[track_caller]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_within::<false, _>(Timeout::NEVER, |_| RecvError)
    }

    /// Receives a message if one is buffered, or a sender is waiting.
    #[inline]
    #[track_caller]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        if !self.channel.is_some_and(|channel| channel.looks_ready(Direction::Recv)) {
            // A loop that polls may be asked to yield here.
            drop(Section::enter());
            return Err(TryRecvError::Empty);
        }
        self.recv_within::<true, _>(Timeout::ZERO, |failure| match failure {
            Failure::TimedOut => TryRecvError::Empty,
            Failure::Closed => TryRecvError::Disconnected,
        })
    }

    /// As [`recv`](Self::recv), but waits no longer than `timeout`.
    #[inline]
    #[track_caller]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_within::<true, _>(Timeout::For(timeout), timeout_error)
    }

    /// As [`recv`](Self::recv), but waits only until `deadline`.
    #[inline]
    #[track_caller]
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_within::<true, _>(Timeout::Until(deadline.into()), timeout_error)
    }

    /// As [`recv`](Self::recv), for async code on any executor. Cancelling it loses no message.
    #[track_caller]
    pub fn recv_async(&self) -> RecvFuture<'_, T> {
        RecvFuture::new(self)
    }

    /// Disconnects the channel for every sender and receiver. Returns true if it was still connected.
    ///
    /// Buffered messages can still be received. Sends fail, those that are waiting too. A timer's channel delivers
    /// nothing more. [`never`](super::never) and a context's `done` are not affected.
    #[doc(alias = "Stop")]
    pub fn close(&self) -> bool {
        self.channel.is_some_and(|channel| !channel.is_signal() && channel.close())
    }

    /// Whether the channel has been closed, or has lost its last sender. It may still hold messages.
    pub fn is_closed(&self) -> bool {
        self.channel.is_some_and(|channel| channel.is_closed())
    }

    /// Whether no message is buffered. Always true at capacity zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer is full. Always true at capacity zero.
    pub fn is_full(&self) -> bool {
        self.capacity() == Some(self.len())
    }

    /// The number of buffered messages.
    pub fn len(&self) -> usize {
        self.channel.map_or(0, |channel| channel.len())
    }

    /// How many messages the channel can buffer, or `None` if it is unbounded.
    #[doc(alias = "cap")]
    pub fn capacity(&self) -> Option<usize> {
        self.channel.map_or(Some(0), |channel| channel.capacity)
    }

    /// Iterates over messages, waiting for each, until the channel is empty and disconnected.
    #[doc(alias = "range")]
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// Iterates over the messages that can be received without waiting.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// Whether both receivers belong to one channel.
    pub fn same_channel(&self, other: &Receiver<T>) -> bool {
        self.channel == other.channel
    }
}

/// Waits for a message that cannot come.
#[cold]
#[track_caller]
fn sleep_until_timeout(mut timeout: Timeout) {
    while let Some(deadline) = timeout.deadline() {
        let section = Section::enter();
        Waiter::new(&section, Wait::new(WaitReason::ChanReceive, deadline)).park(&section);
    }
}

fn timeout_error(failure: Failure) -> RecvTimeoutError {
    match failure {
        Failure::TimedOut => RecvTimeoutError::Timeout,
        Failure::Closed => RecvTimeoutError::Disconnected,
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        if let Some(channel) = self.channel {
            channel.add_end(Direction::Recv);
        }
        Receiver { ..*self }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if let Some(channel) = self.channel
            && channel.remove_end(Direction::Recv) == Share::Last
        {
            // SAFETY: this was the last receiver, and the channel is made for `T`.
            unsafe { channel.drop_receivers(|message| message.cast::<T>().drop_in_place()) };
        }
    }
}

/// The iterator of [`Receiver::iter`].
pub struct Iter<'a, T>(&'a Receiver<T>);

/// The iterator of [`Receiver::try_iter`].
pub struct TryIter<'a, T>(&'a Receiver<T>);

/// Like [`Iter`], but owns its receiver.
pub struct IntoIter<T>(Receiver<T>);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        Iter(self)
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
