//! The goroutines that wait on futex words, for the whole process.
//!
//! The table loads a word only where the kernel would, as at the start of a wait. A word may be unmapped at any other
//! time, even while somebody waits on it, so then the table has the kernel compare it, which cannot fault.

use std::alloc::System;
use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;

use super::protocol::notices::{Unfinished, WordCount};
use crate::sched::{self, Guard, Lock, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::raw;

pub(crate) const SHARD_COUNT: usize = 256;

/// The bitset that matches every other.
pub(crate) const ANY: u32 = u32::MAX;

/// How many words one patrol checks, so that a million parked goroutines do not keep the monitor busy.
const WORDS_PER_PATROL: usize = 16_384;

/// Two states of std's mutex, and of most others.
const LOCKED: u32 = 1;
const CONTENDED: u32 = 2;

/// A futex word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Word(pub(super) usize);

impl Word {
    /// None for an address that the kernel would refuse.
    ///
    /// # Safety
    /// The word must be valid whenever it is dereferenced.
    #[inline]
    pub(crate) unsafe fn new(address: usize) -> Option<Word> {
        (address != 0 && address.is_multiple_of(4)).then_some(Word(address))
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }

    #[inline]
    fn hash(self) -> u64 {
        let mixed = (self.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }

    /// Uses bits of the hash that the table within a shard does not.
    #[inline]
    pub(crate) fn shard_index(self) -> usize {
        (self.hash() >> 48) as usize % SHARDS.len()
    }

    #[inline]
    pub(super) fn shard(self) -> &'static Shard {
        &SHARDS[self.shard_index()]
    }

    /// For a waker that has changed the word.
    #[inline]
    pub(crate) fn may_have_waiters(self) -> bool {
        self.shard().words.may_have_waiters()
    }

    /// The same, if the caller has passed a fence. Otherwise a hint.
    #[inline]
    pub(crate) fn seems_to_have_waiters(self) -> bool {
        self.shard().words.seems_to_have_waiters()
    }

    /// Has the kernel compare the word with `value`, by a requeue of nobody. The error is `EAGAIN` if they differ, and
    /// `EFAULT` if the word is gone.
    fn compare_in_kernel(self, value: u32) -> Result<(), c_int> {
        let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
        // SAFETY: the kernel checks the address, and with counts of zero the call changes nothing.
        match unsafe { raw::syscall(libc::SYS_futex, [self.0, operation, 0, 0, self.0, value as usize]) } {
            0.. => Ok(()),
            error => Err(-error as c_int),
        }
    }

    /// False for a word that is gone.
    fn holds(self, value: u32) -> bool {
        self.compare_in_kernel(value).is_ok()
    }
}

impl Deref for Word {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        // SAFETY: promised to `new`.
        unsafe { AtomicU32::from_ptr(self.0 as *mut u32) }
    }
}

pub(super) struct Sleeper {
    /// The word whose queue it is in, which a requeue changes.
    word: AtomicUsize,
    pub(super) bitset: u32,
    /// Whether it has been moved to [`Queues::chosen`]. Used under the shard's lock.
    pub(super) is_chosen: Cell<bool>,
}

pub(super) struct Queue {
    word: Word,
    /// The word as the last patrol or waiter left it, and whether a patrol has since seen it change.
    seen: u32,
    pub(super) has_changed: bool,
    pub(super) sleepers: WaitList<Sleeper>,
}

pub(super) struct Queues {
    pub(super) by_word: HashTable<Queue, System>,
    /// The sleepers that a [`deferred`] wake-up has counted, and that the monitor has yet to make runnable.
    pub(super) chosen: WaitList<Sleeper>,
}

pub(super) struct Shard {
    pub(super) queues: Lock<Queues>,
    pub(super) words: WordCount,
    pub(super) unfinished: Unfinished,
}

pub(super) static SHARDS: [CachePadded<Shard>; SHARD_COUNT] = [const {
    CachePadded::new(Shard {
        queues: Lock::new(Queues { by_word: HashTable::new_in(System), chosen: WaitList::new() }),
        words: WordCount(AtomicUsize::new(0)),
        unfinished: Unfinished(AtomicUsize::new(0)),
    })
}; _];

