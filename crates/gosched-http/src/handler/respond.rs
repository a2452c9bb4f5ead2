//! Making a response fit to send. It happens on the request's goroutine, since any call on a body may block.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use gosched::Sleep;
use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};
use http_body::{Body as HttpBody, Frame};
use tokio::sync::mpsc::Sender;

use super::Job;
use super::tower::with_tokio;
use crate::body::Next;
use crate::body::outgoing::Content;
use crate::body::pipe::{self, Piece};
use crate::race::unless;
use crate::{Body, Response};

/// How long a future may stay pending for a client that has hung up. That client may have left, or still be reading.
const PATIENCE: Duration = Duration::from_millis(500);

/// How long a response's head is held back for the sake of a `100 Continue`. Clients wait about as long for one.
const TIME_TO_CONTINUE: Duration = Duration::from_secs(1);

impl Job {
    pub(super) fn respond(mut self, response: Response) -> http::Response<Content> {
        let (mut head, body) = response.into_parts();
        let length = body.size_hint().exact();
        // hyper would send these bodies over HTTP/2.
        let content = if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            Content::Whole(Bytes::new())
        } else if self.method == Method::HEAD {
            if let Some(length @ 1..) = length {
                head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
            }
            Content::Whole(Bytes::new())
        } else {
            let continued = self.continued.take();
            let content = self.content_of(body, length);
            // The stream may be made from the request's body, and hyper cannot ask for that after the response's head.
            if let (Content::Streamed { .. }, Some(continued)) = (&content, continued) {
                let _ = continued.recv_timeout(TIME_TO_CONTINUE);
            }
            content
        };
        http::Response::from_parts(head, content)
    }

    fn content_of(self, mut body: Body, length: Option<u64>) -> Content {
        if let Some(producer) = body.take_producer() {
            return Content::Streamed { pipe: pipe::produce(producer, self), length };
        }
        if body.is_end_stream() {
            return Content::Whole(Bytes::new());
        }
        // A body of known length is usually one frame in memory. Any other may take long, and the head must not wait.
        let mut first = Poll::Pending;
        if length.is_some() {
            first = Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(Some(Ok(frame))) = &mut first
                && let Some(data) = frame.data_mut()
                && body.is_end_stream()
            {
                return Content::Whole(std::mem::take(data));
            }
        }
        let (sender, pipe) = pipe::new();
        let link = self.running.link.clone();
        // If it cannot start, the pipe reports that.
        let _ = gosched::Builder::new().go_async(with_tokio(link, async move {
            let last = self.pump(first, body, &sender).await;
            drop(self);
            sender.send(last?).await.ok()
        }));
        Content::Streamed { pipe, length }
    }

    /// Sends all of the body but its last piece, which it returns. `None` if the client has gone.
    async fn pump(&self, mut first: Poll<Next>, mut body: Body, sender: &Sender<Piece>) -> Option<Piece> {
        loop {
            let next = match std::mem::replace(&mut first, Poll::Pending) {
                Poll::Ready(next) => next,
                Poll::Pending => {
                    unless(pin!(poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))), pin!(self.abandoned())).await?
                }
            };
            match next.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => sender.send(Piece::Data(data)).await.ok()?,
                Some(Ok(Err(frame))) => return Some(Piece::End(frame.into_trailers().ok().map(Box::new))),
                Some(Err(error)) => return Some(Piece::Failed(error)),
                None => return Some(Piece::End(None)),
            }
        }
    }

    /// Ends when a future that is pending for this request should be dropped.
    pub(super) async fn abandoned(&self) {
        let _ = self.context.done().recv_async().await;
        if self.running.link.has_hung_up.get() {
            Sleep::new(PATIENCE).await;
        }
    }
}
