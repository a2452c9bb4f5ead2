//! A blocking stream over a connection that has left HTTP.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use gosched::Sleep;
use hyper::rt::{Read as _, ReadBuf, Write as _};

use crate::lock;
use crate::race::unless;
use crate::settings::addable;

type Stream = hyper::upgrade::Upgraded;

/// A connection that [`on_upgrade`](crate::RequestExt::on_upgrade) has handed over. It is used as a `TcpStream` is.
///
/// Clones share the connection, so one goroutine can read while others write, over TLS too. A `write` sends all of its
/// bytes before another begins, unless it times out. The connection closes when the last clone is dropped.
///
/// A shutdown waits for it as for a request, and closes it when the grace period runs out. To leave sooner, watch the
/// context that you gave to the server.
#[derive(Clone)]
pub struct Upgraded(Arc<Shared>);

struct Shared {
    /// Locked only during a poll.
    stream: Mutex<Stream>,
    waiters: Arc<Waiters>,
    sides: [Side; 2],
}

#[derive(Default)]
struct Side {
    /// Locked for the whole of a call.
    turn: Mutex<()>,
    timeout: Mutex<Option<Duration>>,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// Wakes both the reader and the writer. Under TLS a read may write, and its waker then takes the place of the writer's.
#[derive(Default)]
struct Waiters([AtomicWaker; 2]);

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(AtomicWaker::wake);
    }
}

impl Upgraded {
    pub(crate) fn new(stream: Stream) -> Upgraded {
        Upgraded(Arc::new(Shared { stream: Mutex::new(stream), waiters: Arc::default(), sides: Default::default() }))
    }

    /// Makes a read fail with [`WouldBlock`](io::ErrorKind::WouldBlock) once it has waited this long, as a `TcpStream`'s
    /// does. There is no limit at first.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        *lock(&self.0.sides[Direction::Read as usize].timeout) = timeout;
    }

    /// The same for a write. The server's [`stall_timeout`](crate::Server::stall_timeout) applies in any case.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        *lock(&self.0.sides[Direction::Write as usize].timeout) = timeout;
    }

    /// Tells the client that nothing more will be written. Reading goes on.
    pub fn shutdown_write(&self) -> io::Result<()> {
        self.wait_for(Direction::Write, |stream, cx| stream.poll_shutdown(cx))
    }

    fn wait_for<T>(
        &self,
        direction: Direction,
        mut call: impl FnMut(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let side = &self.0.sides[direction as usize];
        let _turn = lock(&side.turn);
        let timeout = *lock(&side.timeout);
        let both = Waker::from(self.0.waiters.clone());
        let work = pin!(poll_fn(|cx| {
            self.0.waiters.0[direction as usize].register(cx.waker());
            call(Pin::new(&mut *lock(&self.0.stream)), &mut Context::from_waker(&both))
        }));
        let result = match timeout {
            Some(timeout) => gosched::block_on(unless(work, pin!(Sleep::new(addable(timeout))))),
            None => Some(gosched::block_on(work)),
        };
        result.unwrap_or_else(|| Err(io::ErrorKind::WouldBlock.into()))
    }
}

impl Read for &Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        let mut buf = ReadBuf::new(buf);
        self.wait_for(Direction::Read, |stream, cx| stream.poll_read(cx, buf.unfilled()))?;
        Ok(buf.filled().len())
    }
}

impl Write for &Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let mut taken = 0;
        let result = self.wait_for(Direction::Write, |mut stream, cx| {
            while taken < buf.len() {
                match ready!(stream.as_mut().poll_write(cx, &buf[taken..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => taken += count,
                }
            }
            stream.poll_flush(cx)
        });
        match result {
            Err(error) if taken == 0 => Err(error),
            _ => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait_for(Direction::Write, |stream, cx| stream.poll_flush(cx))
    }
}

impl Read for Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }
}

impl Write for Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl Drop for Shared {
    /// TLS says goodbye, if that takes no waiting.
    fn drop(&mut self) {
        let _ = Pin::new(&mut *lock(&self.stream)).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl std::fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