impl Queues {
    fn entry(&mut self, word: Word) -> &mut Queue {
        let words = self.by_word.len();
        let entry = self.by_word.entry(word.hash(), |queue| queue.word == word, |queue| queue.word.hash());
        let make = || {
            word.shard().words.set(words + 1);
            Queue { word, seen: 0, has_changed: false, sleepers: WaitList::new() }
        };
        entry.or_insert_with(make).into_mut()
    }

    fn contains(&self, word: Word) -> bool {
        self.by_word.find(word.hash(), |queue| queue.word == word).is_some()
    }

    /// Edits the word's queue if it has one, and drops that if it is left empty.
    pub(super) fn edit<R>(&mut self, word: Word, edit: impl FnOnce(&mut Queue) -> R) -> Option<R> {
        let mut entry = self.by_word.find_entry(word.hash(), |queue| queue.word == word).ok()?;
        let result = edit(entry.get_mut());
        if entry.get().sleepers.is_empty() {
            entry.remove();
            word.shard().words.set(self.by_word.len());
        }
        Some(result)
    }
}

/// Parks while the word holds `expected`. Says whether it parked and was woken; None if the deadline came first.
#[inline(always)]
pub(crate) fn wait(word: Word, expected: u32, bitset: u32, deadline: Time) -> Option<bool> {
    let section = Section::enter();
    start_patrol(&section);
    let mut queues = word.shard().queues.lock(&section);
    let queue = queues.entry(word);
    if !word.shard().words.may_sleep(&word, expected) {
        queues.edit(word, |_| ());
        return Some(false);
    }
    if queue.sleepers.is_empty() {
        (queue.seen, queue.has_changed) = (expected, false);
    }
    let waiter = Waiter::sole(&section, Wait::new(WaitReason::Futex, deadline));
    let sleeper = Sleeper { word: AtomicUsize::new(word.0), bitset, is_chosen: Cell::new(false) };
    let node = WaitNode::new(&waiter, 0, sleeper);
    // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
    unsafe { queue.sleepers.push_back(&node) };
    drop(queues);
    if waiter.park(&section) == Outcome::TimedOut {
        return leave_after_deadline(&section, &node);
    }
    if expected == CONTENDED && deadline == Time::NEVER && !waiter.is_simulated() {
        yield_to_holder(&section, word);
    }
    Some(true)
}

/// Takes a sleeper out of the table, and gives the result of its [`wait`].
#[inline(never)]
fn leave_after_deadline(section: &Section, node: &WaitNode<Sleeper>) -> Option<bool> {
    loop {
        // A requeue changes the word only while it holds the old word's shard.
        let word = Word(node.data.word.load(Relaxed));
        let mut queues = word.shard().queues.lock(section);
        if node.data.word.load(Relaxed) != word.0 {
            continue;
        }
        if node.data.is_chosen.get() {
            // SAFETY: a chosen node is in this list or in none.
            unsafe { queues.chosen.remove(node) };
            return Some(true);
        }
        // SAFETY: any other node is in its word's queue or in none.
        queues.edit(word, |queue| unsafe { queue.sleepers.remove(node) });
        return None;
    }
}

/// A woken goroutine that finds its mutex taken again would spin, which is in vain if the holder is queued on the same
/// P. Yielding a few times costs less. To any other user of a futex it is only a slow wake-up.
///
/// Our own wait is over, so the word is our business only while another goroutine still waits on it.
#[inline(never)]
fn yield_to_holder(section: &Section, word: Word) {
    const YIELDS: usize = 16;
    for _ in 0..YIELDS {
        let is_awaited = word.seems_to_have_waiters() && word.shard().queues.lock(section).contains(word);
        if !is_awaited || !word.holds(LOCKED) || !sched::yield_now(section) {
            return;
        }
    }
}

/// Wakes up to `most` goroutines, and says how many.
pub(crate) fn wake(word: Word, most: usize, bitset: u32) -> usize {
    let section = Section::enter();
    let mut wakeups = Wakeups::new();
    word.shard().queues.lock(&section).edit(word, |queue| queue.claim(most, bitset, &mut wakeups));
    let woken = wakeups.len();
    wakeups.wake(&section);
    woken
}

impl Queue {
    #[inline(always)]
    fn claim(&mut self, most: usize, bitset: u32, wakeups: &mut Wakeups) {
        self.has_changed = false;
        self.sleepers.claim_many(most, wakeups, |_, sleeper| sleeper.bitset & bitset != 0);
    }
}

