//! Putting an OS thread to sleep on a word.

use std::sync::atomic::AtomicU32;

use super::clock::Time;
use super::raw::syscall;

/// Sleeps while `word` holds `expected`. May return early; returns false only once `deadline` has passed.
pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Time) -> bool {
    let until = deadline.to_timespec();
    let timeout = if deadline == Time::NEVER { 0 } else { &raw const until as usize };
    let operation = (libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG) as usize;
    let arguments = [word.as_ptr() as usize, operation, expected as usize, timeout, 0, u32::MAX as usize];
    // SAFETY: the word and the timeout outlive the call.
    unsafe { syscall(libc::SYS_futex, arguments) != -libc::ETIMEDOUT as isize }
}

/// Wakes one thread that sleeps on `word`. It takes a pointer because that thread may already have freed the word.
pub(crate) fn wake(word: *const AtomicU32) {
    let operation = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the kernel uses the address only as a key, and every futex user tolerates a stray wake-up.
    unsafe { syscall(libc::SYS_futex, [word as usize, operation, 1]) };
}

/// Sleeps until `deadline`.
pub(crate) fn sleep_until(deadline: Time) {
    while wait(&AtomicU32::new(0), 0, deadline) {}
}
