//! The tracer of a build that has only the thread back end. It never starts.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::marker::PhantomData;
use std::{fmt, io};

/// Writes an execution trace, on targets that have goroutines.
#[must_use = "the trace ends when this is dropped"]
pub struct Tracer<W>(Infallible, PhantomData<W>);

impl<W: io::Write + Send + 'static> Tracer<W> {
    /// Fails with [`Unsupported`](io::ErrorKind::Unsupported) on this target.
    pub fn start(_output: W) -> io::Result<Tracer<W>> {
        Err(super::unsupported("tracing"))
    }

    /// Ends the trace, and gives the output back.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {}
    }
}

impl<W> fmt::Debug for Tracer<W> {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {}
    }
}
