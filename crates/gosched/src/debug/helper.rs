//! A plain thread that works until it is told to finish.

use std::ffi::CStr;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crate::sched::as_thread;
use crate::sched::os_thread::helpers;

/// Dropping it ends the work too, and waits for that.
pub(super) struct Helper<T> {
    stop: Option<Sender<()>>,
    result: Receiver<T>,
}

/// Tells a helper when to finish.
pub(super) struct Stop(Receiver<()>);

impl Stop {
    /// Sleeps for `pause`, unless the time to finish comes first. Says whether to go on.
    pub(super) fn rest(&self, pause: Duration) -> bool {
        self.0.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
    }
}

impl<T: Send + 'static> Helper<T> {
    pub(super) fn start(name: &'static CStr, work: impl FnOnce(Stop) -> T + Send + 'static) -> io::Result<Helper<T>> {
        let ((stop, stopped), (done, result)) = (channel(), channel());
        helpers::spawn(name, move || drop(done.send(work(Stop(stopped)))))?;
        Ok(Helper { stop: Some(stop), result })
    }

    /// # Panics
    /// If the work did.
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
