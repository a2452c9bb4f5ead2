//! The futex call. Goroutines wait in our table and threads in the kernel, so a wake-up serves the table first and
//! the kernel with what is left. Futexes that are shared between processes are left to the kernel.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

use libc::{
    EAGAIN, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
};

use super::sleep::{Deadline, duration};
use super::{can_park_to_lock, keeping_errno, to_libc};
use crate::futex::deferred;
use crate::futex::table::{self, ANY, Word};
use crate::sched::{self, G};
use crate::sys::clock::Time;
use crate::sys::raw;

const PRIVATE_WAKE: c_int = FUTEX_WAKE | FUTEX_PRIVATE_FLAG;
const PRIVATE_WAIT_BITSET: c_int = FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG;

/// The arguments, under the names of futex(2).
struct Call {
    uaddr: usize,
    op: c_int,
    val: u32,
    /// A timeout, or a second count.
    val2: usize,
    uaddr2: usize,
    val3: u32,
}

/// # Safety
/// The arguments must be valid for futex(2).
pub(super) unsafe extern "C" fn futex(
    uaddr: usize,
    op: c_int,
    val: u32,
    val2: usize,
    uaddr2: usize,
    val3: u32,
) -> isize {
    // Most calls are wake-ups that find no goroutine, and those need no frame.
    // SAFETY: the arguments are the caller's, and a wake-up does not read the word.
    unsafe {
        if let (PRIVATE_WAKE, Some(word)) = (op, Word::new(uaddr))
            && !word.seems_to_have_waiters()
        {
            return wake_threads_first(word, val);
        }
        if let (PRIVATE_WAIT_BITSET, 0, ANY, Some(word)) = (op, val2, val3, Word::new(uaddr))
            && !cfg!(feature = "sim")
            && G::current().can_park()
        {
            return wait_endlessly(word, val);
        }
        futex_call(uaddr, op, val, val2, uaddr2, val3)
    }
}

/// How std's locks wait. With only this frame, a shallow goroutine that is parked on one still fits in a page.
#[inline(never)]
extern "C" fn wait_endlessly(word: Word, expected: u32) -> isize {
    let woken = keeping_errno(|| table::wait(word, expected, ANY, Time::NEVER));
    if woken == Some(true) { 0 } else { super::fail(EAGAIN) }
}

/// A wake-up that will probably find no goroutine. It must ask the kernel anyway, whose own fence then does for ours.
#[inline(always)]
unsafe fn wake_threads_first(word: Word, val: u32) -> isize {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn wake_rest(address: usize, val: u32, woken: isize) -> isize {
        match at_least_one(val) as isize - woken {
            _ if woken < 0 => to_libc(woken),
            ..=0 => woken,
            // SAFETY: it is the caller's call, with a smaller count.
            rest => woken + unsafe { futex_call(address, PRIVATE_WAKE, rest as u32, 0, 0, 0) },
        }
    }
    // SAFETY: a wake-up uses the address only as a key.
    unsafe {
        let woken = raw::syscall(libc::SYS_futex, [word.address(), PRIVATE_WAKE as usize, val as usize]);
        // The full barrier with which the kernel begins a wake-up pairs with the fence in `table::wait`.
        if woken < 0 || word.seems_to_have_waiters() { wake_rest(word.address(), val, woken) } else { woken }
    }
}

#[inline(never)]
unsafe extern "C" fn futex_call(uaddr: usize, op: c_int, val: u32, val2: usize, uaddr2: usize, val3: u32) -> isize {
    let _unscheduled = sched::sim::Unscheduled::new();
    let call = Call { uaddr, op, val, val2, uaddr2, val3 };
    // SAFETY: as the caller promises.
    to_libc(unsafe { call.in_table().unwrap_or_else(|| call.in_kernel()) })
}

impl Call {
    #[inline]
    unsafe fn in_kernel(&self) -> isize {
        let Call { uaddr, op, val, val2, uaddr2, val3 } = *self;
        // SAFETY: they are the caller's arguments.
        unsafe { raw::syscall(libc::SYS_futex, [uaddr, op as usize, val as usize, val2, uaddr2, val3 as usize]) }
    }

