//! TLS over the socket. tokio-rustls drives rustls, and takes only the traits from Tokio.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::rt::ReadBufCursor;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::{Plain, Socket, Stream, Transport};
use crate::link::Link;
use crate::{Peer, Tls};

impl Transport {
    /// Shakes hands. A client that turns out to speak plain HTTP gets a plain transport, so that it can be told.
    pub(in crate::connection) async fn secure(socket: Socket, link: &Arc<Link>, tls: &Tls) -> io::Result<Transport> {
        let mut first = [0];
        if poll_fn(|cx| socket.poll_read(cx, &mut first)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // A method begins with a capital, and no TLS record does.
        if first[0].is_ascii_uppercase() {
            let mut transport = Transport::plain(socket, link.clone());
            transport.put_back(&first);
            return Ok(transport);
        }
        let plain = Plain { socket, link: link.clone() };
        // Boxed, so that a client that sends nothing costs little.
        let stream = Box::pin(tls.0.accept_with(plain, |session| drop(session.read_tls(&mut &first[..])))).await?;
        if let Some(chain) = stream.get_ref().1.peer_certificates()
            && let Some(peer) = link.context.value::<Peer>()
        {
            peer.certificates.get_or_init(|| chain.to_vec());
        }
        Ok(Transport { stream: Box::new(stream), unread: Bytes::new(), link: link.clone() })
    }

    pub(in crate::connection) fn is_secure(&self) -> bool {
        self.stream.is_secure()
    }
}

impl Stream for TlsStream<Plain> {
    fn poll_read(&mut self, cx: &mut Context<'_>, mut buf: ReadBufCursor<'_>) -> Poll<io::Result<usize>> {
        let bytes = ready!(Pin::new(&mut *self).poll_fill_buf(cx))?;
        let count = bytes.len().min(buf.remaining());
        buf.put_slice(&bytes[..count]);
        Pin::new(self).consume(count);
        Poll::Ready(Ok(count))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_flush(Pin::new(self), cx)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_shutdown(Pin::new(self), cx)
    }

    fn is_secure(&self) -> bool {
        true
    }
}

impl AsyncRead for Plain {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // rustls has initialised its buffer already.
        self.socket.poll_read(cx, buf.initialize_unfilled()).map_ok(|count| buf.advance(count))
    }
}

impl AsyncWrite for Plain {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Stream::poll_write(self.get_mut(), cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Stream::poll_write(self.get_mut(), cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Stream::poll_flush(self.get_mut(), cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Stream::poll_shutdown(self.get_mut(), cx)
    }
}
