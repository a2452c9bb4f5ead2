//! `syscall`, through which std, parking_lot and crossbeam reach the futex, and others their thread's state; and `vfork`.

use std::arch::naked_asm;
use std::ffi::c_long;

/// Gives each processor's instructions the same names to use.
macro_rules! dispatch {
    ($($instruction:literal,)*) => {
        naked_asm!(
            ".cfi_startproc",
            $($instruction,)*
            ".cfi_endproc",
            numbers = const 8 * size_of_val(&super::thread_state::CONCERNED),
            concerned = sym super::thread_state::CONCERNED,
            thread_state = sym super::thread_state::kernel_call,
            clone_number = const libc::SYS_clone,
            clone3_number = const libc::SYS_clone3,
            clone = sym super::clone::clone_by_number,
            futex_number = const libc::SYS_futex,
            futex = sym super::futex::futex,
            simulates = const crate::sched::sim::IS_BUILT as u8,
            getrandom_number = const libc::SYS_getrandom,
            getrandom = sym super::sim::getrandom_by_number,
            failed = sym failed,
        )
    };
}

/// It has no frame of its own, because `clone` and `vfork` return twice, or on another stack.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long) -> c_long {
    dispatch!(
        "cmp rdi, {futex_number}",
        "je 3f",
        // `fork` and `vfork` have the two numbers after `clone`.
        "lea rax, [rdi - {clone_number}]",
        "cmp rax, 2",
        "jbe {clone}",
        "cmp rdi, {clone3_number}",
        "je {clone}",
        "cmp rdi, {numbers}",
        "jae 3f",
        "bt qword ptr [rip + {concerned}], rdi",
        "jc {thread_state}",
        "3: mov rax, rdi",
        "mov rdi, rsi",
        "mov rsi, rdx",
        "mov rdx, rcx",
        "mov rcx, r8",
        "mov r8, r9",
        "mov r9, [rsp + 8]",
        "cmp rax, {futex_number}",
        "je {futex}",
        ".if {simulates}",
        "cmp rax, {getrandom_number}",
        "je {getrandom}",
        ".endif",
        "mov r10, rcx",
        "syscall",
        "cmp rax, -4095",
        "jae 2f",
        "ret",
        "2: mov rdi, rax",
        "jmp {failed}",
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long) -> c_long {
    dispatch!(
        "bti c",
        "cmp x0, {clone_number}",
        "b.eq 6f",
        "cmp x0, {clone3_number}",
        "b.eq 6f",
        "cmp x0, {numbers}",
        "b.hs 3f",
        "adrp x9, {concerned}",
        "add x9, x9, :lo12:{concerned}",
        "lsr x10, x0, #6",
        "ldr x9, [x9, x10, lsl #3]",
        "lsr x9, x9, x0",
        "tbz x9, #0, 3f",
        "b {thread_state}",
        "3: mov w8, w0",
        "mov x0, x1",
        "mov x1, x2",
        "mov x2, x3",
        "mov x3, x4",
        "mov x4, x5",
        "mov x5, x6",
        "cmp x8, {futex_number}",
        // A conditional branch would not reach across a large program.
        "b.ne 4f",
        "b {futex}",
        "4:",
        ".if {simulates}",
        "cmp x8, {getrandom_number}",
        "b.ne 5f",
        "b {getrandom}",
        ".endif",
        "5: svc #0",
        "cmn x0, #4095",
        "b.hs 2f",
        "ret",
        "2: b {failed}",
        "6: b {clone}",
    )
}

extern "C" fn failed(result: isize) -> isize {
    super::to_libc(result)
}

/// The child runs on its parent's stack and thread-locals, and must not take itself for a goroutine. So the caller is a
/// plain thread until the parent resumes. What that needs is kept in registers, since the child overwrites the stack.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> libc::pid_t {
    naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {begin}",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "mov esi, eax",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, rdi",
        "mov eax, {number}",
        "syscall",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_restore rip",
        "mov rdi, rax",
        "jmp {end}",
        ".cfi_endproc",
        number = const libc::SYS_vfork,
        begin = sym begin_vfork,
        end = sym end_vfork,
    )
}

/// `vfork` makes its caller a plain thread until the parent resumes, as on x86-64. Here the kernel has only `clone`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> libc::pid_t {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "str x30, [sp, #-16]!",
        ".cfi_adjust_cfa_offset 16",
        ".cfi_offset x30, -16",
        "bl {begin}",
        "ldr x30, [sp], #16",
        ".cfi_adjust_cfa_offset -16",
        ".cfi_restore x30",
        "mov w9, w0",
        "mov x0, {flags}",
        "mov x1, sp",
        "mov x8, {number}",
        "svc #0",
        "mov w1, w9",
        "b {end}",
        ".cfi_endproc",
        number = const libc::SYS_clone,
        flags = const libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
        begin = sym begin_vfork,
        end = sym end_vfork,
    )
}

extern "C" fn begin_vfork() -> u32 {
    crate::sched::set_as_thread(true).into()
}

extern "C" fn end_vfork(result: isize, was_as_thread: u32) -> isize {
    if result != 0 {
        crate::sched::set_as_thread(was_as_thread != 0);
    }
    super::to_libc(result)
}
