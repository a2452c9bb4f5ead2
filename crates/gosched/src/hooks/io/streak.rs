//! Pausing a goroutine that writes on and on without ever having to wait.
//!
//! Socket buffers hold megabytes. Left alone, a writer would fill them all before any reader ran, and everything that
//! it wrote would have left the cache by then. It would also keep every other socket waiting.

use std::cell::Cell;

use crate::hooks::keeping_errno;
use crate::sched::Section;

/// The bytes that may be written between pauses.
const BUDGET: u32 = 256 << 10;

/// Smaller calls do not count, so that neither a line of a log nor a signal handler's byte ever pauses.
const LEAST: isize = 1 << 10;

thread_local!(static WRITTEN: Cell<u32> = const { Cell::new(0) });

#[inline]
pub(super) fn end() {
    WRITTEN.set(0);
}

/// Follows a system call that wrote this many bytes, or failed.
#[inline]
pub(super) fn extend(bytes: isize) {
    if bytes >= LEAST {
        WRITTEN.set(WRITTEN.get().saturating_add(bytes as u32));
    }
}

/// Follows a whole call. In the middle of one, the descriptor could be closed and its number reused unnoticed.
#[inline]
pub(super) fn pause_if_long() {
    if WRITTEN.get() >= BUDGET {
        pause();
    }
}

#[inline(never)]
fn pause() {
    end();
    keeping_errno(|| crate::sched::poll_and_yield(&Section::enter()));
}
