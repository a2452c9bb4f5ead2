//! Every point at which a simulation steps into a hook. Each does nothing unless the caller is a simulated goroutine.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) use super::by_number::{NUMBERS, call_by_number};
use super::escape::{self, Verdict};
pub(crate) use super::names::{find_addresses, find_entry, find_entry_by_address, find_entry_of_family, find_name};
pub(crate) use super::parking_lot::find_parking_lot;
use super::parking_lot::{self, Step};
pub(crate) use super::random::getrandom_by_number;
pub(crate) use super::static_locks::forget_static_locks;
use super::{BeforeWait, clock, static_locks};
use crate::fd::failure;
use crate::fd::sim::{SystemCall, answer_or_wait};
use crate::sched::keeping_errno;
use crate::sched::sim::{self, Escape};
use crate::sys::clock::Time;

/// Whether the caller must block its thread for a lock, so that the wait is no scheduling point.
#[inline]
pub(crate) fn must_block_thread() -> bool {
    parking_lot::is_in(Step::LockingBucket)
}

/// The virtual time at which `clock` will show `time`.
pub(crate) fn deadline_on(clock: libc::clockid_t, time: Duration) -> Option<Time> {
    Some(Time::ZERO + time.saturating_sub(clock::lead_of(clock)?))
}

/// Precedes a goroutine's wait on a futex. `command` is the operation, without the flag for a private one.
pub(crate) fn before_futex_wait(word: &AtomicU32, command: c_int, expected: u32) -> BeforeWait {
    let Some(simulation) = sim::current() else { return BeforeWait::Park };
    parking_lot::check_wait(command, expected);
    keeping_errno(|| static_locks::wait_for_outsiders(simulation, word, expected))
}

/// Whether the caller may not start a thread. Its run has then failed.
pub(crate) fn refuses_thread() -> bool {
    escape::attempt(Escape::Thread) == Verdict::Refused
}

/// Whether the caller may not call this I/O function, whose first argument is given. Its run has then failed.
#[cold]
pub(crate) fn refuses_io(function: &'static str, first_argument: usize) -> bool {
    escape::is_outside_io(function, first_argument) && escape::attempt(Escape::Io(function)) == Verdict::Refused
}

/// The raw result of a simulated goroutine's I/O, or None to leave that to libc. `call` is None for a function that no
/// simulation answers, and `as_usual` is what its hook does outside one.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(never)]
pub(crate) unsafe fn io_call(
    function: &'static str,
    first_argument: usize,
    call: Option<SystemCall>,
    as_usual: impl FnOnce() -> Option<isize>,
) -> Option<isize> {
    // SAFETY: as the caller promises.
    let answer = call.and_then(|call| unsafe { answer_or_wait(call, as_usual) });
    answer.or_else(|| refuses_io(function, first_argument).then_some(failure(libc::EPERM)))
}
