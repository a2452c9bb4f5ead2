//! Reading words at addresses that may be wrong.

use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::pipe::{PipeFlags, pipe_with};

use crate::sched::as_thread;
use crate::sys::raw::syscall;
use crate::sys::seccomp::unless_filtered;

/// It divides every page size, so a block is readable as a whole or not at all.
const BLOCK_BYTES: usize = 1024;

const WORD: usize = size_of::<usize>();

/// Reads directly within a trusted range. Elsewhere it has the kernel copy, which fails where we would fault.
pub(super) struct Memory {
    trusted: Range<usize>,
    block_at: Option<usize>,
    block: [usize; BLOCK_BYTES / WORD],
}

impl Memory {
    pub(super) fn new() -> Memory {
        Memory { trusted: 0..0, block_at: None, block: [0; _] }
    }

    /// Forgets what it has copied.
    ///
    /// # Safety
    /// `trusted` must be readable, and not be written, until the last read before the next call.
    pub(super) unsafe fn restart(&mut self, trusted: Range<usize>) {
        self.trusted = trusted;
        self.block_at = None;
    }

    #[inline]
    pub(super) fn read(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            None
        } else if self.trusted.contains(&address) {
            // SAFETY: promised to `restart`. An aligned word lies within one page.
            Some(unsafe { (address as *const usize).read_volatile() })
        } else {
            self.read_untrusted(address)
        }
    }

    fn read_untrusted(&mut self, address: usize) -> Option<usize> {
        let start = address - address % BLOCK_BYTES;
        if self.block_at != Some(start) {
            let to = [self.block.as_mut_ptr() as usize, BLOCK_BYTES];
            let from = [start, BLOCK_BYTES];
            let arguments = [std::process::id() as usize, to.as_ptr() as usize, 1, from.as_ptr() as usize, 1, 0];
            // SAFETY: the kernel writes at most one block, to ours.
            let copy = || unsafe { syscall(libc::SYS_process_vm_readv, arguments) };
            let copied = match as_thread(|| unless_filtered(copy)) {
                Some(copied) if ![libc::ENOSYS, libc::EPERM].contains(&(-copied as i32)) => copied,
                _ => self.copy_through_pipe(start),
            };
            self.block_at = if copied == BLOCK_BYTES as isize { Some(start) } else { None };
        }
        self.block_at.map(|start| self.block[(address - start) / WORD])
    }

    /// Copies a block without `process_vm_readv`, which some sandboxes and emulators lack. Unlike `/proc/self/mem`, a
    /// pipe also works in a process that is not dumpable.
    #[cold]
    fn copy_through_pipe(&mut self, start: usize) -> isize {
        let Ok((reader, writer)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else { return 0 };
        // SAFETY: the kernel checks what it reads, and writes at most one block, to ours.
        unsafe {
            syscall(libc::SYS_write, [writer.as_raw_fd() as usize, start, BLOCK_BYTES]);
            syscall(libc::SYS_read, [reader.as_raw_fd() as usize, self.block.as_mut_ptr() as usize, BLOCK_BYTES])
        }
    }
}
