//! The goroutines that wait on futex words, for the whole process.

mod relay;

use std::alloc::System;
use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;

use self::relay::Relay;
use crate::sched::{
    self, Guard, Lock, Outcome, Runtime, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups,
};
use crate::sys::clock::{AtomicTime, Time};

pub(super) const SHARD_COUNT: usize = 256;

/// The bitset that matches every other.
pub(super) const ANY: u32 = u32::MAX;

/// How many words one patrol checks, so that a million parked goroutines do not keep the monitor busy.
const WORDS_PER_PATROL: usize = 16_384;

/// The states of std's mutex, and of most others.
const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
const CONTENDED: u32 = 2;

/// A futex word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Word(usize);

impl Word {
    /// None for an address that the kernel would refuse.
    ///
    /// # Safety
    /// The word must be valid whenever it is dereferenced, and for as long as anybody waits on it.
    #[inline]
    pub(super) unsafe fn new(address: usize) -> Option<Word> {
        (address != 0 && address.is_multiple_of(4)).then_some(Word(address))
    }

    pub(super) fn address(self) -> usize {
        self.0
    }

    #[inline]
    fn hash(self) -> u64 {
        let mixed = (self.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }

    /// Uses bits of the hash that the table within a shard does not.
    #[inline]
    pub(super) fn shard_index(self) -> usize {
        (self.hash() >> 48) as usize % SHARDS.len()
    }

    #[inline]
    fn shard(self) -> &'static Shard {
        &SHARDS[self.shard_index()]
    }

    /// For a waker that has changed the word.
    #[inline]
    pub(super) fn may_have_waiters(self) -> bool {
        // Pairs with the fence in `wait`: either we see the waiter, or it sees the change.
        fence(SeqCst);
        self.seems_to_have_waiters()
    }

    /// The same, if the caller has passed a fence. Otherwise a hint.
    #[inline]
    pub(super) fn seems_to_have_waiters(self) -> bool {
        self.shard().words.load(Relaxed) != 0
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

/// What a sleeper's waker saw.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The word was as one leaves a mutex.
    Unlocked,
    Relay,
    Other,
}

/// Its cells change under the shard's lock, and the wake-up publishes them.
struct Sleeper {
    /// The word whose queue it is in, which a requeue changes.
    word: AtomicUsize,
    bitset: u32,
    round: Cell<u32>,
    cause: Cell<Cause>,
}

impl Sleeper {
    #[inline]
    fn new(word: Word, bitset: u32, round: u32) -> Sleeper {
        Sleeper { word: AtomicUsize::new(word.0), bitset, round: Cell::new(round), cause: Cell::new(Cause::Other) }
    }
}

struct Queue {
    word: Word,
    /// The word as the last patrol or waiter left it, and whether a patrol has since seen it change.
    seen: u32,
    has_changed: bool,
    sleepers: WaitList<Sleeper>,
    relay: Relay,
}

struct Queues(HashTable<Queue, System>);

struct Shard {
    queues: Lock<Queues>,
    /// The length of `queues`, for wakers to read without the lock.
    words: AtomicUsize,
}

static SHARDS: [CachePadded<Shard>; SHARD_COUNT] = [const {
    CachePadded::new(Shard { queues: Lock::new(Queues(HashTable::new_in(System))), words: AtomicUsize::new(0) })
}; _];

impl Queues {
    fn entry(&mut self, word: Word) -> &mut Queue {
        let words = self.0.len();
        let entry = self.0.entry(word.hash(), |queue| queue.word == word, |queue| queue.word.hash());
        let make = || {
            word.shard().words.store(words + 1, Relaxed);
            Queue { word, seen: 0, has_changed: false, sleepers: WaitList::new(), relay: Relay::default() }
        };
        entry.or_insert_with(make).into_mut()
    }

    fn find(&mut self, word: Word) -> Option<&mut Queue> {
        self.0.find_mut(word.hash(), |queue| queue.word == word)
    }

