//! Signals as messages on a channel: Go's `os/signal`.
//!
//! To stop on Ctrl-C or SIGTERM, [`with_shutdown_signals`](crate::context::Context::with_shutdown_signals) is enough.
//!
//! ```
//! # #[cfg(unix)] {
//! use gosched::signal::{self, Signal};
//!
//! let hangups = signal::subscribe([Signal::HUP])?;
//! # assert!(std::process::Command::new("sh").args(["-c", "kill -HUP $PPID"]).status()?.success());
//! assert_eq!(hangups.recv(), Ok(Signal::HUP)); // time to reload the settings
//! # }
//! # std::io::Result::Ok(())
//! ```
//!
//! While a signal has subscribers, each of them gets it, and its default action is not taken. A handler that was
//! installed earlier, such as Tokio's, still runs. When the last subscriber has gone, the signal does what it did
//! before. No signal is blocked and no descriptor is inherited, so child processes are not affected.
//!
//! A [simulation](crate::guide::testing) gets no signals: there, a subscription is silent and catches nothing.

// The files:
//
// - `number`: `Signal`, and which ones may be caught.
// - `subscribers`: who wants which signal, and the thread that tells them.
// - `catcher`: the handler, and the actions that it replaces.
// - `bell`: how the handler wakes that thread.

#[cfg_attr(not(goroutines), path = "bell_portable.rs")]
mod bell;
#[cfg_attr(not(unix), path = "catcher_windows.rs")]
mod catcher;
mod number;
mod subscribers;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

pub use number::Signal;
pub(crate) use subscribers::{Delivery, Subscription};

use crate::chan::{self, Receiver};

/// Past this many unread messages, a signal that repeats is merged with its last one.
const UNMERGED: usize = 128;

/// Catches `signals`, and sends them to a channel until the result is dropped.
///
/// As with a handler, several of one signal that come close together may arrive as one.
///
/// # Errors
/// [`InvalidInput`](io::ErrorKind::InvalidInput) if there are no signals, or if one of them is not a signal, cannot be
/// caught (SIGKILL, SIGSTOP), reports a fault (such as SIGSEGV), or is needed by the runtime (SIGURG, SIGPROF). Nothing
/// is caught then. It also fails if the thread that delivers signals cannot start.
#[doc(alias = "Notify")]
pub fn subscribe(signals: impl IntoIterator<Item = Signal>) -> io::Result<Signals> {
    let (sender, receiver) = chan::unbounded();
    // What has been sent since the channel last had room, all of which is therefore unread.
    let overflow = Mutex::new(BTreeSet::new());
    let subscription = Subscription::new(signals.into_iter().collect(), move |signal| {
        let mut overflow = overflow.lock().unwrap_or_else(PoisonError::into_inner);
        if sender.len() < UNMERGED {
            overflow.clear();
        }
        if overflow.insert(signal) {
            // It fails only if the subscriber has closed the channel.
            let _ = sender.send(signal);
        }
        Delivery::Taken
    })?;
    Ok(Signals { receiver, _subscription: subscription })
}

/// A [`Receiver`] of signals, which also works in [`select!`](crate::select). Dropping it ends the subscription, and
/// disconnects any clones of the receiver.
#[must_use = "dropping it stops catching the signals"]
pub struct Signals {
    receiver: Receiver<Signal>,
    _subscription: Subscription,
}

impl Deref for Signals {
    type Target = Receiver<Signal>;

    fn deref(&self) -> &Receiver<Signal> {
        &self.receiver
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").field("unread", &self.len()).finish_non_exhaustive()
    }
}
