//! Every point at which a simulation's kernel steps in. Each does nothing unless the caller is a simulated goroutine.

use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use super::calls::Real;
pub(crate) use super::hooked::{answer_at_once, answer_or_wait, close};
pub(in crate::fd) use super::waiting::{TaskWait, park};
use super::{SystemCall, calls, kernel, numbers};
use crate::sched::sim;
use crate::sys::{heap, raw};

/// Makes a system call that is written so as not to block, or that is about no simulated descriptor.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub(crate) unsafe fn system_call<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    // SAFETY: as the caller promises.
    unsafe {
        let answer = if sim::is_active() { calls::answer(SystemCall::new(number, arguments)) } else { None };
        answer.unwrap_or_else(|| raw::syscall(number, arguments))
    }
}

#[inline]
pub(crate) fn is_simulated(fd: c_int) -> bool {
    sim::current().is_some_and(|simulation| numbers::belongs_to(simulation.kernel_id.load(Relaxed), fd))
}

/// The count of a simulated descriptor's events.
#[inline]
pub(in crate::fd) fn events(fd: c_int) -> Option<u32> {
    kernel::look(|kernel| Some(kernel.net.event_count(kernel.numbers.file(fd)?)))?
}

/// The numbers under which descriptors were added to a simulated epoll set.
pub(in crate::fd) fn members(set: c_int) -> Option<heap::Vec<c_int>> {
    kernel::with(|kernel| {
        let mut members = heap::vec();
        members.extend(kernel.net.members(kernel.numbers.file(set)?).ok()?);
        Some(members)
    })?
}

/// Whether the caller is simulated and the descriptor is not.
pub(in crate::fd) fn cannot_wait_for(fd: c_int) -> bool {
    sim::is_active() && !is_simulated(fd)
}
