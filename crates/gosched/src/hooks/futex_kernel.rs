//! Sparing goroutines the system call that wakes nobody.
//!
//! std's `Condvar` makes a wake-up call at every notification, and its locks often do, on the chance that a thread is
//! asleep in the kernel. We count the threads that go there through us. One that went by a raw system call we cannot
//! see, so a call is never dropped: once a word's calls keep waking nobody, they are merged into one, which the monitor
//! makes within about a millisecond.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;

use crate::futex::table::{SHARD_COUNT, Word};
use crate::sched::Section;
use crate::sys::raw;

/// How many calls in a row must wake nobody before the next are put off.
const FRUITLESS_CALLS: u64 = 8;

/// A record is a word's address, with its count of fruitless calls above it. One more than the limit means that a
/// call is owed.
const COUNT_SHIFT: u32 = 58;

/// What we know of the kernel's waiters on one shard's words.
struct Ledger {
    threads: AtomicU32,
    record: AtomicU64,
}

static LEDGERS: [CachePadded<Ledger>; SHARD_COUNT] =
    [const { CachePadded::new(Ledger { threads: AtomicU32::new(0), record: AtomicU64::new(0) }) }; _];

fn record(word: Word, count: u64) -> u64 {
    word.address() as u64 | count << COUNT_SHIFT
}

fn is_owed(record: u64) -> bool {
    record >> COUNT_SHIFT > FRUITLESS_CALLS
}

/// Counts the caller while `wait` sleeps in the kernel.
#[inline]
pub(super) fn wait_as_thread(word: Word, wait: impl FnOnce() -> isize) -> isize {
    let ledger = &LEDGERS[word.shard_index()];
    // Pairs with the waker's fence in `Word::may_have_waiters`. If the waker misses this, its call is merely late.
    ledger.threads.fetch_add(1, SeqCst);
    // A call from before this wait must not end it.
    ledger.settle();
    let result = wait();
    ledger.threads.fetch_sub(1, Relaxed);
    result
}

/// For a goroutine that has been through `Word::may_have_waiters`: whether a later call will do for its own.
#[inline(always)]
pub(super) fn is_covered(word: Word) -> bool {
    let ledger = &LEDGERS[word.shard_index()];
    // If a call is still owed, `settle` has yet to make it, and so will make it after the caller's change to the word.
    ledger.threads.load(Relaxed) == 0 && ledger.record.load(Relaxed) == record(word, FRUITLESS_CALLS + 1)
}

/// For the same: has `wake` called, now or as part of a later call. Returns how many threads it is known to have woken.
#[inline]
pub(super) fn wake_threads(word: Word, wake: impl FnOnce() -> isize) -> isize {
    let ledger = &LEDGERS[word.shard_index()];
    match ledger.threads.load(Relaxed) {
        _ if is_covered(word) => 0,
        0 => ledger.wake_or_put_off(word, ledger.record.load(Relaxed), wake),
        _ => wake(),
    }
}

impl Ledger {
    #[inline(never)]
    fn wake_or_put_off(&self, word: Word, seen: u64, wake: impl FnOnce() -> isize) -> isize {
        let count = Some(seen >> COUNT_SHIFT).filter(|&count| seen == record(word, count)).unwrap_or(0);
        let note = |count| self.record.compare_exchange(seen, record(word, count), SeqCst, Relaxed).is_ok();
        if count == FRUITLESS_CALLS {
            let section = Section::enter();
            if section.is_goroutine() && note(count + 1) {
                crate::sched::monitor::run_once(&section, settle_all);
                return 0;
            }
        }
        let woken = wake();
        if !is_owed(seen) && count < FRUITLESS_CALLS {
            note(if woken == 0 { count + 1 } else { 0 });
        }
        woken
    }

    /// Makes the call that is owed, if one is.
    #[inline]
    fn settle(&self) {
        if is_owed(self.record.load(Relaxed)) {
            // Pairs with the fence of every waker that found the call still owed.
            let owed = self.record.swap(0, SeqCst);
            let (address, wake) = (owed % (1 << COUNT_SHIFT), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG);
            if is_owed(owed) {
                // SAFETY: the kernel uses the address only as a key, and every futex user tolerates a stray wake-up.
                unsafe { raw::syscall(libc::SYS_futex, [address as usize, wake as usize, i32::MAX as usize]) };
            }
        }
    }
}

fn settle_all() {
    LEDGERS.iter().for_each(|ledger| ledger.settle());
}
