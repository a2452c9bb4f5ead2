//! A plain thread that works until it is told to finish.

#![forbid(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use crate::sched::as_thread;
use crate::sched::os_thread::helpers;

/// A handle on the thread. Dropping it tells the thread to finish, and waits until it has.
pub(super) struct Helper<T> {
    stop: Option<Sender<()>>,
    result: Receiver<T>,
}

/// Tells a helper when to finish.
pub(super) struct Stop(Receiver<()>);

impl Stop {
    /// Sleeps for `pause`, or until the helper is told to finish.
    pub(super) fn sleep(&self, pause: Duration) {
        // `is_requested` tells which of the two it was.
        let _ = self.0.recv_timeout(pause);
    }

    pub(super) fn is_requested(&self) -> bool {
        self.0.try_recv() == Err(TryRecvError::Disconnected)
    }
}

impl<T: Send + 'static> Helper<T> {
    pub(super) fn start(name: &'static CStr, work: impl FnOnce(Stop) -> T + Send + 'static) -> io::Result<Helper<T>> {
        let (stop, stopped) = channel();
        let (done, result) = channel();
        helpers::spawn(name, move || drop(done.send(work(Stop(stopped)))))?;
        Ok(Helper { stop: Some(stop), result })
    }

    /// Tells the thread to finish, and returns its result.
    ///
    /// # Panics
    /// If the thread has panicked.
    pub(super) fn finish(mut self) -> T {
        self.wait().expect("the helper thread has panicked")
    }
}

impl<T> Helper<T> {
    fn wait(&mut self) -> Option<T> {
        self.stop = None;
        // Without parking, and with a timeout: a goroutine that only a helper can wake would look deadlocked.
        as_thread(|| self.result.recv_timeout(Duration::from_secs(u32::MAX.into())).ok())
    }
}

impl<T> Drop for Helper<T> {
    fn drop(&mut self) {
        self.wait();
    }
}
