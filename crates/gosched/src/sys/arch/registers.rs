//! The registers that an unwinder follows.

#![forbid(unsafe_code)]

use super::{Context, NUMBERS};

/// A processor's DWARF numbers.
pub(super) struct Numbers {
    pub(super) stack: u16,
    pub(super) frame: u16,
    pub(super) base: u16,
    pub(super) return_address: u16,
    pub(super) count: usize,
}

/// One frame's registers as far as they are known, by their DWARF numbers.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(crate) pc: usize,
    values: [usize; NUMBERS.count],
    known: u32,
}

impl Registers {
    pub(crate) const STACK_POINTER: u16 = NUMBERS.stack;

    /// The registers that are followed from frame to frame: the return address, then all that a frame's address may
    /// depend on at a call.
    pub(crate) const FOLLOWED: [u16; 3] = [NUMBERS.return_address, NUMBERS.frame, NUMBERS.base];

    #[inline]
    pub(crate) fn new(pc: usize, sp: usize) -> Registers {
        let mut registers = Registers { pc, values: [0; NUMBERS.count], known: 0 };
        registers.set(NUMBERS.stack, Some(sp));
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
    pub(crate) fn ascend(&mut self, sp: usize, [pc, frame, base]: [Option<usize>; 3]) {
        self.pc = pc.map_or(0, super::without_signature);
        self.known = 0;
        self.set(NUMBERS.stack, Some(sp));
        self.set(NUMBERS.frame, frame);
        self.set(NUMBERS.base, base);
    }
}

impl From<Context> for Registers {
    #[inline]
    fn from(context: Context) -> Registers {
        let mut registers = Registers::new(context.pc, context.sp);
        registers.set(NUMBERS.frame, Some(context.frame));
        registers.set(NUMBERS.base, Some(context.base));
        registers
    }
}

/// A way out of a function that leaves no return address on the stack.
pub(crate) enum Exit {
    SystemCall,
    Jump(usize),
}
