//! A descriptor on which a future does its own I/O.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use super::waiting::{Waiting, lock};
use crate::fd::{Want, Watch};

/// A descriptor in non-blocking mode, for a future to read, write or accept on.
///
/// Each method either has a result, or arranges for the task to be woken. Under [`go_async`](crate::go_async) that takes
/// no system call beyond the I/O itself, and after the first wait no allocation. Other executors work too, at the cost
/// of a short-lived goroutine for each wait.
///
/// One task may wait to read, another to write, and a third for a hang-up. Of two that wait for the same thing, only the
/// later is woken.
///
/// ```
/// use gosched::io::Polled;
/// use std::future::poll_fn;
/// use std::io::Write;
/// use std::os::unix::net::UnixStream;
///
/// let (socket, mut peer) = UnixStream::pair()?;
/// let socket = Polled::new(socket)?;
/// let reader = gosched::go_async(async move {
///     let mut buffer = [0; 16];
///     poll_fn(|context| socket.poll_read(context, &mut buffer)).await
/// });
/// peer.write_all(b"hello")?;
/// assert_eq!(reader.join().unwrap()?, 5);
/// # std::io::Result::Ok(())
/// ```
#[doc(alias = "AsyncFd", alias = "Async")]
pub struct Polled<T> {
    /// One for each [`Want`]. They are dropped first, so that no wait outlasts the descriptor.
    sides: [Side; 3],
    watch: Watch,
    inner: T,
}

#[derive(Default)]
struct Side {
    /// One more than the count of events at which a try last found nothing, or zero. It orders nothing.
    exhausted_at: AtomicU64,
    waiting: Mutex<Waiting>,
}

impl Side {
    #[inline]
    fn is_exhausted_at(&self, events: u32) -> bool {
        self.exhausted_at.load(Relaxed) == u64::from(events) + 1
    }

    #[inline]
    fn note_exhausted_at(&self, events: u32) {
        self.exhausted_at.store(u64::from(events) + 1, Relaxed);
    }
}

impl<T: AsFd> Polled<T> {
    /// Puts the descriptor in non-blocking mode, which its duplicates share.
    pub fn new(inner: T) -> io::Result<Polled<T>> {
        let watch = Watch::new(inner.as_fd())?;
        watch.set_non_blocking()?;
        Ok(Polled { sides: Default::default(), watch, inner })
    }

    /// What was given to [`new`](Self::new).
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Calls off every wait, and gives the descriptor back. It is still in non-blocking mode.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Reads from a socket.
    pub fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        // SAFETY: only the kernel writes to it, and so nothing becomes uninitialised.
        self.poll_read_uninit(context, unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) })
    }

    /// As [`poll_read`](Self::poll_read). It initialises as many bytes as it returns.
    pub fn poll_read_uninit(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [MaybeUninit<u8>],
    ) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.poll_with(context, Want::Read, |_| self.watch.receive(buffer))
    }

    /// Writes to a socket. It raises no SIGPIPE.
    pub fn poll_write(&self, context: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(buffer)])
    }

    /// As [`poll_write`](Self::poll_write), from several buffers.
    pub fn poll_write_vectored(&self, context: &mut Context<'_>, buffers: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll_with(context, Want::Write, |_| self.watch.send(buffers))
    }

    /// Makes any call that reads or accepts. If that fails with `WouldBlock`, this waits until another is worth making.
    ///
    /// ```
    /// # use std::net::{TcpListener, TcpStream};
    /// let listener = gosched::io::Polled::new(TcpListener::bind("127.0.0.1:0")?)?;
    /// let client = TcpStream::connect(listener.get_ref().local_addr()?)?;
    /// let accepted = std::future::poll_fn(|context| listener.poll_read_with(context, TcpListener::accept));
    /// assert_eq!(gosched::block_on(accepted)?.1, client.local_addr()?);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn poll_read_with<R>(
        &self,
        context: &mut Context<'_>,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_with(context, Want::Read, call)
    }

    /// As [`poll_read_with`](Self::poll_read_with), for a call that writes.
    pub fn poll_write_with<R>(
        &self,
        context: &mut Context<'_>,
        call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_with(context, Want::Write, call)
    }

    /// Ready if a read is worth trying, which it is until one of the methods here has found nothing more to read. So a
    /// task can wait without a buffer.
    pub fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_worth_trying(context, Want::Read).map_ok(drop)
    }

    /// As [`poll_read_ready`](Self::poll_read_ready), for a write.
    pub fn poll_write_ready(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_worth_trying(context, Want::Write).map_ok(drop)
    }

    /// Ready once the peer has stopped sending or the connection has failed, even if there is data left to read. It is
    /// ready too if the descriptor cannot be waited for.
    pub fn poll_hang_up(&self, context: &mut Context<'_>) -> Poll<()> {
        let check = |_: &T| {
            let has_hung_up = self.watch.may_have_hung_up() && self.watch.is_ready(Want::HangUp);
            if has_hung_up { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        };
        self.poll_with(context, Want::HangUp, check).map(drop)
    }

    #[inline]
    fn poll_with<R>(
        &self,
        context: &mut Context<'_>,
        want: Want,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        loop {
            let events = ready!(self.poll_worth_trying(context, want))?;
            match call(&self.inner) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.sides[want as usize].note_exhausted_at(events)
                }
                result => return Poll::Ready(result),
            }
        }
    }

    /// Gives the count of events, once that has moved since a try last found nothing.
    #[inline]
    fn poll_worth_trying(&self, context: &mut Context<'_>, want: Want) -> Poll<io::Result<u32>> {
        let side = &self.sides[want as usize];
        let events = self.watch.events();
        if side.is_exhausted_at(events) || want == Want::Read && self.watch.is_empty_at(events) {
            if self.watch.is_closed() {
                return Poll::Ready(Err(io::Error::other(
                    "the descriptor has been closed or replaced behind its owner",
                )));
            }
            ready!(lock(&side.waiting).wait(&self.watch, want, events, context.waker()))?;
            return Poll::Ready(Ok(self.watch.events()));
        }
        Poll::Ready(Ok(events))
    }
}

impl<T: AsFd> AsFd for Polled<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for Polled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Polled").field(&self.inner).finish()
    }
}
