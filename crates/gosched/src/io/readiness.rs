//! Channels that a descriptor feeds.

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, ready};

use crate::chan::{self, Feeder, Receiver};
use crate::fd::{Place, Want, Watch};
use crate::go_async;

/// Makes a receiver that gets one message once a read or an accept would not wait. The end of a stream and an error
/// count, and a regular file is always ready.
///
/// Like [`chan::after`], it works in a `select!`, with a timeout and with `recv_async`, and then stays open and empty.
/// Closing the descriptor delivers the message too. So does a failure to wait for it, as when the kernel is short of memory.
///
/// A stackless goroutine does the waiting. Dropping the receiver ends it.
///
/// ```
/// use std::io::Write;
/// use std::time::Duration;
///
/// let (reader, mut writer) = std::io::pipe()?;
/// let readable = gosched::io::readable(&reader);
/// assert!(readable.recv_timeout(Duration::from_millis(5)).is_err());
/// writer.write_all(b"x")?;
/// readable.recv().unwrap();
/// # std::io::Result::Ok(())
/// ```
///
/// # Panics
/// Where [`go_async`] would, on a thread that has its own table of descriptors, and in a simulation if the descriptor was
/// made outside it.
#[track_caller]
#[must_use = "dropping the receiver calls the wait off"]
pub fn readable(descriptor: &impl AsFd) -> Receiver<()> {
    when_ready(descriptor.as_fd(), Want::Read)
}

/// As [`readable`], once a write would not wait.
///
/// ```
/// let (_reader, writer) = std::io::pipe()?;
/// assert!(gosched::io::writable(&writer).try_recv().is_ok());
/// # std::io::Result::Ok(())
/// ```
///
/// # Panics
/// Where `readable` would.
#[track_caller]
#[must_use = "dropping the receiver calls the wait off"]
pub fn writable(descriptor: &impl AsFd) -> Receiver<()> {
    when_ready(descriptor.as_fd(), Want::Write)
}

#[track_caller]
fn when_ready(descriptor: BorrowedFd<'_>, want: Want) -> Receiver<()> {
    let watch = match Watch::new(descriptor) {
        Ok(watch) => watch,
        Err(error) => panic!("gosched: {error}"),
    };
    let (feeder, receiver) = chan::fed();
    let seen = watch.events();
    if watch.is_ready(want) {
        feeder.feed();
        return receiver;
    }
    let mut wait = Wait { watch, want, seen, place: Place::default(), feeder };
    go_async(poll_fn(move |context| wait.poll(context)));
    receiver
}

struct Wait {
    watch: Watch,
    want: Want,
    /// The count of events before the descriptor was last found not to be ready.
    seen: u32,
    place: Place,
    feeder: Feeder,
}

impl Wait {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.feeder.poll_unwanted(context.waker()).is_ready() {
            return Poll::Ready(());
        }
        while !self.watch.is_closed()
            && ready!(self.place.wait(&self.watch, self.want, self.seen, context.waker())).is_ok()
        {
            self.seen = self.watch.events();
            if self.watch.is_ready(self.want) {
                break;
            }
        }
        self.feeder.feed();
        Poll::Ready(())
    }
}
