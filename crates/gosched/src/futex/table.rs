//! Waiting, waking and requeueing. Any caller may wake or requeue, even a signal handler, and `errno` stays as it was.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::shard::{Queues, SHARDS, Shard, Sleeper};
use super::word::{Comparison, Word};
use super::{deferred, mutex_yield, reader_nap, recheck, std_hints};
use crate::sched::turns::{self, Ticket, Turn};
use crate::sched::{G, Guard, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups, keeping_errno};
use crate::sys::clock::Time;

/// The bitset that matches every other.
pub(crate) const ANY: u32 = u32::MAX;

/// A wake-up for at least so many is meant for all, though plain threads may have had their share of it.
const ALL: usize = 1 << 30;

/// How a [`wait`] ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitEnd {
    Woken,
    /// The word did not hold the expected value, so the caller never parked.
    OtherValue,
    TimedOut,
}

/// How many goroutines a [`requeue`] reached.
pub(crate) struct Requeued {
    pub(crate) woken: usize,
    pub(crate) moved: usize,
}

/// False if a waker that has changed the word has no goroutine to wake.
#[inline]
fn may_have_waiters(word: Word) -> bool {
    Shard::of(word).words.may_have_waiters()
}

/// [`may_have_waiters`] without its fence. It is only a hint, unless the caller has passed a fence of its own.
#[inline]
pub(crate) fn seems_to_have_waiters(word: Word) -> bool {
    Shard::of(word).words.seems_to_have_waiters()
}

/// Parks the calling goroutine if the word holds `expected`. The caller must keep `errno` itself.
///
/// # Safety
/// The word must be mapped until the goroutine has parked.
#[inline(always)]
pub(crate) unsafe fn wait(word: Word, expected: u32, bitset: u32, deadline: Time) -> WaitEnd {
    let section = Section::enter();
    recheck::start(&section);
    let ticket = Ticket::new(&section, std_hints::may_be_for_mutex(expected, deadline));
    let mut queues = Shard::of(word).queues.lock(&section);
    let queue = queues.entry(word);
    // SAFETY: as the caller promises.
    if !Shard::of(word).words.may_sleep(unsafe { word.get() }, expected) {
        queues.remove_if_empty(word);
        drop(queues);
        turns::note_woken(&section, Turn::NotHanded);
        return WaitEnd::OtherValue;
    }
    if queue.sleepers.is_empty() {
        queue.seen = expected;
        queue.has_changed = false;
    }
    let waiter = Waiter::sole(&section, Wait::new(WaitReason::Futex, deadline));
    let sleeper = Sleeper {
        word: AtomicUsize::new(word.address()),
        bitset,
        is_chosen: Cell::new(false),
        is_one_of_many: Cell::new(false),
        ticket,
    };
    let node = WaitNode::new(&waiter, 0, sleeper);
    // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
    unsafe { queue.sleepers.push_back(&node) };
    drop(queues);
    if waiter.park(&section) == Outcome::TimedOut {
        return leave_after_deadline(&section, &node);
    }
    let turn = node.data.ticket.release_waker(&section);
    if turn == Turn::Ceded {
        turns::stand_aside(&section);
    } else if turn == Turn::NotHanded && !waiter.is_simulated() {
        if std_hints::may_be_for_mutex(expected, deadline) {
            mutex_yield::yield_to_holder(&section, word);
        } else if node.data.is_one_of_many.get()
            && std_hints::may_be_to_read(expected, deadline)
            && node.data.ticket.has_lost()
        {
            reader_nap::before_trying_again(&section, word);
        }
    }
    turns::note_woken(&section, turn);
    WaitEnd::Woken
}

/// Takes a sleeper out of the table. It counts as woken if a `deferred` wake-up had already chosen it.
#[inline(never)]
fn leave_after_deadline(section: &Section, node: &WaitNode<Sleeper>) -> WaitEnd {
    loop {
        // A requeue changes the word only while it holds the old word's shard.
        let word = Word::from_stored(node.data.word.load(Relaxed));
        let mut queues = Shard::of(word).queues.lock(section);
        if node.data.word.load(Relaxed) != word.address() {
            continue;
        }
        if node.data.is_chosen.get() {
            // SAFETY: a chosen node is in this list or in none.
            unsafe { queues.chosen.remove(node) };
            return WaitEnd::Woken;
        }
        // SAFETY: any other node is in its word's queue or in none.
        queues.edit(word, |queue| unsafe { queue.sleepers.remove(node) });
        return WaitEnd::TimedOut;
    }
}

/// Wakes up to `most` goroutines, and returns how many. The count is never too high.
#[inline]
pub(crate) fn wake(word: Word, most: usize, bitset: u32) -> usize {
    if !may_have_waiters(word) {
        return 0;
    }
    if G::current().is_in_runtime() {
        return deferred::wake(word, most, bitset);
    }
    keeping_errno(|| wake_now(word, most, bitset))
}

