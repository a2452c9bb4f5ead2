//! Bodies. This file has the public type, `incoming` what a client sends, and `outgoing` what hyper is given to send.
//! `pipe` carries a streamed body from the goroutine that makes it.

pub(crate) mod incoming;
pub(crate) mod outgoing;
pub(crate) mod pipe;

use std::any::Any;
use std::future::poll_fn;
use std::io::{self, BufRead, Read, Write};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{HeaderMap, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};

pub use pipe::BodyWriter;

use crate::{BoxError, Response, lock};

/// The body of a request or a response: bytes in memory, or a stream.
///
/// Read it as a file, from any goroutine or thread. A body that ends early gives an error, never a clean end. Nothing
/// limits its size, so use [`take`](Read::take) on one that comes from a stranger. `Context::interrupt` does not end a
/// read of it, but a client that leaves or [stalls](crate::Server::stall_timeout) does.
///
/// ```
/// use gosched_http::{Body, Request, Response};
/// use std::io::Read;
///
/// fn shout(request: Request) -> std::io::Result<Response> {
///     let mut text = String::new();
///     request.into_body().take(1 << 20).read_to_string(&mut text)?;
///     Ok(Response::new(Body::from(text.to_uppercase())))
/// }
///
/// let response = shout(Request::new(Body::from("hello")))?;
/// assert_eq!(std::io::read_to_string(response.into_body())?, "HELLO");
/// # std::io::Result::Ok(())
/// ```
///
/// It is also an [`http_body::Body`], so axum takes it: `axum::body::Body::new(Body::from_reader(file))`.
#[derive(Default)]
pub struct Body {
    /// What comes before `rest`.
    ready: Bytes,
    /// The lock only makes the type `Sync`.
    rest: Option<Box<Mutex<Rest>>>,
}

#[derive(Default)]
struct Rest {
    source: Source,
    /// Set aside by a read.
    trailers: Option<HeaderMap>,
}

#[derive(Default)]
enum Source {
    #[default]
    Ended,
    /// It starts when the first bytes are wanted.
    Producer(pipe::Producer),
    Frames(Pin<Box<dyn HttpBody<Data = Bytes, Error = io::Error> + Send>>),
    Failed(io::ErrorKind),
}

pub(crate) type Next = Option<io::Result<Frame<Bytes>>>;

impl Body {
    /// A body with nothing in it.
    pub fn empty() -> Body {
        Body::default()
    }

    /// Streams what `reader` gives, as fast as the client takes it. It is read on a goroutine, so it may block.
    ///
    /// If it fails or panics, the client sees the response break off. If you know the length, set `Content-Length`.
    pub fn from_reader(mut reader: impl Read + Send + 'static) -> Body {
        const FIRST_BUFFER: usize = 2 << 10;
        Body::from_writer(move |writer| {
            let mut buffer = vec![0; FIRST_BUFFER];
            loop {
                let count = match reader.read(&mut buffer) {
                    Ok(0) => return Ok(()),
                    Ok(count) => count,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Err(error) => return Err(error),
                };
                writer.write_all(&buffer[..count])?;
                if count == buffer.len() {
                    buffer.resize((4 * count).min(pipe::MAX_PIECE), 0);
                }
            }
        })
    }

