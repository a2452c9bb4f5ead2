//! A request's body as it arrives: its time limit, and what becomes of the part that nobody reads.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use gosched::Sleep;
use gosched::chan::{self, Receiver, Sender};
use http_body::{Body as HttpBody, SizeHint};
use hyper::body::Incoming;

use super::{Body, Next, Source};
use crate::link::{Count, Hold, Link};
use crate::lock;

/// An HTTP/1 connection discards this much of an unread body, so as to serve another request. With more, it closes.
pub(crate) const MAX_LEFTOVER: u64 = 256 << 10;

pub(crate) struct Arriving {
    /// `None` once it has ended or failed.
    open: Option<Open>,
    /// Runs while the reader waits for the client.
    stall: Option<Sleep>,
    unread: Unread,
    /// Dropped when the first of it arrives.
    awaited: Option<Sender<()>>,
}

struct Open {
    body: Incoming,
    busy: Hold,
}

/// What happens to the rest of a body that is dropped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unread {
    DiscardIfSmall,
    Refuse,
}

impl Arriving {
    pub(crate) fn new(body: Incoming, link: &Arc<Link>, unread: Unread) -> Arriving {
        Arriving { open: Some(Open { body, busy: link.hold(Count::Busy) }), stall: None, unread, awaited: None }
    }

    /// A channel that disconnects when the first of the body has arrived, or it has been dropped.
    pub(crate) fn beginning(&mut self) -> Receiver<()> {
        let (awaited, beginning) = chan::bounded(0);
        self.awaited = Some(awaited);
        beginning
    }

    pub(crate) fn into_body(self) -> Body {
        Body::from_source(Source::Frames(Box::pin(self)))
    }

    fn close(&mut self, unread: Unread) {
        let Some(Open { body, busy }) = self.open.take() else { return };
        let link = busy.link.clone();
        if link.is_http2.get() || body.is_end_stream() {
            drop(body);
        } else if unread == Unread::DiscardIfSmall && body.size_hint().lower() <= MAX_LEFTOVER {
            *lock(&link.leftover) = Some(body);
            link.has_leftover.set();
        } else {
            link.has_unread_body.set();
            drop(body);
        }
        drop(busy);
        link.wake();
    }

    /// For a body that has nothing more to give.
    fn finish(&mut self) {
        if let Some(link) = self.open.take().map(|open| open.busy.link.clone()) {
            link.wake();
        }
    }
}

impl HttpBody for Arriving {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let this = self.get_mut();
        let Some(open) = &mut this.open else { return Poll::Ready(None) };
        let Poll::Ready(next) = Pin::new(&mut open.body).poll_frame(cx) else {
            let limit = open.busy.link.settings().stall_timeout;
            ready!(Pin::new(this.stall.get_or_insert_with(|| Sleep::new(limit))).poll(cx));
            this.close(Unread::Refuse);
            let problem = format!("the client sent none of the request's body for {limit:?}");
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, problem))));
        };
        this.stall = None;
        this.awaited = None;
        match &next {
            Some(Ok(_)) if !open.body.is_end_stream() => {}
            Some(Ok(_)) | None => this.finish(),
            Some(Err(_)) => this.close(Unread::Refuse),
        }
        Poll::Ready(next.map(|frame| frame.map_err(explain)))
    }

    fn is_end_stream(&self) -> bool {
        self.open.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.open.as_ref().map_or(SizeHint::with_exact(0), |open| open.body.size_hint())
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        self.close(self.unread);
    }
}

/// hyper's own message says only that a body failed. Its source says how.
fn explain(error: hyper::Error) -> io::Error {
    let cause = error.source().unwrap_or(&error);
    let kind = cause.downcast_ref::<io::Error>().map_or(io::ErrorKind::ConnectionAborted, io::Error::kind);
    io::Error::new(kind, format!("cannot read the request's body: {cause}"))
}
