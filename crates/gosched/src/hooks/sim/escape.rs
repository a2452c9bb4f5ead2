//! Calls by which a simulated goroutine would come to depend on something that no seed controls.

#![forbid(unsafe_code)]

use std::ffi::c_int;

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

/// Whether a call of an I/O function, whose first argument is given, waits for the world outside. Files and printing do
/// not: they only hold up the whole simulation for as long as they take.
pub(super) fn is_outside_io(function: &str, first_argument: usize) -> bool {
    let fd = first_argument as c_int;
    match function {
        "write" | "writev" if matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO) => false,
        "read" | "readv" | "__read_chk" | "write" | "writev" | "sendfile" | "sendfile64" => !is_storage(fd),
        "preadv2" | "preadv64v2" | "pwritev2" | "pwritev64v2" => !is_storage(fd),
        "fsync" | "fdatasync" | "syncfs" | "flock" => false,
        _ => true,
    }
}

/// Whether `fd` is a file, a directory or a disk. It is true too for a number that is not open, which the real call
/// will report.
fn is_storage(fd: c_int) -> bool {
    const NULL_AND_ZERO: [libc::dev_t; 2] = [libc::makedev(1, 3), libc::makedev(1, 5)];
    crate::fd::query::status(fd).is_none_or(|status| match status.st_mode & libc::S_IFMT {
        libc::S_IFCHR => NULL_AND_ZERO.contains(&status.st_rdev),
        kind => matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK),
    })
}
