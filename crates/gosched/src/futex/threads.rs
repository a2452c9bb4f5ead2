//! Sharing wake-ups with the plain threads that wait in the kernel.
//!
//! A wake-up serves the table first, which saves a system call. Goroutines that keep a lock's queue from ever emptying
//! would then starve a thread. So while a thread may be waiting on the word, every other wake-up asks the kernel first.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::word::Word;

/// Wakers flip this bit.
const THREADS_GO_FIRST: u32 = 1;

/// What each waiting thread adds.
const THREAD: u32 = 2;

/// By the hash of the word. They order nothing: a wrong count changes only who is woken first.
static WAITING: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; _];

#[inline]
fn waiting_on(word: Word) -> &'static AtomicU32 {
    &WAITING[(word.hash() >> 48) as usize % WAITING.len()]
}

/// Counts the caller as waiting on the word in the kernel, for as long as `wait` runs.
pub(crate) fn counting<T>(word: Word, wait: impl FnOnce() -> T) -> T {
    waiting_on(word).fetch_add(THREAD, Relaxed);
    let result = wait();
    waiting_on(word).fetch_sub(THREAD, Relaxed);
    result
}

/// Whether this wake-up is to serve the kernel's waiters before the table's.
#[inline]
pub(crate) fn go_first(word: Word) -> bool {
    let waiting = waiting_on(word);
    waiting.load(Relaxed) >= THREAD && waiting.fetch_xor(THREADS_GO_FIRST, Relaxed) & THREADS_GO_FIRST != 0
}
