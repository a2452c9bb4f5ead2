//! Context switching and system calls on aarch64.

use std::arch::{asm, naked_asm};
use std::ffi::c_long;
use std::sync::atomic::AtomicBool;

use super::{Context, ThreadAbi};

/// The common word is the unused half of the ABI's two-word header.
pub(crate) const THREAD_ABI: ThreadAbi =
    ThreadAbi { locals_are_above: true, dtv: 0, common_word: 8, reserved_bytes: 0xc0, head_bytes: 0x100 };

/// The outermost frame of every goroutine. An undefined return address is where unwinders and debuggers stop.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn stack_root() -> ! {
    naked_asm!(".cfi_startproc", ".cfi_undefined x30", "bti c", "blr x19", "udf #0", ".cfi_endproc")
}

/// Suspends the caller into `from` and resumes `to` with the thread pointer `to_tp`. Clears `on_cpu`, with release
/// ordering, once nothing of the caller's is in use any more.
///
/// # Safety
/// `to` must be suspended or new, nobody else may resume it, and `to_tp` must be its own thread control block.
#[inline(always)]
pub(crate) unsafe fn switch(from: *mut Context, on_cpu: &AtomicBool, to: *const Context, to_tp: usize) {
    // SAFETY: whoever resumes `from` does so here, restoring the three registers that are not declared clobbered.
    // The C ABI's clobbers include the link register and every vector register. Branch target identification lets a
    // jump through x16 land on `bti c`. The store-release pairs with the acquire in `Occupancy::is_on_cpu`.
    unsafe {
        asm!(
            "mov x4, sp",
            "adr x5, 2f",
            "stp x4, x5, [x0]",
            "stp x29, x19, [x0, #16]",
            "msr tpidr_el0, x2",
            "ldp x4, x16, [x1]",
            "ldp x29, x19, [x1, #16]",
            "mov sp, x4",
            "stlrb wzr, [x3]",
            "br x16",
            "2: bti c",
            inout("x0") from => _, inout("x1") to => _, inout("x2") to_tp => _, inout("x3") on_cpu => _,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
            out("x25") _, out("x26") _, out("x27") _, out("x28") _,
            clobber_abi("C"),
        );
    }
}

/// Calls `f(argument)` on another stack. Backtraces continue into the caller's.
///
/// # Safety
/// `stack_top` must be the 16-byte-aligned end of unused, guarded memory.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_on_stack(argument: *mut u8, f: unsafe extern "C" fn(*mut u8), stack_top: usize) {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// The caller's thread pointer.
#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let tp;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) tp, options(nostack, preserves_flags, nomem)) };
    tp
}

/// Calls a C function, such as a signal handler, with another thread pointer.
///
/// # Safety
/// `tp` must be a control block that is not in use on another CPU, and the arguments must suit the handler.
pub(crate) unsafe fn call_with_thread_pointer(tp: usize, handler: usize, arguments: [usize; 3]) {
    // SAFETY: as the caller promises. No compiled code of ours runs in between, so none can cache the wrong pointer.
    unsafe {
        asm!(
            "mrs x20, tpidr_el0",
            "msr tpidr_el0, x3",
            "blr x4",
            "msr tpidr_el0, x20",
            in("x0") arguments[0], in("x1") arguments[1], in("x2") arguments[2], in("x3") tp, in("x4") handler,
            out("x20") _,
            clobber_abi("C"),
        );
    }
}

/// The settings of the floating-point unit, without the flags that arithmetic raises. A switch leaves them alone.
pub(crate) fn float_settings() -> u64 {
    let control;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nostack, preserves_flags, nomem)) };
    control
}

/// Puts back what [`float_settings`] returned.
pub(crate) fn set_float_settings(settings: u64) {
    // SAFETY: it writes a value that the register has had.
    unsafe { asm!("msr fpcr, {}", in(reg) settings, options(nostack, preserves_flags, nomem)) };
}

/// The registers at the start of glibc's `jmp_buf`.
pub(crate) type JumpRegisters = [usize; 22];

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let sp;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nostack, preserves_flags, nomem)) };
    sp
}

#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) };
}

/// Where a signal interrupted its thread.
pub(crate) fn interrupted_at(context: &libc::ucontext_t) -> Context {
    let saved = &context.uc_mcontext;
    let [sp, pc, frame, base] = [saved.sp, saved.pc, saved.regs[29], saved.regs[19]].map(|word| word as usize);
    Context { sp, pc, frame, base }
}

/// # Safety
/// The arguments must be valid for that call.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: c_long, a: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the arguments. The kernel changes x0, and of the rest only what SVE adds.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") a[0] => result, in("x1") a[1], in("x2") a[2], in("x3") a[3], in("x4") a[4], in("x5") a[5],
            options(nostack, preserves_flags),
        );
    }
    result
}

/// Why [`switch`] cannot work in this process, if it cannot.
pub(crate) fn obstacle() -> Option<&'static str> {
    const PR_GET_SHADOW_STACK_STATUS: usize = 74;
    let mut shadow_stack = 0u64;
    // SAFETY: the kernel writes one word, or fails if it has no guarded control stacks.
    unsafe { syscall(libc::SYS_prctl, [PR_GET_SHADOW_STACK_STATUS, &raw mut shadow_stack as usize, 0, 0, 0, 0]) };
    if shadow_stack & 1 != 0 { Some("shadow stacks are on") } else { None }
}
