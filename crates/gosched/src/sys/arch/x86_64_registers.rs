//! What an unwinder needs to know about x86-64.

use std::arch::asm;

pub(crate) use super::registers::Exit;
use super::registers::Numbers;
use super::{Context, Registers};

pub(super) const NUMBERS: Numbers = Numbers { stack: 7, frame: 6, base: 3, return_address: 16, count: 17 };

/// Whose extensions the unwind tables use.
pub(crate) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

impl Registers {
    /// The caller's own registers, which describe its stack until it returns.
    #[inline(always)]
    pub(crate) fn here() -> Registers {
        let (pc, sp, frame, base);
        // SAFETY: it only reads registers.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "mov rsi, rbx",
                out("rax") pc, out("rcx") sp, out("rdx") frame, out("rsi") base,
                options(nostack, preserves_flags),
            );
        }
        Registers::from(Context { sp, pc, frame, base })
    }

    /// The registers of the code that a signal interrupted.
    pub(crate) fn interrupted(context: &libc::ucontext_t) -> Registers {
        use libc::*;
        const BY_NUMBER: [c_int; 16] = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11,
            REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        let read = |name: c_int| context.uc_mcontext.gregs[name as usize] as usize;
        let mut registers = Registers::new(read(REG_RIP), 0);
        for (number, name) in (0..).zip(BY_NUMBER) {
            registers.set(number, Some(read(name)));
        }
        registers
    }

    /// Always None, because glibc's tables describe a handler's return.
    pub(crate) fn behind_signal(&self, _read: impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
        None
    }
}

/// Return addresses are not signed here.
#[inline]
pub(super) fn without_signature(address: usize) -> usize {
    address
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

/// How the instruction at `address`, whose bytes begin `code`, may leave its function other than by a call or a return.
pub(crate) fn exit_at(address: usize, code: &[u8], mut read: impl FnMut(usize) -> Option<usize>) -> Option<Exit> {
    let target = |length: usize, offset| (address + length).wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    match *code {
        [0x0f, 0x05, ..] => Some(Exit::SystemCall),
        [0xe9, a, b, c, d, ..] => Some(Exit::Jump(target(5, [a, b, c, d]))),
        [0x0f, 0x80..=0x8f, a, b, c, d, ..] => Some(Exit::Jump(target(6, [a, b, c, d]))),
        [0xff, 0x25, a, b, c, d, ..] => read(target(6, [a, b, c, d])).map(Exit::Jump),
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
