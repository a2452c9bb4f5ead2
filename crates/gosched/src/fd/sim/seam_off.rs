//! The empty twin of `seam.rs`, which says what each item is for.

use std::ffi::c_int;
use std::task::{Poll, Waker};

use super::SystemCall;
use crate::context::CancelFlag;
use crate::fd::waiters::{Interest, WaitEnd};
use crate::sched::Wait;
use crate::sys::heap;
pub(crate) use crate::sys::raw::syscall as system_call;

#[inline(always)]
pub(crate) unsafe fn answer_at_once(_: SystemCall) -> Option<isize> {
    None
}

#[inline(always)]
pub(crate) fn close(_: c_int) -> bool {
    false
}

#[inline(always)]
pub(in crate::fd) fn events(_: c_int) -> Option<u32> {
    None
}

#[inline(always)]
pub(in crate::fd) fn members(_: c_int) -> Option<heap::Vec<c_int>> {
    None
}

#[inline(always)]
pub(in crate::fd) fn cannot_wait_for(_: c_int) -> bool {
    false
}

#[inline(always)]
pub(in crate::fd) fn park(_: &[Interest], _: Wait, _: Option<&CancelFlag>) -> Option<WaitEnd> {
    None
}

#[derive(Default)]
pub(in crate::fd) struct TaskWait(());

impl TaskWait {
    #[inline(always)]
    pub(in crate::fd) fn begin(&mut self, _: c_int, _: i16, _: u32, _: &Waker) -> Option<Poll<()>> {
        None
    }

    #[inline(always)]
    pub(in crate::fd) fn cancel(&mut self) {}
}
