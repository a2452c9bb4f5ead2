//! Running a function when a context ends.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use crate::chan::{self, Receiver};
use crate::sys::clock::Time;

impl Context {
    /// Runs `f` as a goroutine once the context has ended, unless it is [stopped](AfterFunc::stop) first. The goroutine
    /// starts now, and waits.
    ///
    /// ```
    /// let (ctx, cancel) = gosched::context::Context::background().with_cancel();
    /// let (tx, rx) = gosched::chan::bounded(1);
    /// ctx.after_func(move || tx.send("cleaned up").unwrap());
    /// cancel.cancel();
    /// assert_eq!(rx.recv(), Ok("cleaned up"));
    /// ```
    #[track_caller]
    #[doc(alias = "AfterFunc")]
    pub fn after_func(&self, f: impl FnOnce() + Send + 'static) -> AfterFunc {
        let shared = Arc::new(Shared { decided: AtomicBool::new(false), stopped: chan::signal(Time::NEVER) });
        if self.node.is_some() {
            let done = self.done();
            let shared = shared.clone();
            crate::go(move || {
                crate::select! {
                    recv(done) -> _ => if shared.decide() { f() },
                    recv(shared.stopped) -> _ => {}
                }
            });
        }
        AfterFunc { shared, context: self.clone() }
    }
}

struct Shared {
    /// Whoever sets it chooses whether the function runs. It orders nothing.
    decided: AtomicBool,
    stopped: Receiver<()>,
}

impl Shared {
    /// True for the first caller only.
    fn decide(&self) -> bool {
        !self.decided.swap(true, Relaxed)
    }
}

/// The right to call off a [`Context::after_func`]. Dropping it calls nothing off.
pub struct AfterFunc {
    shared: Arc<Shared>,
    context: Context,
}

impl AfterFunc {
    /// Keeps the function from running. Returns false if the context has ended, or it had already been stopped.
    pub fn stop(&self) -> bool {
        let stopped = self.context.err().is_none() && self.shared.decide();
        if stopped {
            chan::raise(&self.shared.stopped);
        }
        stopped
    }
}

impl fmt::Debug for AfterFunc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AfterFunc").finish_non_exhaustive()
    }
}
