//! What differs between processors. Each has three files that offer the same items: one to switch, one to unwind, and
//! one for signal frames.

#[cfg_attr(target_arch = "aarch64", path = "aarch64_frame.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64_frame.rs")]
mod frame;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
mod registers;
#[cfg_attr(target_arch = "aarch64", path = "aarch64_registers.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64_registers.rs")]
mod unwinding;

pub(crate) use frame::*;
pub(crate) use processor::*;
pub(crate) use registers::Registers;
pub(crate) use unwinding::*;

/// The registers of a suspended stack. The compiler saves the others, because [`switch`] declares them clobbered.
/// Nothing is pushed, so the ordinary unwind tables describe a suspended stack from these four alone.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) sp: usize,
    pub(crate) pc: usize,
    /// The two that LLVM keeps for itself: the frame pointer, and the base pointer (`rbx` or `x19`).
    frame: usize,
    base: usize,
}

impl Context {
    pub(crate) const EMPTY: Context = Context { sp: 0, pc: 0, frame: 0, base: 0 };

    /// A context that calls `entry` on an empty stack.
    pub(crate) fn new(stack_top: usize, entry: extern "C" fn() -> !) -> Context {
        Context { sp: stack_top & !15, pc: stack_root as *const () as usize, frame: 0, base: entry as usize }
    }

    /// The outermost frame of a stack that began with [`Context::new`].
    pub(crate) fn root_frame(stack_top: usize) -> RootFrame {
        const LONGEST_BYTES: usize = 12;
        let start = stack_root as *const () as usize;
        RootFrame { sp: stack_top & !15, code: start..start + LONGEST_BYTES }
    }
}

pub(crate) struct RootFrame {
    pub(crate) sp: usize,
    /// It holds the address to which the entry would return.
    pub(crate) code: std::ops::Range<usize>,
}

/// Where the ELF TLS ABI and glibc put things, in bytes.
pub(crate) struct ThreadAbi {
    /// Whether thread-locals lie above the thread pointer and glibc's control block below (variant I), or the reverse.
    pub(crate) locals_are_above: bool,
    /// From the thread pointer: the pointer to the table of TLS blocks, and a word that is the same in every thread.
    pub(crate) dtv: isize,
    pub(crate) common_word: isize,
    /// From the control block's start: where glibc's own fields begin, and where those end that a thread starts with.
    pub(crate) reserved_bytes: usize,
    pub(crate) head_bytes: usize,
}

/// A signal's frame that only the thread which took the signal can restore.
pub(crate) struct ImmovableFrame;

/// The kernel's `struct sigaction`, which is not libc's.
#[repr(C)]
#[derive(Default)]
pub(crate) struct KernelAction {
    pub(crate) handler: usize,
    pub(crate) flags: usize,
    restorer: usize,
    pub(crate) mask: u64,
}
