//! What an unwinder needs to know about x86-64.

use std::arch::asm;

use super::Context;

/// One frame's registers as far as they are known, by their DWARF numbers.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(crate) pc: usize,
    values: [usize; 17],
    known: u32,
}

impl Registers {
    pub(crate) const STACK_POINTER: u16 = 7;
    pub(crate) const FRAME_POINTER: u16 = 6;
    const RBX: u16 = 3;

    /// Those that are followed from frame to frame: the return address, then all that a frame's address may depend on
    /// at a call.
    pub(crate) const FOLLOWED: [u16; 3] = [16, Registers::FRAME_POINTER, Registers::RBX];

    #[inline]
    pub(crate) fn new(pc: usize, sp: usize) -> Registers {
        let mut registers = Registers { pc, values: [0; _], known: 0 };
        registers.set(Registers::STACK_POINTER, Some(sp));
        registers
    }

    /// The caller's own, which describe its stack until it returns.
    #[inline(always)]
    pub(crate) fn here() -> Registers {
        let (pc, sp, rbp, rbx);
        // SAFETY: it only reads registers.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "mov rsi, rbx",
                out("rax") pc, out("rcx") sp, out("rdx") rbp, out("rsi") rbx,
                options(nostack, preserves_flags),
            );
        }
        Registers::from(Context { sp, pc, rbp, rbx })
    }

    /// Those of the code that a signal interrupted.
    pub(crate) fn interrupted(context: &libc::ucontext_t) -> Registers {
        use libc::*;
        const BY_NUMBER: [c_int; 16] = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11,
            REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        let read = |name: c_int| context.uc_mcontext.gregs[name as usize] as usize;
        let mut registers = Registers::new(read(REG_RIP), 0);
        (0..).zip(BY_NUMBER).for_each(|(number, name)| registers.set(number, Some(read(name))));
        registers
    }

    #[inline]
    pub(crate) fn get(&self, number: u16) -> Option<usize> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    #[inline]
    pub(crate) fn set(&mut self, number: u16, value: Option<usize>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
    }

    /// Moves to the caller's frame, in which only the stack pointer and those followed are known.
    #[inline]
    pub(crate) fn ascend(&mut self, sp: usize, [pc, rbp, rbx]: [Option<usize>; 3]) {
        (self.pc, self.known) = (pc.unwrap_or(0), 0);
        self.set(Registers::STACK_POINTER, Some(sp));
        self.set(Registers::FRAME_POINTER, rbp);
        self.set(Registers::RBX, rbx);
    }
}

impl From<Context> for Registers {
    #[inline]
    fn from(context: Context) -> Registers {
        let mut registers = Registers::new(context.pc, context.sp);
        registers.set(Registers::FRAME_POINTER, Some(context.rbp));
        registers.set(Registers::RBX, Some(context.rbx));
        registers
    }
}

/// What the call before `return_address` called, if the instruction says. `read` reads any aligned word.
pub(crate) fn callee(return_address: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
    let start = return_address.checked_sub(8)?;
    let words = u128::from(read(start & !7)? as u64) | u128::from(read((start + 7) & !7)? as u64) << 64;
    let [_, _, prefix, opcode, offset @ ..] = ((words >> (8 * (start % 8))) as u64).to_le_bytes();
    let target = return_address.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    match (prefix, opcode) {
        (_, 0xe8) => Some(target),
        (0xff, 0x15) => read(target),
        _ => None,
    }
}

/// Whether a signal found its thread waiting in a system call, which is now to be restarted or to fail with `EINTR`.
pub(crate) fn was_waiting(context: &libc::ucontext_t) -> bool {
    let read = |name: i32| context.uc_mcontext.gregs[name as usize];
    // The `syscall` instruction leaves the address after it in rcx, and a restart steps back over its two bytes.
    match read(libc::REG_RCX).wrapping_sub(read(libc::REG_RIP)) {
        0 => read(libc::REG_RAX) == -i64::from(libc::EINTR),
        distance => distance == 2,
    }
}
