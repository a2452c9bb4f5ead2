//! The table's data: a queue of goroutines for each word that has any, in shards that have a lock each.

#![forbid(unsafe_code)]

use std::alloc::System;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::protocol::notices::{Unfinished, WordCount};
use super::word::Word;
use crate::sched::turns::{PATIENCE, Ticket};
use crate::sched::{Lock, WaitList, Wakeups};
use crate::sys::clock::Time;

/// What a parked goroutine keeps on its stack. Others write to it only under its shard's lock.
pub(super) struct Sleeper {
    /// The address of the word whose queue it is in. A requeue writes it, and the sleeper reads it with no lock.
    pub(super) word: AtomicUsize,
    pub(super) bitset: u32,
    /// Set by the `deferred` wake-up that moves it to [`Queues::chosen`].
    pub(super) is_chosen: Cell<bool>,
    /// Set by a wake-up that is meant for more than one.
    pub(super) is_one_of_many: Cell<bool>,
    pub(super) ticket: Ticket,
}

/// The goroutines that wait on one word.
pub(super) struct Queue {
    pub(super) word: Word,
    /// The word's value when the first of them came, or when a `recheck` last accounted for it.
    pub(super) seen: u32,
    /// How many wake-ups there have been since then.
    pub(super) wakes: u32,
    /// Set by a `recheck` that finds another value, and cleared by any wake-up.
    pub(super) has_changed: bool,
    /// No sleeper is handed a turn before this.
    next_turn: Time,
    pub(super) sleepers: WaitList<Sleeper>,
}

/// What a shard's lock guards.
pub(super) struct Queues {
    pub(super) by_word: HashTable<Queue, System>,
    /// The sleepers that a `deferred` wake-up has counted, and that the monitor has yet to make runnable.
    pub(super) chosen: WaitList<Sleeper>,
    /// No broadcast hands over a turn before this. A word's own queue would not last from one broadcast to the next.
    pub(super) next_broadcast_turn: Time,
    /// The same, for turns that more urgent sleepers cede.
    pub(super) next_ceded_turn: Time,
    /// For `reader_nap`.
    pub(super) last_nap_ends: Time,
}

pub(super) struct Shard {
    pub(super) queues: Lock<Queues>,
    /// The holder of the lock writes it, and wakers read it with no lock.
    pub(super) words: WordCount,
    /// A `deferred` wake-up adds to it, and a monitor takes it.
    pub(super) unfinished: Unfinished,
}

pub(super) static SHARDS: [CachePadded<Shard>; 256] = [const {
    CachePadded::new(Shard {
        queues: Lock::new(Queues {
            by_word: HashTable::new_in(System),
            chosen: WaitList::new(),
            next_broadcast_turn: Time::ZERO,
            next_ceded_turn: Time::ZERO,
            last_nap_ends: Time::ZERO,
        }),
        words: WordCount(AtomicUsize::new(0)),
        unfinished: Unfinished(AtomicUsize::new(0)),
    })
}; _];

impl Shard {
    /// It uses bits of the hash that the table within a shard does not.
    #[inline]
    pub(super) fn index_of(word: Word) -> usize {
        (word.hash() >> 48) as usize % SHARDS.len()
    }

    #[inline]
    pub(super) fn of(word: Word) -> &'static Shard {
        &SHARDS[Shard::index_of(word)]
    }
}

impl Queues {
    /// The word's queue, which is made and counted if it has none.
    pub(super) fn entry(&mut self, word: Word) -> &mut Queue {
        let words = self.by_word.len();
        match self.by_word.entry(word.hash(), |queue| queue.word == word, |queue| queue.word.hash()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                Shard::of(word).words.set(words + 1);
                let sleepers = WaitList::new();
                let queue = Queue { word, seen: 0, wakes: 0, has_changed: false, next_turn: Time::ZERO, sleepers };
                entry.insert(queue).into_mut()
            }
        }
    }

    pub(super) fn contains(&self, word: Word) -> bool {
        self.by_word.find(word.hash(), |queue| queue.word == word).is_some()
    }

    /// Edits the word's queue if it has one, and drops that if it is left empty.
    pub(super) fn edit<R>(&mut self, word: Word, edit: impl FnOnce(&mut Queue) -> R) -> Option<R> {
        let mut entry = self.by_word.find_entry(word.hash(), |queue| queue.word == word).ok()?;
        let result = edit(entry.get_mut());
        if entry.get().sleepers.is_empty() {
            entry.remove();
            Shard::of(word).words.set(self.by_word.len());
        }
        Some(result)
    }

    #[inline(always)]
    pub(super) fn remove_if_empty(&mut self, word: Word) {
        self.edit(word, |_| ());
    }
}

impl Queue {
    #[inline(always)]
    pub(super) fn note_wake(&mut self) {
        self.has_changed = false;
        self.wakes = self.wakes.wrapping_add(1);
    }

    /// Begins a broadcast. Claims the sleeper that has waited longest, of those that are owed a turn and would lose it to
    /// more urgent ones in the same broadcast, and has those cede.
    #[inline(never)]
    pub(super) fn claim_outranked(
        &mut self,
        bitset: u32,
        now: Time,
        wakeups: &mut Wakeups,
    ) -> Option<NonNull<Sleeper>> {
        let tickets = || {
            let meant =
                self.sleepers.iter().filter(|(waiter, sleeper)| sleeper.bitset & bitset != 0 && !waiter.is_simulated());
            meant.map(|(_, sleeper)| &sleeper.ticket)
        };
        let most_urgent = tickets().map(Ticket::priority).max()?;
        let outranked =
            tickets().filter(|ticket| ticket.priority() < most_urgent && ticket.is_owed_by_more_urgent(now));
        let chosen = outranked.min_by_key(|ticket| ticket.owed_at)?;
        tickets().filter(|ticket| ticket.priority() > chosen.priority()).for_each(Ticket::cede);
        let chosen = std::ptr::from_ref(chosen);
        let (wakeup, sleeper) = self.sleepers.claim_where(|_, sleeper| std::ptr::eq(&sleeper.ticket, chosen))?;
        wakeups.push(wakeup);
        Some(sleeper)
    }

    /// Claims up to `most` sleepers whose bitsets meet `bitset`. If one of them is owed a turn by `now`, returns the last,
    /// since the others run before it.
    #[inline(always)]
    pub(super) fn claim(
        &mut self,
        most: usize,
        bitset: u32,
        now: Time,
        wakeups: &mut Wakeups,
    ) -> Option<NonNull<Sleeper>> {
        self.note_wake();
        let mut owed_at = Time::NEVER;
        let last = self.sleepers.claim_many(most, wakeups, |waiter, sleeper| {
            let is_meant = sleeper.bitset & bitset != 0;
            if is_meant && !waiter.is_simulated() {
                sleeper.is_one_of_many.set(most > 1);
                owed_at = owed_at.min(sleeper.ticket.owed_at);
            }
            is_meant
        });
        if now < owed_at.max(self.next_turn) {
            return None;
        }
        self.next_turn = now + PATIENCE;
        last
    }
}
