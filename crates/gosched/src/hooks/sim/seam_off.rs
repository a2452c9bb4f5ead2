//! The empty twin of `seam.rs`, which says what each item is for.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::BeforeWait;
use crate::sys::clock::Time;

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
