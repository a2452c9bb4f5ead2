//! Where a thread's parts lie around its thread pointer. It is all that slots know of the two variants of ELF TLS.
//!
//! ```text
//!                              thread pointer     page boundary
//!                                          v               v
//! x86-64   stack | surplus | thread-locals | head          | tail
//! aarch64  stack | head    | tail          | thread-locals | surplus
//! ```
//!
//! The head and the tail make up glibc's control block, and the surplus is what `dlopen` hands out later.

use std::ops::Range;

use crate::sys::arch::{THREAD_ABI, thread_pointer};
use crate::sys::memory::page_size;

/// The most that we expect of a control block after its head.
pub(super) const MAX_TAIL_BYTES: usize = 4096;

/// The parts of a thread, as offsets from the thread pointer.
#[derive(Clone)]
pub(super) struct Layout {
    /// The part of the control block that every slot gets a copy of. glibc keeps the list links, the thread id and the
    /// robust-mutex list there.
    pub(super) head: Range<isize>,
    /// The rest of the control block, in which zero means "unused".
    pub(super) tail: Range<isize>,
    /// Static TLS, with the surplus.
    pub(super) locals: Range<isize>,
    /// Where the page that a shallow goroutine touches is to end.
    hot_end: isize,
    alignment: usize,
}

/// The size and alignment of static TLS, as glibc gives them.
#[derive(Clone, Copy, Default)]
pub(super) struct StaticTls {
    pub(super) bytes: usize,
    pub(super) alignment: usize,
}

impl Layout {
    /// The calling thread's layout, if it is one that we know. Its stack must be of our making, and end at
    /// `memory_end`.
    pub(super) fn of_caller(memory_end: usize, tls: StaticTls, libc_block: &Range<isize>) -> Option<Layout> {
        // SAFETY: it only computes an address.
        let start = own_offset(unsafe { libc::pthread_self() } as usize);
        let head = start..start + THREAD_ABI.head_bytes as isize;
        // Alignment may make the block look larger than it is.
        let padding = tls.alignment.saturating_sub(64);
        let (end, locals, hot_end) = if THREAD_ABI.locals_are_above {
            (0, 0..tls.bytes as isize, libc_block.end)
        } else {
            // Every cancellable call in libc writes to a word just after the head.
            (own_offset(memory_end), own_offset(memory_end) - (tls.bytes + padding) as isize..0, head.end + 64)
        };
        let is_known = (0..=(MAX_TAIL_BYTES + padding) as isize).contains(&(end - head.end))
            && (start < 0) == THREAD_ABI.locals_are_above
            && locals.end <= own_offset(memory_end);
        let tail = head.end..end.min(head.end + MAX_TAIL_BYTES as isize);
        if is_known { Some(Layout { head, tail, locals, hot_end, alignment: tls.alignment }) } else { None }
    }

    /// The part of the head that is glibc's own.
    pub(super) fn fields(&self) -> Range<isize> {
        self.head.start + THREAD_ABI.reserved_bytes as isize..self.head.end
    }

    /// Whether a goroutine that parks early has touched the page that holds this offset.
    pub(super) fn is_hot(&self, offset: isize) -> bool {
        offset < self.hot_end
    }

    fn bytes_below(&self) -> usize {
        self.head.start.min(self.locals.start).unsigned_abs()
    }

    fn bytes_above(&self) -> usize {
        let cold = self.tail.end.max(self.locals.end).abs_diff(self.hot_end);
        self.hot_end.unsigned_abs() + cold.next_multiple_of(page_size())
    }

    /// What a thread or a slot needs above its stack.
    pub(super) fn overhead(&self) -> usize {
        self.bytes_below() + self.alignment + self.bytes_above()
    }

    /// The thread pointer of the slot that ends at `end`.
    pub(super) fn thread_pointer_below(&self, end: usize) -> usize {
        (end - self.bytes_above()) & !(self.alignment - 1)
    }

    pub(super) fn stack_top(&self, tp: usize) -> usize {
        tp - self.bytes_below()
    }
}

/// How far `address` is from the caller's thread pointer.
pub(super) fn own_offset(address: usize) -> isize {
    address.wrapping_sub(thread_pointer()) as isize
}
