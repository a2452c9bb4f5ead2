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
    let result;
    // SAFETY: the caller vouches for the arguments, and the kernel clobbers only the registers listed.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a[0], in("rsi") a[1], in("rdx") a[2], in("r10") a[3], in("r8") a[4], in("r9") a[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack, preserves_flags),
        );
    }
    result
}

/// Lets the kernel run another thread on this CPU.
pub(crate) fn yield_cpu() {
    // SAFETY: the call takes no arguments.
    unsafe { syscall(libc::SYS_sched_yield, []) };
}
