//! The futex call. Goroutines wait in our table and threads in the kernel, so a wake-up serves the table first and
//! the kernel with what is left, unless it is the threads' turn. Futexes that are shared between processes are left to
//! the kernel.

use std::ffi::c_int;

use libc::{
    EAGAIN, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
};

use super::sim::{self, BeforeWait};
use super::sleep::{Deadline, duration};
use super::{can_park_to_lock, fail, keeping_errno, to_libc};
use crate::futex::wake_op::{self, Test};
use crate::futex::{self as table, ANY, Requeued, WaitEnd, Word, threads};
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
    if op == PRIVATE_WAKE
        && let Some(word) = Word::new(uaddr)
        && !table::seems_to_have_waiters(word)
    {
        return wake_threads_first(word, val);
    }
    if op == PRIVATE_WAIT_BITSET
        && val2 == 0
        && val3 == ANY
        && let Some(word) = Word::new(uaddr)
        && G::current().can_park()
        && !sched::sim::is_active()
    {
        // SAFETY: the caller's word is mapped as its wait begins.
        return unsafe { wait_endlessly(word, val) };
    }
    // SAFETY: the arguments are the caller's.
    unsafe { futex_call(uaddr, op, val, val2, uaddr2, val3) }
}

/// How std's locks wait. With only this frame, a shallow goroutine that is parked on one still fits in a page.
///
/// # Safety
/// As for [`table::wait`].
#[inline(never)]
unsafe extern "C" fn wait_endlessly(word: Word, expected: u32) -> isize {
    // SAFETY: as the caller promises.
    let end = keeping_errno(|| unsafe { table::wait(word, expected, ANY, Time::NEVER) });
    if end == WaitEnd::Woken { 0 } else { fail(EAGAIN) }
}

