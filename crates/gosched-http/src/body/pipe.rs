//! A short queue from the goroutine that makes a body to whoever sends or reads it.
//!
//! The end is a message of its own. So a producer that panics, or cannot start, never looks like one that finished.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use tokio::sync::mpsc;

use super::Next;

/// The most that one write puts in the queue.
pub(super) const MAX_PIECE: usize = 64 << 10;

/// How many pieces a producer may be ahead.
const DEPTH: usize = 4;

pub(crate) type Producer = Box<dyn FnOnce(&mut BodyWriter) -> io::Result<()> + Send>;

pub(crate) enum Piece {
    Data(Bytes),
    End(Option<Box<HeaderMap>>),
    Failed(io::Error),
}

pub(crate) fn new() -> (mpsc::Sender<Piece>, Pipe) {
    let (sender, receiver) = mpsc::channel(DEPTH);
    (sender, Pipe(Some(receiver)))
}

/// Starts `producer` on a goroutine. `guard` is dropped once that has returned, before the body ends.
pub(crate) fn produce(producer: Producer, guard: impl Send + 'static) -> Pipe {
    let (sender, pipe) = new();
    let mut writer = BodyWriter { sender, trailers: HeaderMap::new() };
    let _ = gosched::Builder::new().go(move || {
        let result = producer(&mut writer);
        drop(guard);
        let trailers = std::mem::take(&mut writer.trailers);
        let _ = writer.send(match result {
            Ok(()) => Piece::End((!trailers.is_empty()).then(|| Box::new(trailers))),
            Err(error) => Piece::Failed(error),
        });
    });
    pipe
}

/// The receiving end, until the last piece.
pub(crate) struct Pipe(Option<mpsc::Receiver<Piece>>);

impl http_body::Body for Pipe {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(receiver) = &mut self.0 else { return Poll::Ready(None) };
        let last = match ready!(receiver.poll_recv(cx)) {
            Some(Piece::Data(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Piece::End(trailers)) => trailers.map(|trailers| Ok(Frame::trailers(*trailers))),
            Some(Piece::Failed(error)) => Some(Err(error)),
            None => Some(Err(io::Error::other("the body's goroutine stopped before the end"))),
        };
        self.0 = None;
        Poll::Ready(last)
    }
}

/// Where the function of [`Body::from_writer`](crate::Body::from_writer) writes.
///
/// Each write is sent at once, so put a `BufWriter` in front of many small ones. A write waits while the client is
/// behind, and fails with [`BrokenPipe`](io::ErrorKind::BrokenPipe) once it has gone.
pub struct BodyWriter {
    sender: mpsc::Sender<Piece>,
    trailers: HeaderMap,
}

impl BodyWriter {
    /// The fields to send after the body.
    ///
    /// Over HTTP/1.1 they are sent only if the request has `TE: trailers` and the response names them in `Trailer`.
    pub fn trailers_mut(&mut self) -> &mut HeaderMap {
        &mut self.trailers
    }

    fn send(&self, piece: Piece) -> io::Result<()> {
        gosched::block_on(self.sender.send(piece))
            .map_err(|_| io::Error::new(io::ErrorKind::BrokenPipe, "nobody wants the rest of the body"))
    }
}

impl Write for BodyWriter {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let count = buf.len().min(MAX_PIECE);
        if count > 0 {
            self.send(Piece::Data(Bytes::copy_from_slice(&buf[..count])))?;
        }
        Ok(count)
    }

    /// In one piece, and not one for each argument.
    fn write_fmt(&mut self, arguments: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(arguments.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl std::fmt::Debug for BodyWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BodyWriter").finish_non_exhaustive()
    }
}