fn wake_now(word: Word, most: usize, bitset: u32) -> usize {
    let may_park = G::current().can_park();
    let section = Section::enter();
    let mut wakeups = Wakeups::new();
    let mut queues = Shard::of(word).queues.lock(&section);
    let now = section.rough_time();
    let mut outranked = None;
    if most >= ALL && may_park && now >= queues.next_ceded_turn {
        outranked = queues.edit(word, |queue| queue.claim_outranked(bitset, now, &mut wakeups)).flatten();
    }
    let mut owed = queues.edit(word, |queue| queue.claim(most, bitset, now, &mut wakeups)).flatten();
    let woken = wakeups.len();
    if outranked.is_some() {
        owed = outranked;
        queues.next_ceded_turn = now + turns::PATIENCE_WHEN_OUTRANKED;
    } else if woken > 1 && now < queues.next_broadcast_turn {
        owed = None;
    } else if woken > 1 && owed.is_some() {
        queues.next_broadcast_turn = now + turns::PATIENCE + turns::PATIENCE_PER_SLEEPER * woken as u32;
        // The first to run wins, and in the queue's order that can be the same two for ever.
        wakeups.put_first(fastrand::Rng::with_seed(now.0).usize(..woken));
    }
    drop(queues);
    match owed {
        // SAFETY: it is a sleeper that we have claimed, and so stays put until it is woken.
        Some(sleeper) if may_park => unsafe {
            turns::hand_over(&section, (&sleeper.as_ref().ticket).into(), wakeups, now, WaitReason::Futex);
        },
        _ => wakeups.wake(&section),
    }
    woken
}

/// Wakes some of one word's goroutines and moves others to another word. None if `from` does not hold `expected`.
///
/// A caller that is inside the runtime wakes those that it was to move, which to them is a spurious wake-up.
///
/// # Safety
/// `from` must be mapped if a value is expected. `to` must not be unmapped during the call, though it may be before.
pub(crate) unsafe fn requeue(
    from: Word,
    to: Word,
    expected: Option<u32>,
    to_wake: usize,
    to_move: usize,
) -> Option<Requeued> {
    if !G::current().is_in_runtime() {
        // SAFETY: as the caller promises.
        return keeping_errno(|| unsafe { requeue_now(from, to, expected, to_wake, to_move) });
    }
    // SAFETY: as the caller promises.
    if expected.is_some_and(|expected| unsafe { from.get() }.load(SeqCst) != expected) {
        return None;
    }
    let all = wake(from, to_wake + to_move, ANY);
    Some(Requeued { woken: all.min(to_wake), moved: all.saturating_sub(to_wake) })
}

/// # Safety
/// As for [`requeue`].
unsafe fn requeue_now(from: Word, to: Word, expected: Option<u32>, to_wake: usize, to_move: usize) -> Option<Requeued> {
    let section = Section::enter();
    let mut wakeups = Wakeups::new();
    let (mut source, mut other) = lock_both(&section, Shard::index_of(from), Shard::index_of(to));
    // SAFETY: as the caller promises.
    if expected.is_some_and(|expected| unsafe { from.get() }.load(SeqCst) != expected) {
        return None;
    }
    let mut moving = WaitList::new();
    source.edit(from, |queue| {
        queue.claim(to_wake, ANY, Time::ZERO, &mut wakeups);
        queue.sleepers.move_to(&mut moving, to_move, |_| true);
    });
    let target = other.as_deref_mut().unwrap_or(&mut source);
    let queue = target.entry(to);
    // The kernel does not read the second word, which may be unmapped. The recheck needs a value to compare it with.
    if queue.sleepers.is_empty() && !moving.is_empty() && to.compare_in_kernel(queue.seen) == Comparison::Different {
        // SAFETY: the kernel has just read it, and the caller promises that it stays mapped.
        queue.seen = unsafe { to.get() }.load(Relaxed);
    }
    queue.has_changed = false;
    let moved = moving.move_to(&mut queue.sleepers, to_move, |sleeper| {
        sleeper.word.store(to.address(), Relaxed);
        true
    });
    target.remove_if_empty(to);
    drop(source);
    drop(other);
    let woken = wakeups.len();
    wakeups.wake(&section);
    Some(Requeued { woken, moved })
}

/// Locks two shards, the lower index first. The second guard is None if they are one.
fn lock_both(section: &Section, first: usize, second: usize) -> (Guard<'_, Queues>, Option<Guard<'_, Queues>>) {
    let mut second_guard = None;
    if second < first {
        second_guard = Some(SHARDS[second].queues.lock(section));
    }
    let first_guard = SHARDS[first].queues.lock(section);
    if second > first {
        second_guard = Some(SHARDS[second].queues.lock(section));
    }
    (first_guard, second_guard)
}