/// A wake-up that will probably find no goroutine. It must ask the kernel anyway, whose own fence then does for ours.
#[inline(always)]
fn wake_threads_first(word: Word, val: u32) -> isize {
    #[cold]
    #[inline(never)]
    extern "C" fn wake_rest(word: Word, val: u32, woken: isize) -> isize {
        if woken < 0 {
            return to_libc(woken);
        }
        let rest = at_least_one(val) as isize - woken;
        if rest <= 0 {
            return woken;
        }
        // SAFETY: a wake-up uses the address only as a key.
        woken + unsafe { futex_call(word.address(), PRIVATE_WAKE, rest as u32, 0, 0, 0) }
    }
    // SAFETY: a wake-up uses the address only as a key.
    let woken = unsafe { raw::syscall(libc::SYS_futex, [word.address(), PRIVATE_WAKE as usize, val as usize]) };
    // The full barrier with which the kernel begins a wake-up pairs with the fence in `table::wait`.
    if woken < 0 || table::seems_to_have_waiters(word) { wake_rest(word, val, woken) } else { woken }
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
        const WAIT_UNTIL_TIME_OF_DAY: c_int = FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME;
        if self.op & FUTEX_PRIVATE_FLAG == 0 || sched::is_forked() {
            return None;
        }
        let word = Word::new(self.uaddr)?;
        // SAFETY: they are the caller's arguments, whose words are mapped whenever the kernel would read them.
        unsafe {
            match self.command() {
                FUTEX_WAIT | FUTEX_WAIT_BITSET | WAIT_UNTIL_TIME_OF_DAY if !can_park_to_lock() => {
                    Some(threads::counting(word, || self.wait_as_thread()))
                }
                FUTEX_WAIT => self.wait(word, ANY, false),
                FUTEX_WAIT_BITSET | WAIT_UNTIL_TIME_OF_DAY if self.val3 != 0 => self.wait(word, self.val3, true),
                FUTEX_WAKE => self.wake(word, ANY),
                FUTEX_WAKE_BITSET if self.val3 != 0 => self.wake(word, self.val3),
                FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => self.requeue(word, Word::new(self.uaddr2)?),
                FUTEX_WAKE_OP => Some(self.wake_op(word, Word::new(self.uaddr2)?)),
                _ => None,
            }
        }
    }

    #[inline(always)]
    fn command(&self) -> c_int {
        self.op & !FUTEX_PRIVATE_FLAG
    }

    #[inline]
    unsafe fn wait_as_thread(&self) -> isize {
        // SAFETY: they are the caller's arguments.
        let wait = || unsafe { self.in_kernel() };
        if self.val2 == 0 { sched::observe::quiescence::count_endless_futex_wait(wait) } else { wait() }
    }

    #[inline]
    unsafe fn wait(&self, word: Word, bitset: u32, absolute: bool) -> Option<isize> {
        let clock = if self.op & FUTEX_CLOCK_REALTIME == 0 { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME };
        let deadline = match self.val2 {
            0 => Deadline::Monotonic(Time::NEVER),
            // SAFETY: it is the caller's timeout.
            timeout => Deadline::new(clock, unsafe { duration(timeout as *const _) }?, absolute),
        };
        // SAFETY: the caller's word is mapped as its wait begins.
        if sim::before_futex_wait(unsafe { word.get() }, self.command(), self.val) == BeforeWait::Return {
            return Some(0);
        }
        // SAFETY: the caller's word is mapped as its wait begins.
        let wait_until = |deadline| match unsafe { table::wait(word, self.val, bitset, deadline) } {
            WaitEnd::Woken => Some(0),
            WaitEnd::OtherValue => Some(-EAGAIN),
            WaitEnd::TimedOut => None,
        };
        Some(keeping_errno(|| deadline.wait(wait_until)).unwrap_or(-ETIMEDOUT) as isize)
    }

    /// None if it has woken nobody, and has yet to ask the kernel. The count is never too high, because a lock may take
    /// it as proof that a writer has been woken.
    #[inline]
    unsafe fn wake(&self, word: Word, bitset: u32) -> Option<isize> {
        let most = at_least_one(self.val);
        if threads::go_first(word) {
            // SAFETY: they are the caller's arguments.
            let threads = unsafe { self.in_kernel() }.max(0);
            return Some(threads + table::wake(word, most - threads as usize, bitset) as isize);
        }
        let woken = table::wake(word, most, bitset);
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
        let to_wake = usize::try_from(self.val as i32).ok()?;
        let to_move = usize::try_from(self.val2 as i32).ok()?;
        let expected = (self.command() == FUTEX_CMP_REQUEUE).then_some(self.val3);
        // SAFETY: they are the caller's words.
        let Some(Requeued { woken, moved }) = (unsafe { table::requeue(from, to, expected, to_wake, to_move) }) else {
            return Some(-EAGAIN as isize);
        };
        let goroutines = (woken + moved) as isize;
        let rest = Call { val: (to_wake - woken) as u32, val2: to_move - moved, ..*self };
        // SAFETY: they are the caller's arguments, with smaller counts.
        let mut threads = unsafe { rest.in_kernel() };
        if goroutines == 0 {
            return Some(threads);
        }
        // A goroutine that we woke may have changed the word. The threads are owed their wake-up all the same.
        if threads == -EAGAIN as isize {
            // SAFETY: it is the same call, without the comparison.
            threads = unsafe { Call { op: FUTEX_REQUEUE | FUTEX_PRIVATE_FLAG, ..rest }.in_kernel() };
        }
        Some(goroutines + threads.max(0))
    }

    /// Changes the second word, wakes waiters on the first, and if the old value passes a test, on the second.
    #[cold]
    unsafe fn wake_op(&self, first: Word, second: Word) -> isize {
        let wake = |word: Word, val: u32| {
            let call = Call { uaddr: word.address(), op: PRIVATE_WAKE, val, ..*self };
            // SAFETY: a wake-up uses the address only as a key.
            unsafe { call.wake(word, ANY).unwrap_or_else(|| call.in_kernel()) }
        };
        // SAFETY: the kernel would change the caller's second word here too.
        match wake_op::apply(unsafe { second.get() }, self.val3) {
            Test::Passed => wake(first, self.val) + wake(second, self.val2 as u32),
            Test::Failed => wake(first, self.val),
            Test::Unknown => -libc::ENOSYS as isize,
        }
    }
}

/// The kernel wakes one waiter before it looks at the count.
fn at_least_one(count: u32) -> usize {
    (count as i32).max(1) as usize
}