    /// None if the call is the kernel's alone, or one that it will refuse.
    #[inline]
    unsafe fn in_table(&self) -> Option<isize> {
        if self.op & FUTEX_PRIVATE_FLAG == 0 || sched::is_forked() {
            return None;
        }
        // SAFETY: the caller's words are valid whenever the kernel would read them.
        let word = |address| unsafe { Word::new(address) };
        const WAIT_UNTIL_TIME_OF_DAY: c_int = FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME;
        // SAFETY: they are the caller's arguments.
        unsafe {
            match self.op & !FUTEX_PRIVATE_FLAG {
                FUTEX_WAIT | FUTEX_WAIT_BITSET | WAIT_UNTIL_TIME_OF_DAY if !can_park_to_lock() => {
                    Some(match self.val2 {
                        0 => sched::observe::quiescence::count_endless_futex_wait(|| self.in_kernel()),
                        _ => self.in_kernel(),
                    })
                }
                FUTEX_WAIT => self.wait(word(self.uaddr)?, ANY, false),
                FUTEX_WAIT_BITSET | WAIT_UNTIL_TIME_OF_DAY if self.val3 != 0 => {
                    self.wait(word(self.uaddr)?, self.val3, true)
                }
                FUTEX_WAKE => self.wake(word(self.uaddr)?, ANY),
                FUTEX_WAKE_BITSET if self.val3 != 0 => self.wake(word(self.uaddr)?, self.val3),
                FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => self.requeue(word(self.uaddr)?, word(self.uaddr2)?),
                FUTEX_WAKE_OP => Some(self.wake_op(word(self.uaddr)?, word(self.uaddr2)?)),
                _ => None,
            }
        }
    }

    #[inline]
    unsafe fn wait(&self, word: Word, bitset: u32, absolute: bool) -> Option<isize> {
        let clock = if self.op & FUTEX_CLOCK_REALTIME == 0 { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME };
        let deadline = match self.val2 {
            0 => Deadline::Monotonic(Time::NEVER),
            // SAFETY: it is the caller's timeout.
            timeout => Deadline::new(clock, unsafe { duration(timeout as *const _) }?, absolute),
        };
        #[cfg(feature = "sim")]
        if keeping_errno(|| super::sim::outwait_outsiders(&word, self.val)) {
            return Some(0);
        }
        let woken = keeping_errno(|| deadline.wait(|deadline| table::wait(word, self.val, bitset, deadline)));
        Some(woken.map_or(-ETIMEDOUT, |woken| if woken { 0 } else { -EAGAIN }) as isize)
    }

    /// The count is never too high, because std's `RwLock` takes it as proof that a writer has been woken.
    #[inline]
    unsafe fn wake(&self, word: Word, bitset: u32) -> Option<isize> {
        let most = at_least_one(self.val);
        let woken = if word.may_have_waiters() { wake_goroutines(word, most, bitset) } else { 0 };
        if woken == most {
            return Some(woken as isize);
        }
        if woken == 0 {
            return None;
        }
        // SAFETY: they are the caller's arguments, with a smaller count.
        let threads = unsafe { Call { val: (most - woken) as u32, ..*self }.in_kernel() };
        Some(woken as isize + threads.max(0))
    }

    #[cold]
    unsafe fn requeue(&self, from: Word, to: Word) -> Option<isize> {
        let (to_wake, to_move) = (usize::try_from(self.val as i32).ok()?, usize::try_from(self.val2 as i32).ok()?);
        let expected = (self.op & !FUTEX_PRIVATE_FLAG == FUTEX_CMP_REQUEUE).then_some(self.val3);
        let Some((woken, moved)) = requeue_goroutines(from, to, expected, to_wake, to_move) else {
            return Some(-EAGAIN as isize);
        };
        // SAFETY: they are the caller's arguments, with smaller counts.
        let rest = unsafe { Call { val: (to_wake - woken) as u32, val2: to_move - moved, ..*self }.in_kernel() };
        Some(match (woken + moved) as isize {
            0 => rest,
            // A goroutine that we woke may have changed the word. The threads are owed their wake-up all the same.
            ours if rest == -EAGAIN as isize => {
                let (op, val, val2) = (FUTEX_REQUEUE | FUTEX_PRIVATE_FLAG, (to_wake - woken) as u32, to_move - moved);
                // SAFETY: as above.
                ours + unsafe { Call { op, val, val2, ..*self }.in_kernel() }.max(0)
            }
            ours => ours + rest.max(0),
        })
    }

