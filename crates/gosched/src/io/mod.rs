//! Waiting until a socket, a pipe or any other descriptor is ready.
//!
//! Plain reads and writes park by themselves, so most code needs none of this. [`readable`] and [`writable`] are for
//! waiting for a descriptor and a channel at once. [`Polled`] is for a future that does its own I/O.
//!
//! ```
//! use gosched::{chan, io, select};
//! use std::io::Write;
//! use std::os::unix::net::UnixStream;
//!
//! let (socket, mut peer) = UnixStream::pair()?;
//! let (_quit, quitting) = chan::bounded::<()>(0);
//! peer.write_all(b"hello")?;
//! select! {
//!     recv(io::readable(&socket)) -> _ => println!("a read will not wait"),
//!     recv(quitting) -> _ => unreachable!(),
//! }
//! # std::io::Result::Ok(())
//! ```

mod polled;
mod readiness;
mod waiting;

pub use polled::Polled;
pub use readiness::{readable, writable};
