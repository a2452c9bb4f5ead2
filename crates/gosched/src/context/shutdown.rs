//! A context that a request to stop the process ends.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::{Cancel, Context, Error};
use crate::signal::{Delivery, Signal, Subscription};

impl Context {
    /// As [`with_cancel`](Self::with_cancel), and the child also ends when the process gets SIGINT (Ctrl-C) or SIGTERM.
    /// Its [`cause`](Self::cause) is then that [`Signal`].
    ///
    /// Once the child has ended, for whatever reason, the two signals do what they did before. So a second Ctrl-C ends a
    /// program that is slow to shut down. [`signal`](crate::signal) has the rules, and other signals.
    ///
    /// ```
    /// # #[cfg(unix)] {
    /// use gosched::context::Context;
    /// use std::time::Duration;
    ///
    /// let (ctx, _cancel) = Context::background().with_shutdown_signals();
    /// # assert!(std::process::Command::new("sh").args(["-c", "kill $PPID"]).status().unwrap().success());
    /// while ctx.sleep(Duration::from_secs(1)).is_ok() {
    ///     println!("still serving");
    /// }
    /// assert_eq!(ctx.cause().unwrap().to_string(), "SIGTERM");
    /// # }
    /// ```
    ///
    /// # Panics
    /// If the thread that delivers signals cannot start.
    #[track_caller]
    #[doc(alias = "NotifyContext", alias = "ctrl_c")]
    #[must_use = "dropping the `Cancel` ends the context"]
    pub fn with_shutdown_signals(&self) -> (Context, Cancel) {
        let (context, cancel) = self.with_cancel();
        let node = cancel.0.clone();
        let end = move |signal| {
            node.cancel(Some(Arc::new(signal)));
            if node.error() == Some(Error::DeadlineExceeded) { Delivery::Expired } else { Delivery::Taken }
        };
        match Subscription::new([Signal::INT, Signal::TERM].into(), end) {
            Ok(subscription) => cancel.0.keep_until_end(subscription),
            Err(error) => panic!("gosched: cannot wait for a signal to shut down: {error}"),
        }
        (context, cancel)
    }
}
