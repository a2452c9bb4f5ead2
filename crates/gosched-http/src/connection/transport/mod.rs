//! The stream that hyper reads and writes: a socket, perhaps under TLS, that tells its connection what happens to it.

#[cfg(feature = "tls")]
mod secure;

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};

use super::Socket;
use crate::link::Link;

/// Up to this size, joining a response's head and body costs less than having the kernel gather them.
const SMALL_WRITE: usize = 1 << 10;

pub(super) struct Transport {
    stream: Box<dyn Stream>,
    /// Bytes that were read before hyper had the stream.
    unread: Bytes,
    link: Arc<Link>,
}

trait Stream: Send {
    fn poll_read(&mut self, cx: &mut Context<'_>, buf: ReadBufCursor<'_>) -> Poll<io::Result<usize>>;
    fn poll_write(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
    #[cfg(feature = "tls")]
    fn is_secure(&self) -> bool;
}

impl Transport {
    pub(super) fn plain(socket: Socket, link: Arc<Link>) -> Transport {
        Transport { stream: Box::new(Plain { socket, link: link.clone() }), unread: Bytes::new(), link }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// Makes `bytes` the next to be read. It copies them, so that the buffer that they are in can be freed.
    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Adds to what is unread, and holds no buffer while it waits. False at the end of the stream, or on an error.
    pub(super) fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut space = [MaybeUninit::uninit(); 2 << 10];
        let mut buf = ReadBuf::uninit(&mut space);
        let Ok(1..) = ready!(self.stream.poll_read(cx, buf.unfilled())) else { return Poll::Ready(false) };
        self.unread = [&self.unread, buf.filled()].concat().into();
        Poll::Ready(true)
    }

    /// Ends the stream properly, if that takes no waiting.
    pub(super) fn say_goodbye(&mut self) {
        let _ = self.stream.poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl Read for Transport {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, mut buf: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(self.stream.poll_read(cx, buf))?;
        } else {
            let count = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread[..count]);
            self.unread.advance(count);
            if self.unread.is_empty() {
                self.unread = Bytes::new();
            }
        }
        self.link.received.set();
        Poll::Ready(Ok(()))
    }
}

impl Write for Transport {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.poll_write(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.poll_write(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_shutdown(cx)
    }
}

/// The socket itself.
struct Plain {
    socket: Socket,
    link: Arc<Link>,
}

impl Stream for Plain {
    #[allow(unsafe_code, reason = "zeroing hyper's buffer for each read would cost more than parsing the request")]
    fn poll_read(&mut self, cx: &mut Context<'_>, mut buf: ReadBufCursor<'_>) -> Poll<io::Result<usize>> {
        // SAFETY: `poll_read_uninit` only writes bytes from the socket.
        let count = ready!(self.socket.poll_read_uninit(cx, unsafe { buf.as_mut() }))?;
        // SAFETY: it has initialised that many.
        unsafe { buf.advance(count) };
        Poll::Ready(Ok(count))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let result = match bufs {
            [head, body] if head.len() + body.len() <= SMALL_WRITE => {
                let mut space = [MaybeUninit::uninit(); SMALL_WRITE];
                let mut joined = ReadBuf::uninit(&mut space);
                joined.unfilled().put_slice(head);
                joined.unfilled().put_slice(body);
                self.socket.poll_write(cx, joined.filled())
            }
            _ => self.socket.poll_write_vectored(cx, bufs),
        };
        // After an upgrade the writer is not the connection's task, which must hear of each change.
        if result.is_pending() != self.link.is_write_blocked.get() {
            if result.is_pending() {
                self.link.is_write_blocked.set();
            } else {
                self.link.is_write_blocked.take();
                self.link.sent.set();
            }
            self.link.wake();
        }
        result
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.get_ref().shutdown(std::net::Shutdown::Write))
    }

    #[cfg(feature = "tls")]
    fn is_secure(&self) -> bool {
        false
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        self.link.is_released.set();
        self.link.wake();
    }
}
