//! A response's body as hyper gets it. Polling it never runs the application's code, and so never blocks a connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use gosched::context::Cancel;
use http_body::{Body as HttpBody, Frame, SizeHint};

use super::pipe::Pipe;
use crate::link::{Count, Hold};

/// What a handler's goroutine makes of a response's body.
pub(crate) enum Content {
    Whole(Bytes),
    Streamed { pipe: Pipe, length: Option<u64> },
}

/// A request that has not been answered in full. Dropping it ends the request's context.
pub(crate) struct Exchange {
    pub(crate) busy: Hold,
    pub(crate) cancel: Option<Cancel>,
}

pub(crate) struct Outgoing {
    content: Content,
    /// Held back for one poll, in which hyper writes what came before it.
    failure: Option<io::Error>,
    exchange: Exchange,
}

impl Outgoing {
    pub(crate) fn new(content: Content, exchange: Exchange) -> Outgoing {
        Outgoing { content, failure: None, exchange }
    }

    fn chunk(&self, bytes: Bytes) -> Chunk {
        let link = &self.exchange.busy.link;
        let unsent = link.hold(Count::Unsent);
        if link.is_http2.get() {
            // A stream is a task of its own, and if it has no window then h2 wakes nobody.
            link.wake();
        }
        Chunk { bytes, unsent }
    }
}

impl HttpBody for Outgoing {
    type Data = Chunk;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let this = self.get_mut();
        if let Some(error) = this.failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let next = match &mut this.content {
            Content::Whole(bytes) if bytes.is_empty() => None,
            Content::Whole(bytes) => Some(Ok(Frame::data(std::mem::take(bytes)))),
            Content::Streamed { pipe, .. } => ready!(Pin::new(pipe).poll_frame(cx)),
        };
        match next.transpose() {
            Ok(frame) => Poll::Ready(frame.map(|frame| Ok(frame.map_data(|bytes| this.chunk(bytes))))),
            Err(error) => {
                tracing::warn!(%error, "a response's body failed");
                this.failure = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.content, Content::Whole(bytes) if bytes.is_empty())
    }

    /// hyper asks only before the first frame.
    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Streamed { length, .. } => length.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

/// Bytes that tell their connection as hyper takes them. That is how it knows of a client that has stopped reading,
/// whether the socket is full or HTTP/2's window is.
pub(crate) struct Chunk {
    bytes: Bytes,
    unsent: Hold,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        if count > 0 {
            self.unsent.link.sent.set();
        }
        self.bytes.advance(count);
    }
}
