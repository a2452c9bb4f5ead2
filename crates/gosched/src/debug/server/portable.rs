//! The debug server of a build that has only the thread back end. It never starts.

#![forbid(unsafe_code)]

mod address;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

pub use address::ListenAddr;

/// Serves profiles and metrics over HTTP, on targets that have goroutines. On this one it fails with
/// [`Unsupported`](io::ErrorKind::Unsupported).
pub fn serve(_address: impl ListenAddr) -> io::Result<Server> {
    Err(super::unsupported("the debug server"))
}

/// A running debug server.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped; see `Server::detach`"]
pub struct Server(Infallible);

impl Server {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        match self.0 {}
    }

    /// Lets it run until the process ends.
    pub fn detach(self) {
        match self.0 {}
    }
}
