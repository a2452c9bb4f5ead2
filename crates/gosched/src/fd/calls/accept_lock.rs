//! A lock for a listener that has several numbers.
//!
//! `accept` has no flag that keeps it from blocking. Of two callers that both see one connection waiting, the second
//! would sleep in the kernel, out of its context's reach.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::fd::{WOULD_BLOCK, query};
use crate::sys::clock::Time;
use crate::sys::raw::yield_cpu;

/// The inodes of the listeners that are locked, and zeros. Each holder writes its own. They guard no memory.
static LOCKS: [AtomicU64; 61] = [const { AtomicU64::new(0) }; _];

/// A lock is held for two system calls. One that lasts this long was held when the process was forked.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// Calls `accept` if the listener has a connection that no other caller of this function is taking.
pub(super) fn accept_under_lock(listener: c_int, accept: impl FnOnce() -> isize) -> isize {
    let Some((_, inode)) = query::identity(listener) else { return accept() };
    let lock = &LOCKS[inode as usize % LOCKS.len()];
    let is_ready = || query::ready(listener, libc::POLLIN) != 0;
    let gives_up = Time::after(LONGEST_HOLD);
    while let Err(holder) = lock.compare_exchange(0, inode, Relaxed, Relaxed) {
        if !is_ready() {
            return WOULD_BLOCK;
        }
        if holder != inode || gives_up.has_passed() {
            return accept();
        }
        yield_cpu();
    }
    let result = if is_ready() { accept() } else { WOULD_BLOCK };
    lock.store(0, Relaxed);
    result
}
