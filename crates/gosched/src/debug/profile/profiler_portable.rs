//! The profiler of a build that has only the thread back end. It never starts.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::io;

use super::{Profile, ProfileKind};

/// Takes a profile of the whole process, on targets that have goroutines.
#[derive(Debug)]
#[must_use = "the profile is thrown away when this is dropped"]
pub struct Profiler(Infallible);

impl Profiler {
    /// Fails with [`Unsupported`](io::ErrorKind::Unsupported) on this target.
    pub fn start(_kind: ProfileKind) -> io::Result<Profiler> {
        Err(crate::debug::unsupported("profiling"))
    }

    /// Stops, and names the frames.
    pub fn finish(self) -> Profile {
        match self.0 {}
    }
}
