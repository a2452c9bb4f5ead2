//! What an unwinder needs to know about aarch64.

use std::arch::asm;
use std::mem::offset_of;

pub(crate) use super::registers::Exit;
use super::registers::Numbers;
use super::{Context, Registers};

pub(super) const NUMBERS: Numbers = Numbers { stack: 31, frame: 29, base: 19, return_address: 30, count: 32 };

/// Whose extensions the unwind tables use.
pub(crate) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

const SVC: u32 = 0xd400_0001;

impl Registers {
    /// The caller's own registers, which describe its stack until it returns.
    #[inline(always)]
    pub(crate) fn here() -> Registers {
        let (pc, sp, frame, base);
        // SAFETY: it only reads registers. Claiming the link register makes the caller save its return address first.
        unsafe {
            asm!(
                "adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x19",
                out("x0") pc, out("x1") sp, out("x2") frame, out("x3") base, out("x30") _,
                options(nostack, preserves_flags),
            );
        }
        Registers::from(Context { sp, pc, frame, base })
    }

    /// The registers of the code that a signal interrupted.
    pub(crate) fn interrupted(context: &libc::ucontext_t) -> Registers {
        let saved = &context.uc_mcontext;
        let mut registers = Registers::new(saved.pc as usize, saved.sp as usize);
        for (number, value) in (0..).zip(saved.regs) {
            registers.set(number, Some(value as usize));
        }
        registers
    }

    /// The registers of the interrupted code, if these are at a handler's return. The kernel has no unwind table for
    /// that.
    pub(crate) fn behind_signal(&self, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
        /// The tag and the size of the record that follows the general registers.
        const FPSIMD_HEADER: usize = 528 << 32 | 0x4650_8001;
        const SAVED: usize = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext.regs);
        let saved = self.get(NUMBERS.stack)?.checked_add(SAVED)?;
        // x0 to x30, sp, pc, the status, and padding.
        let mut word = |index: usize| read(saved.wrapping_add(8 * index));
        if word(35)? != FPSIMD_HEADER {
            return None;
        }
        let mut registers = Registers::new(word(32)?, word(31)?);
        for number in Registers::FOLLOWED {
            registers.set(number, word(number.into()));
        }
        Some(registers)
    }
}

/// A return address as it was before pointer authentication signed it.
#[inline]
pub(super) fn without_signature(mut address: usize) -> usize {
    // SAFETY: it is XPACLRI, which changes only the link register, and does nothing on older processors.
    unsafe { asm!("hint #7", inout("x30") address, options(nostack, preserves_flags, nomem, pure)) };
    address
}

/// What the call before `return_address` called, if the instruction says. `read` reads any aligned word.
pub(crate) fn callee(return_address: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
    const BL: u32 = 0b10_0101;
    let call = return_address.checked_sub(4)?;
    let instruction = (read(call & !7)? >> (8 * (call % 8))) as u32;
    if instruction >> 26 != BL {
        return None;
    }
    Some(call.wrapping_add_signed(((instruction << 6) as i32 >> 4) as isize))
}

/// How the instruction at `address`, whose bytes begin `code`, may leave its function other than by a call or a return.
pub(crate) fn exit_at(address: usize, code: &[u8], _read: impl FnMut(usize) -> Option<usize>) -> Option<Exit> {
    const B: u32 = 0b00_0101;
    match u32::from_le_bytes(*code.first_chunk()?) {
        _ if !address.is_multiple_of(4) => None,
        SVC => Some(Exit::SystemCall),
        jump if jump >> 26 == B => Some(Exit::Jump(address.wrapping_add_signed(((jump << 6) as i32 >> 4) as isize))),
        _ => None,
    }
}

/// Whether a signal found its thread waiting in a system call, which is now to be restarted or to fail with `EINTR`.
pub(crate) fn was_waiting(context: &libc::ucontext_t) -> bool {
    let pc = context.uc_mcontext.pc as *const u32;
    let failed = context.uc_mcontext.regs[0] == -libc::EINTR as u64;
    // SAFETY: the thread was running this code, and we stay within its page. A restart steps back to the instruction.
    unsafe { pc.read() == SVC || failed && !pc.addr().is_multiple_of(4096) && pc.sub(1).read() == SVC }
}
