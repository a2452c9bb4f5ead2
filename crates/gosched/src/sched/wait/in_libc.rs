//! Waiting on behalf of a caller of libc, who must see no trace of the scheduler.

use crate::sched::{self, G, Section, as_thread};
use crate::sys::clock::Time;

/// Runs `f`, which may park, and leaves `errno` as it was. The scheduler's own calls to libc may change it.
#[inline]
pub(crate) fn keeping_errno<T>(f: impl FnOnce() -> T) -> T {
    let _unscheduled = sched::sim::Unscheduled::new();
    // SAFETY: it is the caller's own `errno`, whose address a switch does not change.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let value = f();
        *errno = before;
        value
    }
}

/// Makes a call without a P, and as a plain thread: libc may be holding a lock when it reaches another hook.
pub(crate) fn handing_off<T>(call: impl FnOnce() -> T) -> T {
    if !G::current().can_park() {
        return call();
    }
    keeping_errno(|| sched::release_p_to_block(Section::enter()));
    let result = as_thread(call);
    keeping_errno(|| drop(Section::enter()));
    result
}

impl Section {
    /// The time to within about a millisecond, without reading the clock. It is zero for a caller that has no P.
    #[inline]
    pub(crate) fn rough_time(&self) -> Time {
        self.worker().map_or(Time::ZERO, |worker| worker.p().rough_time())
    }
}
