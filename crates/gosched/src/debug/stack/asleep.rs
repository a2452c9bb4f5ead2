//! The stack of a thread that is asleep in the kernel, read without waking it.

use super::Walker;
use crate::sys::arch::Registers;
use crate::sys::heap;
use crate::sys::text::{Line, read_file};
use crate::sys::thread::Tid;

/// A thread's sleep, as the kernel describes it: the call, its arguments, the stack pointer and the program counter.
pub(in crate::debug) struct Sleep {
    tid: Tid,
    description: heap::Vec<u8>,
    registers: Registers,
}

impl Sleep {
    /// None if the thread is running or has gone.
    pub(in crate::debug) fn of(tid: Tid) -> Option<Sleep> {
        let description = read_file(Line::<48>::new(format_args!("/proc/self/task/{}/syscall", tid.0)).as_c_str())?;
        let mut words = str::from_utf8(&description).ok()?.split_ascii_whitespace().rev();
        let mut address = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let registers = Registers::new(address()?, address()?);
        Some(Sleep { tid, description, registers })
    }

    #[cfg(feature = "inspect")]
    pub(in crate::debug) fn stack_pointer(&self) -> Option<usize> {
        self.registers.get(Registers::STACK_POINTER)
    }

    /// None if the thread has moved on meanwhile.
    pub(in crate::debug) fn stack<'a>(&self, walker: &'a mut Walker) -> Option<&'a [usize]> {
        // SAFETY: no memory is trusted.
        let walk = unsafe { walker.walk(self.registers, 0..0) };
        (Sleep::of(self.tid)?.description == self.description).then_some(walk.addresses)
    }
}
