//! Waking the readers of a lock a few at a time.
//!
//! std's `RwLock` wakes all its readers at once. On one P, the first of them may take it for writing before the others
//! have run, so that each is woken only to wait again, and the work grows with the square of their number. Instead they
//! are all *owed* a wake-up, and each that resumes wakes the next few. One that finds that somebody has had to wait again
//! goes back to the head of the queue until the next wake-up, or for at most [`PAUSE`].
//!
//! No wake-up is lost, and the word is not read for one that is owed. So to any other user of a futex this is only a slow
//! wake-up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{ANY, Cause, Queue, Sleeper, Word};
use crate::sched::{G, Outcome, Section, Wait, WaitNode, WaitReason, Waiter, Wakeups};
use crate::sys::clock::Time;

/// The bit that std's readers set before they wait, and that their waker clears.
const READERS_WAITING: u32 = 1 << 30;

/// Fewer are quicker to wake at once.
const CROWD: u32 = 64;

/// How many each wakes. More than one, so that readers who can run side by side soon do.
const FAN_OUT: usize = 2;

const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Relay {
    /// The runtime to which all the sleepers belong, if all of them can be woken by relay.
    team: Option<u32>,
    /// Counts the wake-ups of all. A sleeper that joined in an earlier round is owed one.
    round: u32,
    /// How many have joined in this round.
    joined: u32,
}

/// The caller's runtime, if its wait looks like a reader's, and nothing says that it should be woken before the others.
#[inline]
pub(super) fn team(expected: u32, bitset: u32, deadline: Time) -> Option<u32> {
    let is_reader = expected & READERS_WAITING != 0 && bitset == ANY && deadline == Time::NEVER;
    let runtime = G::current().runtime().filter(|_| is_reader)?;
    (!runtime.has_priorities() && !runtime.is_simulated()).then_some(runtime.id)
}

impl Queue {
    /// Notes that a sleeper is about to join, and returns its round.
    #[inline]
    pub(super) fn enrol(&mut self, team: Option<u32>) -> u32 {
        let relay = &mut self.relay;
        relay.team = team.filter(|_| relay.team == team || self.sleepers.is_empty());
        relay.joined = relay.joined.saturating_add(1);
        relay.round
    }

    /// If so, they are first in the queue, their word may be gone, and one of them is running the relay.
    #[inline]
    pub(super) fn has_owed(&self) -> bool {
        self.sleepers.iter().next().is_some_and(|(_, sleeper)| sleeper.round.get() != self.relay.round)
    }

    /// Starts a relay if that is how to wake `most`, and says how many it adds to those that are owed a wake-up.
    #[inline]
    pub(super) fn start_relay(&mut self, most: usize, wakeups: &mut Wakeups) -> Option<usize> {
        let is_for_all = self.relay.team.is_some() && most >= i32::MAX as usize;
        let is_crowded = || self.relay.joined >= CROWD || self.has_owed();
        let is_cleared = || self.relay.joined == 0 || self.word.load(Relaxed) & READERS_WAITING == 0;
        (is_for_all && is_crowded() && is_cleared()).then(|| {
            self.relay.round = self.relay.round.wrapping_add(1);
            self.claim_owed(FAN_OUT, wakeups);
            std::mem::take(&mut self.relay.joined) as usize
        })
    }

    /// Comes before any other way of waking or moving sleepers, which must not choose one that counts as woken.
    #[inline]
    pub(super) fn end_relay(&mut self, wakeups: &mut Wakeups) {
        self.relay.team = None;
        if self.has_owed() {
            self.claim_owed(usize::MAX, wakeups);
        }
    }

    #[inline(never)]
    fn claim_owed(&mut self, most: usize, wakeups: &mut Wakeups) {
        let round = self.relay.round;
        self.sleepers.claim_many(most, wakeups, |_, sleeper| {
            let is_owed = sleeper.round.get() != round;
            if is_owed {
                sleeper.cause.set(Cause::Relay);
            }
            is_owed
        });
    }
}

/// What a goroutine that was woken by relay does before it returns.
#[inline(never)]
pub(super) fn pass_on(section: &Section, word: Word) {
    let mut pause_ends = None::<Time>;
    loop {
        let mut queues = word.shard().queues.lock(section);
        let Some(queue) = queues.find(word).filter(|queue| queue.has_owed()) else { return };
        let is_overdue = pause_ends.is_some_and(|end| end.has_passed());
        if is_overdue || queue.relay.joined == 0 {
            let most = if is_overdue { usize::MAX } else { FAN_OUT };
            let mut wakeups = Wakeups::new();
            queues.edit(word, |queue| queue.claim_owed(most, &mut wakeups));
            drop(queues);
            return wakeups.wake(section);
        }
        let deadline = *pause_ends.get_or_insert_with(|| Time::after(PAUSE));
        let waiter = Waiter::sole(section, Wait::new(WaitReason::Futex, deadline));
        let node = WaitNode::new(&waiter, 0, Sleeper::new(word, ANY, queue.relay.round.wrapping_sub(1)));
        // SAFETY: the node is new, and we go on only after a waker or we ourselves have removed it.
        unsafe { queue.sleepers.insert_before(&node, |_| true) };
        drop(queues);
        if waiter.park(section) == Outcome::TimedOut {
            // SAFETY: the node is in this word's queue or in none, since one that is owed a wake-up is never moved.
            word.shard().queues.lock(section).edit(word, |queue| unsafe { queue.sleepers.remove(&node) });
        }
    }
}
