//! The sending end.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

use super::raw::{Failure, Handle, LARGE_MESSAGE, Timeout};
use super::state::{Direction, Share};
use super::{SendError, SendFuture, SendTimeoutError, TrySendError};

/// The sending end of a channel. Clone it for more senders; the channel disconnects when the last one is dropped.
pub struct Sender<T> {
    pub(super) channel: Handle,
    message: PhantomData<*mut T>,
}

// SAFETY: the channel is behind a lock, and messages only move through it, so they need not be `Sync`.
unsafe impl<T: Send> Send for Sender<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Sender<T> {}
impl<T> UnwindSafe for Sender<T> {}
impl<T> RefUnwindSafe for Sender<T> {}

impl<T> Sender<T> {
    /// # Safety
    /// The channel must be made for `T`, and count this sender.
    pub(super) unsafe fn new(channel: Handle) -> Self {
        Sender { channel, message: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    fn send_within<const TIMED: bool, E>(
        &self,
        message: T,
        timeout: Timeout,
        error: impl FnOnce(Failure, T) -> E,
    ) -> Result<(), E> {
        let mut message = ManuallyDrop::new(message);
        let address = (&raw mut message).cast::<T>();
        // SAFETY: the channel is made for `T`, and we take the message back only if it was not moved.
        let result = unsafe {
            if size_of::<T>() > LARGE_MESSAGE {
                self.channel.send_large(address, timeout)
            } else {
                self.channel.send::<T, TIMED>(address, timeout)
            }
        };
        result.map_err(|failure| error(failure, ManuallyDrop::into_inner(message)))
    }

    /// Sends a message, waiting for room or for a receiver. Fails if the channel is or becomes disconnected.
    ///
    /// ```
    /// use gosched::chan::{self, SendError};
    ///
    /// let (tx, rx) = chan::bounded(1);
    /// assert_eq!(tx.send("kept"), Ok(()));
    /// drop(rx);
    /// assert_eq!(tx.send("returned"), Err(SendError("returned")));
    /// ```
    #[inline]
    #[track_caller]
    pub fn send(&self, msg: T) -> Result<(), SendError<T>> {
        self.send_within::<false, _>(msg, Timeout::NEVER, |_, message| SendError(message))
    }

    /// Sends a message if there is room, or a receiver is waiting.
    #[inline]
    pub fn try_send(&self, msg: T) -> Result<(), TrySendError<T>> {
        self.send_within::<true, _>(msg, Timeout::ZERO, |failure, message| match failure {
            Failure::TimedOut => TrySendError::Full(message),
            Failure::Closed => TrySendError::Disconnected(message),
        })
    }

    /// As [`send`](Self::send), but waits no longer than `timeout`.
    #[inline]
    #[track_caller]
    pub fn send_timeout(&self, msg: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_within::<true, _>(msg, Timeout::For(timeout), timeout_error)
    }

    /// As [`send`](Self::send), but waits only until `deadline`.
    #[inline]
    #[track_caller]
    pub fn send_deadline(&self, msg: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_within::<true, _>(msg, Timeout::Until(deadline.into()), timeout_error)
    }

    /// As [`send`](Self::send), for async code on any executor. See [`SendFuture`] for what cancelling does.
    #[track_caller]
    pub fn send_async(&self, msg: T) -> SendFuture<'_, T> {
        SendFuture::new(self, msg)
    }

    /// Disconnects the channel for every sender and receiver. Returns true if it was still connected.
    ///
    /// Buffered messages can still be received. Sends fail, those that are waiting too.
    ///
    /// ```
    /// let (tx, rx) = gosched::chan::unbounded();
    /// tx.send(1).unwrap();
    /// assert!(tx.close());
    /// assert!(tx.send(2).is_err());
    /// assert_eq!(rx.iter().collect::<Vec<_>>(), [1]);
    /// ```
    pub fn close(&self) -> bool {
        self.channel.close()
    }

    /// Whether the channel has been closed, or has lost its last receiver.
    pub fn is_closed(&self) -> bool {
        self.channel.is_closed()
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
        self.channel.len()
    }

    /// How many messages the channel can buffer, or `None` if it is unbounded.
    #[doc(alias = "cap")]
    pub fn capacity(&self) -> Option<usize> {
        self.channel.capacity
    }

    /// Whether both senders belong to one channel.
    pub fn same_channel(&self, other: &Sender<T>) -> bool {
        self.channel == other.channel
    }
}

fn timeout_error<T>(failure: Failure, message: T) -> SendTimeoutError<T> {
    match failure {
        Failure::TimedOut => SendTimeoutError::Timeout(message),
        Failure::Closed => SendTimeoutError::Disconnected(message),
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.channel.add_end(Direction::Send);
        Sender { ..*self }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.channel.remove_end(Direction::Send) == Share::Last {
            // SAFETY: this was the last sender.
            unsafe { self.channel.drop_senders() };
        }
    }
}
