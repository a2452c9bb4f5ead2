//! The ways to make a process that run no `pthread_atfork` handler: `clone`, `_Fork`, and the system calls by number.
//!
//! The child starts with its parent's thread-locals, or a copy of them. It must not take itself for a goroutine, or its
//! first wait would run the parent's other goroutines a second time.

use std::arch::naked_asm;
use std::ffi::{c_int, c_long, c_void};

use libc::{CLONE_SETTLS, CLONE_VFORK, CLONE_VM, pid_t};

use super::real::real;
use super::to_libc;
use crate::sched::{self, set_as_thread};

/// What a call needs to know once it has returned. It fits a register, since the child may have another stack.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Cloning {
    flags: c_int,
    was_as_thread: c_int,
}

impl Cloning {
    /// Makes the caller a plain thread, which the child then is from its first instruction.
    fn begin(flags: c_int) -> Cloning {
        Cloning { flags, was_as_thread: set_as_thread(true).into() }
    }

    fn end_in_parent(self, succeeded: bool) {
        // A child that runs beside its parent on the same thread-locals is a plain thread only while the parent is one.
        // That lasts until the goroutine ends.
        let shares_thread_locals = succeeded && self.flags & (CLONE_VM | CLONE_VFORK | CLONE_SETTLS) == CLONE_VM;
        set_as_thread(self.was_as_thread != 0 || shares_thread_locals);
    }

    fn child_has_copied_thread_locals(self) -> bool {
        self.flags & (CLONE_VM | CLONE_SETTLS) == 0
    }

    /// Any other child's thread-locals are its parent's, or ones of which we know nothing.
    fn end_in_child(self) {
        if self.child_has_copied_thread_locals() {
            sched::become_child(self.was_as_thread != 0);
        }
    }

    fn end(self, result: isize) {
        if result == 0 { self.end_in_child() } else { self.end_in_parent(result > 0) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Fork() -> pid_t {
    let cloning = Cloning::begin(0);
    // SAFETY: that is its signature.
    let result = unsafe { real!(_Fork() -> pid_t)() };
    cloning.end(result as isize);
    result
}

type Entry = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

/// The last three arguments are optional, and the kernel looks only at those that the flags call for.
#[unsafe(no_mangle)]
unsafe extern "C" fn clone(
    entry: Option<Entry>,
    stack: *mut c_void,
    flags: c_int,
    argument: *mut c_void,
    parent_tid: *mut pid_t,
    tls: *mut c_void,
    child_tid: *mut pid_t,
) -> c_int {
    type Start = (Cloning, Entry, *mut c_void);
    unsafe extern "C-unwind" fn start_child(start: *mut c_void) -> c_int {
        // SAFETY: it is in the child's own copy of the parent's stack, and the entry is the caller's.
        unsafe {
            let (cloning, entry, argument) = *start.cast::<Start>();
            cloning.end_in_child();
            entry(argument)
        }
    }
    let cloning = Cloning::begin(flags);
    let mut start: Option<Start> = entry.map(|entry| (cloning, entry, argument));
    let (entry, argument) = match &mut start {
        Some(start) if cloning.child_has_copied_thread_locals() => {
            (Some(start_child as Entry), std::ptr::from_mut(start).cast())
        }
        _ => (entry, argument),
    };
    // SAFETY: the arguments are the caller's, as libc takes them.
    let result = unsafe {
        let real =
            real!(clone(Option<Entry>, *mut c_void, c_int, *mut c_void, *mut pid_t, *mut c_void, *mut pid_t) -> c_int);
        real(entry, stack, flags, argument, parent_tid, tls, child_tid)
    };
    cloning.end_in_parent(result > 0);
    result
}

/// # Safety
/// The arguments must be valid for the system call.
unsafe extern "C" fn begin_by_number(number: c_long, first: usize, second: usize) -> Cloning {
    const SMALLEST_CLONE_ARGS: usize = 64;
    let flags = match number {
        libc::SYS_clone => first as c_int,
        // SAFETY: the structure starts with the flags. Programs pass none in order to ask whether the call exists.
        libc::SYS_clone3 if first != 0 && second >= SMALLEST_CLONE_ARGS => unsafe {
            (first as *const u64).read_unaligned() as c_int
        },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_vfork => CLONE_VM | CLONE_VFORK,
        _ => 0,
    };
    Cloning::begin(flags)
}

extern "C" fn end_by_number(result: isize, cloning: Cloning) -> isize {
    cloning.end(result);
    to_libc(result)
}

/// `syscall`, for the calls that make a process. It keeps nothing on the stack across the call, and does not trust the
/// child's to be aligned.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn clone_by_number(number: c_long) -> c_long {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, r9",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {begin}",
        "mov r9, rax",
        ".irp register, r8, r8, r10, rdx, rsi, rdi, rax",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "syscall",
        "mov rdi, rax",
        "mov rsi, r9",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "and rsp, -16",
        "call {end}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        begin = sym begin_by_number,
        end = sym end_by_number,
    )
}

/// `syscall`, for the calls that make a process. It keeps nothing on the stack across the call.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn clone_by_number(number: c_long) -> c_long {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x30, x0, [sp, #-64]!",
        ".cfi_adjust_cfa_offset 64",
        ".cfi_offset x30, -64",
        "stp x1, x2, [sp, #16]",
        "stp x3, x4, [sp, #32]",
        "str x5, [sp, #48]",
        "bl {begin}",
        "mov x9, x0",
        "ldr x4, [sp, #48]",
        "ldp x2, x3, [sp, #32]",
        "ldp x0, x1, [sp, #16]",
        "ldp x30, x8, [sp], #64",
        ".cfi_adjust_cfa_offset -64",
        ".cfi_restore x30",
        "svc #0",
        "mov x1, x9",
        "b {end}",
        ".cfi_endproc",
        begin = sym begin_by_number,
        end = sym end_by_number,
    )
}
