//! The empty twin of `seam.rs`, which says what each item is for.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use libc::{addrinfo, socklen_t};

use super::BeforeWait;
use crate::fd::sim::SystemCall;
use crate::lookup::host_entries::Output;
use crate::sys::clock::Time;

pub(crate) const NUMBERS: &[c_long] = &[];

/// `syscall` names it in instructions that this build leaves out.
pub(crate) extern "C" fn getrandom_by_number() -> ! {
    std::process::abort()
}

#[inline(always)]
pub(crate) fn must_block_thread() -> bool {
    false
}

#[inline(always)]
pub(crate) fn deadline_on(_: libc::clockid_t, _: Duration) -> Option<Time> {
    None
}

#[inline(always)]
pub(crate) fn before_futex_wait(_: &AtomicU32, _: c_int, _: u32) -> BeforeWait {
    BeforeWait::Park
}

#[inline(always)]
pub(crate) fn refuses_thread() -> bool {
    false
}

#[inline(always)]
pub(crate) fn refuses_io(_: &'static str, _: usize) -> bool {
    false
}

#[inline(always)]
pub(crate) unsafe fn io_call(
    _: &'static str,
    _: usize,
    _: Option<SystemCall>,
    _: impl FnOnce() -> Option<isize>,
) -> Option<isize> {
    None
}

#[inline(always)]
pub(crate) unsafe fn call_by_number(_: c_long, _: [usize; 6]) -> Option<isize> {
    None
}

#[inline(always)]
pub(crate) unsafe fn find_addresses(
    _: *const c_char,
    _: *const c_char,
    _: *const addrinfo,
    _: *mut *mut addrinfo,
) -> Option<c_int> {
    None
}

#[inline(always)]
pub(crate) unsafe fn find_name(
    _: *mut c_char,
    _: socklen_t,
    _: c_int,
    _: impl FnOnce(c_int) -> c_int,
) -> Option<c_int> {
    None
}

#[inline(always)]
pub(crate) unsafe fn find_entry(_: *const c_char, _: Output) -> Option<c_int> {
    None
}

#[inline(always)]
pub(crate) unsafe fn find_entry_of_family(_: *const c_char, _: c_int, _: Output) -> Option<c_int> {
    None
}

#[inline(always)]
pub(crate) unsafe fn find_entry_by_address(_: *const c_void, _: socklen_t, _: c_int, _: Output) -> Option<c_int> {
    None
}
