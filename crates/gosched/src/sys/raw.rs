//! System calls that bypass libc, and so our own hooks.

use std::ffi::c_long;

/// Makes system call `number`. A failure comes back as the negated error number, and `errno` is untouched.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub(crate) unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let mut a = [0; 6];
    a[..N].copy_from_slice(&arguments);
    // SAFETY: as the caller promises.
    unsafe { super::arch::syscall(number, a) }
}

/// Lets the kernel run another thread on this CPU.
pub(crate) fn yield_cpu() {
    // SAFETY: the call takes no arguments.
    unsafe { syscall(libc::SYS_sched_yield, []) };
}
