//! Context switching and system calls on x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::c_long;
use std::sync::atomic::AtomicBool;

use super::{Context, ThreadAbi};

/// The common word is the stack protector's canary.
pub(crate) const THREAD_ABI: ThreadAbi =
    ThreadAbi { locals_are_above: false, dtv: 8, common_word: 0x28, reserved_bytes: 0x200, head_bytes: 0x300 };

/// The outermost frame of every goroutine. An undefined return address is where unwinders and debuggers stop.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn stack_root() -> ! {
    naked_asm!(".cfi_startproc", ".cfi_undefined rip", "call rbx", "ud2", ".cfi_endproc")
}

/// Suspends the caller into `from` and resumes `to` with the thread pointer `to_tp`. Clears `on_cpu`, with release
/// ordering, once nothing of the caller's is in use any more.
///
/// # Safety
/// `to` must be suspended or new, nobody else may resume it, and `to_tp` must be its own thread control block.
#[inline(always)]
pub(crate) unsafe fn switch(from: *mut Context, on_cpu: &AtomicBool, to: *const Context, to_tp: usize) {
    // SAFETY: whoever resumes `from` does so here, restoring the three registers that are not declared clobbered.
    // It is a jump, not a call and a return, which would put the return predictor out of step.
    unsafe {
        asm!(
            "lea rax, [rip + 2f]",
            "mov [rdi], rsp",
            "mov [rdi + 8], rax",
            "mov [rdi + 16], rbp",
            "mov [rdi + 24], rbx",
            "wrfsbase rdx",
            "mov rax, [rsi + 8]",
            "mov rbp, [rsi + 16]",
            "mov rbx, [rsi + 24]",
            "mov rsp, [rsi]",
            "mov byte ptr [rcx], 0",
            "jmp rax",
            "2:",
            inout("rdi") from => _, inout("rsi") to => _, inout("rdx") to_tp => _, inout("rcx") on_cpu => _,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// The address of the caller's thread control block.
#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let tp;
    // SAFETY: by the ELF TLS ABI the block's first word is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) tp, options(nostack, preserves_flags, readonly)) };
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
            "rdfsbase r12",
            "wrfsbase rcx",
            "call rax",
            "wrfsbase r12",
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2], in("rcx") tp, in("rax") handler,
            out("r12") _,
            clobber_abi("C"),
        );
    }
}

/// The settings of the floating-point units, without the flags that arithmetic raises. A switch leaves them alone.
pub(crate) fn float_settings() -> u64 {
    const RAISED_FLAGS: u32 = 0x3f;
    let mut sse = 0u32;
    let mut x87 = 0u16;
    // SAFETY: each instruction writes its one variable.
    unsafe {
        asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut sse, in(reg) &mut x87, options(nostack, preserves_flags))
    };
    u64::from(sse & !RAISED_FLAGS) << 16 | u64::from(x87)
}

/// Puts back what [`float_settings`] returned. The kernel starts every signal handler with the default settings.
pub(crate) fn set_float_settings(settings: u64) {
    let sse = (settings >> 16) as u32;
    let x87 = settings as u16;
    // SAFETY: each instruction reads its one variable, which holds a value that its register has had.
    unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack, preserves_flags)) };
}

/// The registers at the start of glibc's `jmp_buf`.
pub(crate) type JumpRegisters = [usize; 8];

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let sp;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nostack, preserves_flags, nomem)) };
    sp
}

#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) };
}

/// Where a signal interrupted its thread.
pub(crate) fn interrupted_at(context: &libc::ucontext_t) -> Context {
    let register = |name: i32| context.uc_mcontext.gregs[name as usize] as usize;
    let [sp, pc, frame, base] = [libc::REG_RSP, libc::REG_RIP, libc::REG_RBP, libc::REG_RBX].map(register);
    Context { sp, pc, frame, base }
}

/// # Safety
/// The arguments must be valid for that call.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: c_long, a: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the arguments, and the kernel clobbers only the registers listed.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a[0], in("rsi") a[1], in("rdx") a[2], in("r10") a[3], in("r8") a[4], in("r9") a[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack, preserves_flags),
        );
    }
    result
}

/// Why [`switch`] cannot work in this process, if it cannot.
pub(crate) fn obstacle() -> Option<&'static str> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    const ARCH_SHSTK_STATUS: usize = 0x5005;
    if rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE == 0 {
        return Some("the processor or the kernel does not offer FSGSBASE");
    }
    let mut shadow_stack = 0u64;
    // SAFETY: the kernel writes one word, or fails if it has no shadow stacks.
    unsafe { syscall(libc::SYS_arch_prctl, [ARCH_SHSTK_STATUS, &raw mut shadow_stack as usize, 0, 0, 0, 0]) };
    if shadow_stack != 0 { Some("shadow stacks are on") } else { None }
}