/// Wakes some of one word's goroutines and moves others to another word. Says how many of each, or None if the first
/// word does not hold `expected`.
pub(crate) fn requeue(from: Word, to: Word, expected: Option<u32>, wake: usize, most: usize) -> Option<(usize, usize)> {
    let (section, mut wakeups) = (Section::enter(), Wakeups::new());
    let (mut source, mut other) = lock_both(&section, from.shard_index(), to.shard_index());
    if expected.is_some_and(|expected| from.load(SeqCst) != expected) {
        return None;
    }
    let mut moving = WaitList::new();
    source.edit(from, |queue| {
        queue.claim(wake, ANY, &mut wakeups);
        queue.sleepers.move_to(&mut moving, most, |_| true);
    });
    let target = other.as_deref_mut().unwrap_or(&mut source);
    let queue = target.entry(to);
    // The kernel does not read the second word, which may be gone. The patrol needs a value to compare it with.
    if queue.sleepers.is_empty() && !moving.is_empty() && to.compare_in_kernel(queue.seen) == Err(libc::EAGAIN) {
        queue.seen = to.load(Relaxed);
    }
    queue.has_changed = false;
    let moved = moving.move_to(&mut queue.sleepers, most, |sleeper| {
        sleeper.word.store(to.0, Relaxed);
        true
    });
    target.edit(to, |_| ());
    drop((source, other));
    let woken = wakeups.len();
    wakeups.wake(&section);
    Some((woken, moved))
}

/// Locks two shards, lower first. The second guard is None if they are one.
fn lock_both(section: &Section, first: usize, second: usize) -> (Guard<'_, Queues>, Option<Guard<'_, Queues>>) {
    let lock = |index: usize| SHARDS[index].queues.lock(section);
    let early = (second < first).then(|| lock(second));
    (lock(first), early.or_else(|| (second > first).then(|| lock(second))))
}

#[inline]
fn start_patrol(section: &Section) {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.load(Relaxed) && !STARTED.swap(true, Relaxed) {
        sched::monitor::run_periodically(section, patrol);
    }
}

/// A waker that makes the system call itself, as rustix does, cannot reach a parked goroutine. So the monitor wakes
/// those whose word has changed and stayed so; if that was needless, it is a spurious wake-up, which futexes allow.
fn patrol(section: &Section, now: Time) -> Time {
    /// How long a change must go unanswered.
    const GRACE: std::time::Duration = std::time::Duration::from_millis(50);
    static NEXT_SHARD: AtomicUsize = AtomicUsize::new(0);
    static LAST_PATROL: AtomicTime = AtomicTime::new(Time::ZERO);
    // Every runtime's monitor comes by.
    if now - LAST_PATROL.get() < GRACE {
        return Time::NEVER;
    }
    LAST_PATROL.set(now);
    let (mut checked, mut suspicious, mut wakeups) = (0, false, Wakeups::new());
    for _ in 0..SHARDS.len() {
        let shard = &SHARDS[NEXT_SHARD.fetch_add(1, Relaxed) % SHARDS.len()];
        let queues = &mut shard.queues.lock(section).by_word;
        checked += queues.len();
        queues.retain(|queue| {
            let differs = !queue.word.holds(queue.seen);
            if differs && queue.has_changed {
                queue.sleepers.claim_many(usize::MAX, &mut wakeups, |waiter, _| !waiter.is_simulated());
            }
            queue.has_changed = differs && !queue.has_changed;
            suspicious |= queue.has_changed;
            !queue.sleepers.is_empty()
        });
        if queues.capacity() > 64 + 8 * queues.len() {
            queues.shrink_to_fit(|queue| queue.word.hash());
        }
        shard.words.set(queues.len());
        if checked > WORDS_PER_PATROL {
            break;
        }
    }
    wakeups.wake(section);
    if suspicious { now + GRACE } else { Time::NEVER }
}

/// Whether the monitor is going to wake somebody.
pub(crate) fn any_futex_has_changed(section: &Section) -> bool {
    let has_changed = |queue: &Queue| {
        !queue.word.holds(queue.seen) && queue.sleepers.iter().any(|(waiter, _)| !waiter.is_simulated())
    };
    SHARDS.iter().any(|shard| {
        let queues = shard.queues.lock(section);
        !shard.unfinished.is_empty() || !queues.chosen.is_empty() || queues.by_word.iter().any(has_changed)
    })
}