    /// Edits the word's queue if it has one, and drops that if it is left empty.
    fn edit<R>(&mut self, word: Word, edit: impl FnOnce(&mut Queue) -> R) -> Option<R> {
        let mut entry = self.0.find_entry(word.hash(), |queue| queue.word == word).ok()?;
        let result = edit(entry.get_mut());
        if entry.get().sleepers.is_empty() {
            entry.remove();
            word.shard().words.store(self.0.len(), Relaxed);
        }
        Some(result)
    }
}

/// Parks while the word holds `expected`. Says whether it parked and was woken; None if the deadline came first.
#[inline(always)]
pub(super) fn wait(word: Word, expected: u32, bitset: u32, deadline: Time) -> Option<bool> {
    let section = Section::enter();
    start_patrol(&section);
    let mut queues = word.shard().queues.lock(&section);
    let queue = queues.entry(word);
    // Pairs with the fence in `may_have_waiters`.
    fence(SeqCst);
    if word.load(Relaxed) != expected {
        queues.edit(word, |_| ());
        return Some(false);
    }
    if queue.sleepers.is_empty() {
        (queue.seen, queue.has_changed) = (expected, false);
    }
    let waiter = Waiter::sole(&section, Wait::new(WaitReason::Futex, deadline));
    let round = queue.enrol(relay::team(expected, bitset, deadline));
    let node = WaitNode::new(&waiter, 0, Sleeper::new(word, bitset, round));
    // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
    unsafe { queue.sleepers.push_back(&node) };
    drop(queues);
    if waiter.park(&section) != Outcome::TimedOut {
        // Only a mutex's waiter is sure to use the word again. Any other word may be gone by now.
        let (cause, woken_on) = (node.data.cause.get(), Word(node.data.word.load(Relaxed)));
        let is_mutex = expected == CONTENDED && cause == Cause::Unlocked && woken_on == word;
        if is_mutex && deadline == Time::NEVER && !waiter.is_simulated() {
            outwait_holder(&section, word);
        } else if cause == Cause::Relay {
            relay::pass_on(&section, woken_on);
        }
        return Some(true);
    }
    loop {
        // A requeue changes the word only while it holds the old word's shard.
        let word = Word(node.data.word.load(Relaxed));
        let mut queues = word.shard().queues.lock(&section);
        if node.data.word.load(Relaxed) == word.0 {
            // SAFETY: the node is in this word's queue or in none.
            queues.edit(word, |queue| unsafe { queue.sleepers.remove(&node) });
            return None;
        }
    }
}

/// A woken goroutine that finds its mutex taken again would spin, which is in vain if the holder is queued on the same
/// P. Yielding a few times costs less. To any other user of a futex it is only a slow wake-up.
#[inline(never)]
fn outwait_holder(section: &Section, word: Word) {
    const YIELDS: usize = 16;
    (0..YIELDS).all(|_| word.load(Relaxed) == LOCKED && section.yield_now());
}

/// Wakes up to `most` goroutines, and says how many.
pub(super) fn wake(word: Word, most: usize, bitset: u32) -> usize {
    let (section, mut wakeups) = (Section::enter(), Wakeups::new());
    let woken = word.shard().queues.lock(&section).edit(word, |queue| {
        queue.has_changed = false;
        queue.start_relay(most, &mut wakeups).unwrap_or_else(|| queue.claim(most, bitset, &mut wakeups))
    });
    wakeups.wake(&section);
    woken.unwrap_or(0)
}

impl Queue {
    /// Says how many it claimed, apart from those that were owed it.
    #[inline(always)]
    fn claim(&mut self, most: usize, bitset: u32, wakeups: &mut Wakeups) -> usize {
        self.end_relay(wakeups);
        let owed = wakeups.len();
        let is_unlocked = !self.sleepers.is_empty() && self.word.load(Relaxed) == UNLOCKED;
        let cause = if is_unlocked { Cause::Unlocked } else { Cause::Other };
        self.sleepers.claim_many(most, wakeups, |_, sleeper| {
            sleeper.cause.set(cause);
            sleeper.bitset & bitset != 0
        });
        wakeups.len() - owed
    }
}

/// Wakes some of one word's goroutines and moves others to another word. Says how many of each, or None if the first
/// word does not hold `expected`.
pub(super) fn requeue(from: Word, to: Word, expected: Option<u32>, wake: usize, most: usize) -> Option<(usize, usize)> {
    let (section, mut wakeups) = (Section::enter(), Wakeups::new());
    let (mut source, mut other) = lock_both(&section, from.shard_index(), to.shard_index());
    if expected.is_some_and(|expected| from.load(SeqCst) != expected) {
        return None;
    }
    let (mut moving, mut moved) = (WaitList::new(), 0);
    let woken = source.edit(from, |queue| {
        queue.has_changed = false;
        let woken = queue.claim(wake, ANY, &mut wakeups);
        queue.sleepers.move_to(&mut moving, most, |_| moved += 1);
        woken
    });
    let target = other.as_deref_mut().unwrap_or(&mut source);
    let queue = target.entry(to);
    if queue.sleepers.is_empty() {
        queue.seen = to.load(Relaxed);
    }
    queue.has_changed = false;
    let round = queue.enrol(None);
    moving.move_to(&mut queue.sleepers, moved, |sleeper| {
        sleeper.word.store(to.0, Relaxed);
        sleeper.round.set(round);
    });
    target.edit(to, |_| ());
    drop((source, other));
    wakeups.wake(&section);
    Some((woken.unwrap_or(0), moved))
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
        sched::add_patrol(section, patrol);
    }
}

/// A waker that makes the system call itself, as rustix does, cannot reach a parked goroutine. So the monitor wakes
/// those whose word has changed and stayed so; if that was needless, it is a spurious wake-up, which futexes allow.
fn patrol(_: &Runtime, section: &Section, now: Time) -> Time {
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
        let queues = &mut shard.queues.lock(section).0;
        checked += queues.len();
        queues.retain(|queue| {
            if queue.has_owed() {
                return true;
            }
            let differs = queue.word.load(Relaxed) != queue.seen;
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
        shard.words.store(queues.len(), Relaxed);
        if checked > WORDS_PER_PATROL {
            break;
        }
    }
    wakeups.wake(section);
    if suspicious { now + GRACE } else { Time::NEVER }
}

/// Whether a patrol is going to wake somebody.
pub(crate) fn any_futex_has_changed(section: &Section) -> bool {
    let has_changed = |queue: &Queue| {
        (queue.has_owed() || queue.word.load(Relaxed) != queue.seen)
            && queue.sleepers.iter().any(|(waiter, _)| !waiter.is_simulated())
    };
    SHARDS.iter().any(|shard| shard.queues.lock(section).0.iter().any(has_changed))
}
