//! The ways in which channel operations fail. A failed send gives its message back.

#![forbid(unsafe_code)]

use std::error::Error;
use std::fmt::{self, Debug, Display, Formatter};

const SEND_DISCONNECTED: &str = "sending on a disconnected channel";
const RECV_DISCONNECTED: &str = "receiving on an empty and disconnected channel";

/// The channel is disconnected. Holds the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

/// Why [`Sender::try_send`](super::Sender::try_send) failed, with the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// The channel has no room, and no receiver is waiting.
    Full(T),
    /// The channel is disconnected.
    Disconnected(T),
}

/// Why a send with a time limit failed, with the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendTimeoutError<T> {
    /// The time ran out.
    Timeout(T),
    /// The channel is disconnected.
    Disconnected(T),
}

/// The channel is empty and disconnected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecvError;

/// Why [`Receiver::try_recv`](super::Receiver::try_recv) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// The channel has no message, and no sender is waiting.
    Empty,
    /// The channel is empty and disconnected.
    Disconnected,
}

/// Why a receive with a time limit failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvTimeoutError {
    /// The time ran out.
    Timeout,
    /// The channel is empty and disconnected.
    Disconnected,
}

/// [`Select::try_select`](super::Select::try_select) found no operation ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrySelectError;

/// The time ran out before an operation could be selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectTimeoutError;

/// [`Select::try_ready`](super::Select::try_ready) found no operation ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TryReadyError;

/// The time ran out before an operation became ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadyTimeoutError;

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> TrySendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(message) | Self::Disconnected(message)) = self;
        message
    }

    /// Whether the channel was full.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full(_))
    }

    /// Whether the channel was disconnected.
    pub fn is_disconnected(&self) -> bool {
        !self.is_full()
    }
}

impl<T> SendTimeoutError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Timeout(message) | Self::Disconnected(message)) = self;
        message
    }

    /// Whether the time ran out.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_))
    }

    /// Whether the channel was disconnected.
    pub fn is_disconnected(&self) -> bool {
        !self.is_timeout()
    }
}

impl TryRecvError {
    /// Whether the channel was empty but still connected.
    pub fn is_empty(&self) -> bool {
        *self == Self::Empty
    }

    /// Whether the channel was disconnected.
    pub fn is_disconnected(&self) -> bool {
        *self == Self::Disconnected
    }
}

impl RecvTimeoutError {
    /// Whether the time ran out.
    pub fn is_timeout(&self) -> bool {
        *self == Self::Timeout
    }

    /// Whether the channel was disconnected.
    pub fn is_disconnected(&self) -> bool {
        *self == Self::Disconnected
    }
}

impl<T> From<SendError<T>> for TrySendError<T> {
    fn from(SendError(message): SendError<T>) -> Self {
        Self::Disconnected(message)
    }
}

impl<T> From<SendError<T>> for SendTimeoutError<T> {
    fn from(SendError(message): SendError<T>) -> Self {
        Self::Disconnected(message)
    }
}

impl From<RecvError> for TryRecvError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}

/// Makes each type an error with the given text. `Debug` is for those that hold a message, which may not have it.
macro_rules! errors {
    ($($name:ident $(<$message:ident>)?: |$error:pat_param| $display:expr $(, debug $debug:expr)?;)*) => {$(
        impl$(<$message: Send>)? Error for $name$(<$message>)? {}

        impl$(<$message>)? Display for $name$(<$message>)? {
            fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
                let $error = self;
                formatter.pad($display)
            }
        }

        $(impl<T> Debug for $name<T> {
            fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
                let $error = self;
                Debug::fmt($debug, formatter)
            }
        })?
    )*};
}

errors! {
    SendError<T>: |_| SEND_DISCONNECTED, debug "SendError(..)";
    TrySendError<T>: |error| if error.is_full() { "sending on a full channel" } else { SEND_DISCONNECTED },
        debug if error.is_full() { "Full(..)" } else { "Disconnected(..)" };
    SendTimeoutError<T>:
        |_error| if _error.is_timeout() { "timed out waiting on send operation" } else { SEND_DISCONNECTED },
        debug "SendTimeoutError(..)";
    RecvError: |_| RECV_DISCONNECTED;
    TryRecvError: |error| if error.is_empty() { "receiving on an empty channel" } else { RECV_DISCONNECTED };
    RecvTimeoutError: |error| match error {
        Self::Timeout => "timed out waiting on receive operation",
        Self::Disconnected => "channel is empty and disconnected",
    };
    TrySelectError: |_| "all operations in select would block";
    SelectTimeoutError: |_| "timed out waiting on select";
    TryReadyError: |_| "no operation in select is ready";
    ReadyTimeoutError: |_| "timed out waiting for an operation in select to become ready";
}
