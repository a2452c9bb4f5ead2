//! Channels, with the API of `crossbeam-channel`.
//!
//! Any number of senders and receivers may share a channel, and each may be a goroutine, a plain thread or an async
//! task. Messages arrive in order, and those who wait are served in order.
//!
//! ```
//! use gosched::chan;
//!
//! let (tx, rx) = chan::bounded(0);
//! gosched::go(move || (1..=3).try_for_each(|n| tx.send(n)));
//! assert_eq!(rx.iter().sum::<i32>(), 6);
//! ```
//!
//! A channel *disconnects* when its last sender or its last receiver is dropped, or when either end calls `close`.
//! From then on sends fail, and receives fail once the buffer is empty.
//!
//! | Go | Here |
//! |---|---|
//! | `make(chan T, n)` | [`bounded(n)`](bounded) |
//! | `c <- v` | [`tx.send(v)`](Sender::send), which returns an error where Go panics |
//! | `v, ok := <-c` | [`rx.recv()`](Receiver::recv) |
//! | `for v := range c` | `for v in rx` |
//! | `close(c)` | drop the senders, or [`tx.close()`](Sender::close) |
//! | a nil channel | [`never()`] |
//! | `time.After`, `time.Tick` | [`after`], [`tick`] |
//! | `select`, `reflect.Select` | [`select!`], [`Select`] |

// `sender` and `receiver` are the typed ends, and `future` is their async side. They share an untyped channel: `raw` has
// its memory and its waits, `state` the steps under its lock, and `queue` its buffer. `timer` has the channels that the
// clock feeds, `selection/` chooses among operations, and `permit` lets a select win a send before it has the message.

mod error;
#[cfg(goroutines)]
mod fed;
mod future;
mod permit;
mod queue;
mod raw;
mod receiver;
mod selection;
mod sender;
mod state;
mod timer;

use std::alloc::Layout;
use std::fmt;

pub use error::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError, SendTimeoutError, TryReadyError,
    TryRecvError, TrySelectError, TrySendError,
};
#[cfg(goroutines)]
pub(crate) use fed::{Feeder, fed};
pub use future::{RecvFuture, SendFuture};
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub use selection::{Select, SelectedOperation};
pub use sender::Sender;
pub use timer::{after, at, never, tick};
pub(crate) use timer::{raise, signal};

#[doc(inline)]
pub use crate::{select, select_biased};

#[doc(hidden)]
pub mod __select {
    pub use super::selection::macros::*;
}

/// Makes a channel that buffers up to `cap` messages. At capacity zero a send waits until a receiver takes it.
///
/// A large buffer takes memory only as it fills.
///
/// ```
/// use gosched::chan::{self, TrySendError};
///
/// let (tx, rx) = chan::bounded(1);
/// assert_eq!(tx.try_send('a'), Ok(()));
/// assert_eq!(tx.try_send('b'), Err(TrySendError::Full('b')));
/// assert_eq!(rx.recv(), Ok('a'));
/// ```
#[doc(alias = "make")]
pub fn bounded<T>(cap: usize) -> (Sender<T>, Receiver<T>) {
    channel(Some(cap))
}

/// Makes a channel whose sends never wait. Its buffer gives memory back as it drains.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    channel(None)
}

#[inline]
fn channel<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = raw::Handle::new(Layout::new::<T>(), capacity, None);
    // SAFETY: the channel is made for `T`, and counts one end of each kind.
    unsafe { (Sender::new(channel), Receiver::new(channel)) }
}

/// Implements `Debug` by name alone, as messages need not have it.
macro_rules! debug_by_name {
    ($($name:ident <$($lifetime:lifetime)? $($message:ident)?>),*) => {$(
        impl<$($message)?> fmt::Debug for $name<$($lifetime,)? $($message)?> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(concat!(stringify!($name), " { .. }"))
            }
        }
    )*};
}

debug_by_name!(Sender<T>, Receiver<T>, Iter<'_ T>, TryIter<'_ T>, IntoIter<T>, SendFuture<'_ T>, RecvFuture<'_ T>);
debug_by_name!(Select<'_>, SelectedOperation<'_>);