    /// Changes the second word, wakes waiters on the first, and if the old value passes a test, on the second.
    #[cold]
    unsafe fn wake_op(&self, first: Word, second: Word) -> isize {
        let Some(passed) = apply_operation(second, self.val3) else { return -libc::ENOSYS as isize };
        let wake = |word: Word, val: u32| {
            let call = Call { uaddr: word.address(), op: PRIVATE_WAKE, val, ..*self };
            // SAFETY: a wake-up uses the address only as a key.
            unsafe { call.wake(word, ANY).unwrap_or_else(|| call.in_kernel()) }
        };
        wake(first, self.val) + if passed { wake(second, self.val2 as u32) } else { 0 }
    }
}

/// Wakes up to `most` goroutines, and says how many.
#[inline]
fn wake_goroutines(word: Word, most: usize, bitset: u32) -> usize {
    if G::current().is_in_runtime() {
        return deferred::wake(word, most, bitset);
    }
    keeping_errno(|| table::wake(word, most, bitset))
}

/// As [`table::requeue`], for any caller. One that is inside the runtime wakes those that it was to move, which to them
/// is a spurious wake-up.
fn requeue_goroutines(from: Word, to: Word, expected: Option<u32>, wake: usize, most: usize) -> Option<(usize, usize)> {
    if !G::current().is_in_runtime() {
        return keeping_errno(|| table::requeue(from, to, expected, wake, most));
    }
    if expected.is_some_and(|expected| from.load(SeqCst) != expected) {
        return None;
    }
    let all = if from.may_have_waiters() { deferred::wake(from, wake + most, ANY) } else { 0 };
    Some((all.min(wake), all.saturating_sub(wake)))
}

/// The kernel wakes one waiter before it looks at the count.
fn at_least_one(count: u32) -> usize {
    (count as i32).max(1) as usize
}

/// Carries out `FUTEX_WAKE_OP`'s encoded change, and its test of the old value. None if either is unknown.
fn apply_operation(word: Word, encoded: u32) -> Option<bool> {
    let signed_12_bits = |bits: u32| (bits << 20) as i32 >> 20;
    let (operand, comparand) = (signed_12_bits(encoded >> 12) as u32, signed_12_bits(encoded));
    let operand = if encoded >> 28 & libc::FUTEX_OP_OPARG_SHIFT as u32 == 0 { operand } else { 1 << (operand & 31) };
    let old = match (encoded >> 28 & 7) as c_int {
        libc::FUTEX_OP_SET => word.swap(operand, SeqCst),
        libc::FUTEX_OP_ADD => word.fetch_add(operand, SeqCst),
        libc::FUTEX_OP_OR => word.fetch_or(operand, SeqCst),
        libc::FUTEX_OP_ANDN => word.fetch_and(!operand, SeqCst),
        libc::FUTEX_OP_XOR => word.fetch_xor(operand, SeqCst),
        _ => return None,
    } as i32;
    match (encoded >> 24 & 15) as c_int {
        libc::FUTEX_OP_CMP_EQ => Some(old == comparand),
        libc::FUTEX_OP_CMP_NE => Some(old != comparand),
        libc::FUTEX_OP_CMP_LT => Some(old < comparand),
        libc::FUTEX_OP_CMP_LE => Some(old <= comparand),
        libc::FUTEX_OP_CMP_GT => Some(old > comparand),
        libc::FUTEX_OP_CMP_GE => Some(old >= comparand),
        _ => None,
    }
}
