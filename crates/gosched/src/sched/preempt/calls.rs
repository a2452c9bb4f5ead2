//! Marking a system call that is mostly quick, but may wait for a disk.
//!
//! Giving the P away before each would cost more than most of them take. With the mark, the monitor can take the P from
//! one that does wait, and needs neither `/proc` nor a fence for that.

#![forbid(unsafe_code)]

use crate::sched::protocol::lease::Requests;
use crate::sched::{G, Section, as_thread, keeping_errno};
use crate::sys::signal::Mask;

#[inline]
pub(crate) fn marking_call<T>(call: impl FnOnce() -> T) -> T {
    let g = G::current();
    if !g.can_park() {
        return call();
    }
    // Only its own thread may mark an M, so the caller must not move between finding it and doing that.
    as_thread(|| g.m.get().inspect(|m| m.lease.begin_call()));
    let result = call();
    if g.m.get().is_some_and(|m| m.lease.end_call().any(Requests::REVOKED)) {
        wait_for_a_p();
    }
    result
}

/// Without this, the caller would use a CPU beside the Ps until its signal came.
#[cold]
#[inline(never)]
fn wait_for_a_p() {
    // Any other mask may mean a signal handler that no hook saw being installed, and that has interrupted `malloc`.
    if G::current().scheduler().is_some_and(|scheduler| scheduler.signals.mask() == Mask::current()) {
        keeping_errno(|| drop(Section::enter()));
    }
}
