//! Calls by which a simulated goroutine would come to depend on something that no seed controls.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use crate::fd::sim::Real;
use crate::sched::sim::{self, Escape, Failure};
use crate::sched::{G, keeping_errno};

/// Whether the caller's run may do this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The caller is not a simulated goroutine in user code.
    Allowed,
    /// The run has failed. The call should return an error, which lets the goroutine give up its locks on the way to
    /// its next scheduling point.
    Refused,
}

/// Fails the caller's run, if it is a simulated goroutine in user code.
pub(super) fn attempt(escape: Escape) -> Verdict {
    let Some(simulation) = sim::current() else { return Verdict::Allowed };
    if !G::current().can_park() {
        return Verdict::Allowed;
    }
    keeping_errno(|| simulation.fail(Failure::Escaped(escape)));
    Verdict::Refused
}

/// Whether a call of an I/O function, whose first argument is given and is nothing simulated, waits for the world outside.
/// Files and printing do not.
pub(super) fn is_outside_io(function: &str, first_argument: usize) -> bool {
    let fd = first_argument as c_int;
    match function {
        "wait" | "waitpid" | "wait4" | "waitid" | "pthread_join" => true,
        "write" | "writev" if matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO) => false,
        "fsync" | "fdatasync" | "syncfs" | "flock" => false,
        _ => Real::of(fd) == Real::Outside,
    }
}