    /// Streams what `f` writes. It runs on a goroutine, and is never called if the body is not wanted, as for a `HEAD`.
    ///
    /// If it fails or panics, the client sees the response break off.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let events = gosched_http::Body::from_writer(|client| {
    ///     for count in 1..=2 {
    ///         write!(client, "data: {count}\n\n")?;
    ///         std::thread::sleep(std::time::Duration::from_millis(10));
    ///     }
    ///     Ok(())
    /// });
    /// assert_eq!(std::io::read_to_string(events)?, "data: 1\n\ndata: 2\n\n");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn from_writer(f: impl FnOnce(&mut BodyWriter) -> io::Result<()> + Send + 'static) -> Body {
        Body::from_source(Source::Producer(Box::new(f)))
    }

    /// Wraps a body of another crate's, such as axum's. A blocking reader can then read it.
    pub fn new<B>(body: B) -> Body
    where
        B: HttpBody + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut body = Some(body);
        if let Some(ours) = <dyn Any>::downcast_mut::<Option<Body>>(&mut body) {
            return ours.take().unwrap_or_default();
        }
        body.map_or_else(Body::empty, |body| Body::from_source(Source::Frames(Box::pin(Foreign { body }))))
    }

    fn from_source(source: Source) -> Body {
        Body { ready: Bytes::new(), rest: Some(Box::new(Mutex::new(Rest { source, trailers: None }))) }
    }

    /// A response with this body and this status.
    pub fn with_status(self, status: StatusCode) -> Response {
        let mut response = Response::new(self);
        *response.status_mut() = status;
        response
    }

    /// The fields that came after the body, once it has been read to its end.
    pub fn trailers(&mut self) -> Option<&HeaderMap> {
        self.rest_mut()?.trailers.as_ref()
    }

    fn rest_mut(&mut self) -> Option<&mut Rest> {
        Some(self.rest.as_mut()?.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner))
    }

    /// Takes out the function that would write it, if that has not started.
    pub(crate) fn take_producer(&mut self) -> Option<pipe::Producer> {
        self.rest_mut()?.source.take_producer()
    }
}

impl Source {
    fn take_producer(&mut self) -> Option<pipe::Producer> {
        match std::mem::take(self) {
            Source::Producer(producer) => Some(producer),
            other => {
                *self = other;
                None
            }
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Some(producer) = self.take_producer() {
            *self = Source::Frames(Box::pin(pipe::produce(producer, ())));
        }
        let next = match self {
            Source::Frames(frames) => ready!(frames.as_mut().poll_frame(cx)),
            Source::Failed(kind) => Some(Err(io::Error::new(*kind, "the body has already failed"))),
            Source::Ended | Source::Producer(_) => None,
        };
        match &next {
            Some(Ok(_)) => {}
            Some(Err(error)) => *self = Source::Failed(error.kind()),
            None => *self = Source::Ended,
        }
        Poll::Ready(next)
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.ready.is_empty() {
            let Some(rest) = self.rest_mut() else { break };
            let Some(frame) = gosched::block_on(poll_fn(|cx| rest.source.poll_next(cx))) else { break };
            match frame?.into_data() {
                Ok(data) => self.ready = data,
                Err(frame) => rest.trailers = frame.into_trailers().ok(),
            }
        }
        Ok(&self.ready)
    }

    fn consume(&mut self, count: usize) {
        self.ready.advance(count.min(self.ready.len()));
    }
}

impl Read for Body {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        let count = self.fill_buf()?.read(buf)?;
        self.consume(count);
        Ok(count)
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        if !self.ready.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ready)))));
        }
        self.rest_mut().map_or(Poll::Ready(None), |rest| rest.source.poll_next(cx))
    }

    fn is_end_stream(&self) -> bool {
        let has_ended = |rest: &Mutex<Rest>| match &lock(rest).source {
            Source::Ended => true,
            Source::Frames(frames) => frames.is_end_stream(),
            Source::Producer(_) | Source::Failed(_) => false,
        };
        self.ready.is_empty() && self.rest.as_deref().is_none_or(has_ended)
    }

    fn size_hint(&self) -> SizeHint {
        let of_rest = |rest: &Mutex<Rest>| match &lock(rest).source {
            Source::Ended => SizeHint::with_exact(0),
            Source::Frames(frames) => frames.size_hint(),
            Source::Producer(_) | Source::Failed(_) => SizeHint::new(),
        };
        let of_ready = SizeHint::with_exact(self.ready.len() as u64);
        match self.rest.as_deref() {
            Some(rest) => of_ready + of_rest(rest),
            None => of_ready,
        }
    }
}

macro_rules! from_bytes {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Body {
                Body { ready: Bytes::from(bytes), rest: None }
            }
        }
    )*};
}

from_bytes!(&'static str, &'static [u8], String, Vec<u8>, Bytes);

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").field("length", &self.size_hint().exact()).finish_non_exhaustive()
    }
}

pin_project_lite::pin_project! {
    /// Gives another crate's body our types of data and error.
    struct Foreign<B> {
        #[pin]
        body: B,
    }
}

impl<B: HttpBody<Error: Into<BoxError>>> HttpBody for Foreign<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let next = self.project().body.poll_frame(cx);
        next.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))).map_err(io::Error::other)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
