//! The stack of a thread that is asleep in the kernel, read without waking it.

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Walker, inference};
use crate::sys::arch::Registers;
use crate::sys::heap;
use crate::sys::text::{Line, field, read_file};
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
        let description = read_file(path(tid, "syscall").as_c_str())?;
        let mut words = str::from_utf8(&description).ok()?.split_ascii_whitespace().rev();
        let mut address = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let registers = Registers::new(address()?, address()?);
        Some(Sleep { tid, description, registers })
    }

    pub(in crate::debug) fn stack_pointer(&self) -> Option<usize> {
        self.registers.get(Registers::STACK_POINTER)
    }

    /// The addresses on the thread's stack. None if the thread has moved on meanwhile.
    pub(in crate::debug) fn stack<'a>(&self, walker: &'a mut Walker) -> Option<&'a [usize]> {
        // SAFETY: no memory is trusted.
        let walk = unsafe { walker.walk(self.registers, 0..0) };
        if Sleep::of(self.tid)?.description == self.description { Some(walk.addresses) } else { None }
    }
}

/// A thread's sleep in a process that is not dumpable, as one is after `setuid`. The kernel then gives the description
/// to root alone, and tells us only that the thread is asleep.
#[derive(PartialEq)]
pub(in crate::debug) struct HiddenSleep {
    tid: Tid,
    /// How often the thread has left its CPU.
    pub(in crate::debug) switches: u64,
}

impl HiddenSleep {
    /// None if the thread is running or has gone, or if its sleep is not hidden.
    pub(in crate::debug) fn of(tid: Tid) -> Option<HiddenSleep> {
        let opened = rustix::fs::open(path(tid, "syscall").as_c_str(), OFlags::CLOEXEC, Mode::empty());
        if opened.err() != Some(Errno::ACCESS) || !tid.is_asleep()? {
            return None;
        }
        Some(HiddenSleep { tid, switches: switches(tid)? })
    }

    /// The stack that lies below `top`. None if the thread has moved on meanwhile.
    pub(in crate::debug) fn stack(&self, walker: &mut Walker, top: usize) -> Option<Vec<usize>> {
        let addresses = inference::infer(walker, top);
        if HiddenSleep::of(self.tid)? == *self { Some(addresses) } else { None }
    }
}

/// How often a thread has left its CPU.
pub(in crate::debug) fn switches(tid: Tid) -> Option<u64> {
    let status = read_file(path(tid, "status").as_c_str())?;
    Some(field(&status, "voluntary_ctxt_switches:")? + field(&status, "nonvoluntary_ctxt_switches:")?)
}

fn path(tid: Tid, file: &str) -> Line<48> {
    Line::new(format_args!("/proc/self/task/{}/{file}", tid.0))
}
