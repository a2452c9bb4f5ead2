//! The queues that belong to no P.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::{Unstarted, Woken};
use crate::sched::G;
use crate::sched::observe::counters::{self, Count};
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::Stable;
use crate::sys::spin::SpinLock;

const SHARDS: usize = u32::BITS as usize;

/// A locked first-in, first-out queue whose length can be read without the lock.
pub(crate) struct Fifo<T> {
    entries: SpinLock<Deque<T>>,
    /// Both are written under the lock.
    len: AtomicUsize,
    taken: AtomicU64,
    /// What a use of the lock is counted as.
    count: Count,
}

impl<T: Copy> Fifo<T> {
    pub(crate) fn new(count: Count) -> Self {
        Fifo { entries: SpinLock::new(Deque::new()), len: AtomicUsize::new(0), taken: AtomicU64::new(0), count }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut Deque<T>) -> R) -> R {
        counters::count(self.count);
        let mut entries = self.entries.lock();
        let result = edit(&mut entries);
        self.len.store(entries.len(), Relaxed);
        result
    }

    pub(crate) fn push(&self, entry: T) {
        self.edit(|entries| entries.push_back(entry));
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Takes the oldest entry, unless `accept` refuses it.
    pub(crate) fn pop_if(&self, accept: impl FnOnce(T) -> bool) -> Option<T> {
        if self.len() == 0 {
            return None;
        }
        self.edit(|entries| {
            entries.front().filter(|&oldest| accept(oldest))?;
            self.taken.store(self.taken() + 1, Relaxed);
            entries.pop_front()
        })
    }

    /// How many entries have ever been popped.
    pub(crate) fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }
}

impl Fifo<Unstarted> {
    /// The id of the newest task, or zero.
    pub(crate) fn newest_id(&self) -> u64 {
        if self.len() == 0 { 0 } else { self.edit(|tasks| tasks.back().map_or(0, |task| task.id())) }
    }
}

/// One priority's global queue.
pub(crate) struct GlobalQueue {
    /// A bit for each shard that is not empty, written under that shard's lock. It changes only when a shard fills or
    /// drains, so Ps can watch it cheaply.
    occupied: CachePadded<AtomicU32>,
    /// Goroutines that were woken from outside, or left by a P. They are sharded, so that wakers do not share one lock.
    shards: [CachePadded<Fifo<Woken>>; SHARDS],
    /// Goroutines that were spawned from outside.
    pub(crate) injected: CachePadded<Fifo<Unstarted>>,
    /// How many of those there may be, since a spawner gave up waiting for any to start. Spawners write it.
    pub(crate) tolerated: AtomicUsize,
    /// Goroutines that used up their slice, and so wait behind all that did not.
    pub(crate) expired: CachePadded<Fifo<Stable<G>>>,
}

impl GlobalQueue {
    pub(crate) fn new() -> GlobalQueue {
        GlobalQueue {
            occupied: CachePadded::new(AtomicU32::new(0)),
            shards: std::array::from_fn(|_| CachePadded::new(Fifo::new(Count::QueueLocks))),
            injected: CachePadded::new(Fifo::new(Count::QueueLocks)),
            tolerated: AtomicUsize::new(0),
            expired: CachePadded::new(Fifo::new(Count::QueueLocks)),
        }
    }

    /// Whether any shard holds a goroutine.
    #[inline]
    pub(crate) fn has_woken(&self) -> bool {
        self.occupied.load(Relaxed) != 0
    }

    /// Whether it holds any goroutine that has not used up its slice.
    pub(crate) fn has_unexpired(&self) -> bool {
        self.has_woken() || self.injected.len() > 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_unexpired() && self.expired.len() == 0
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum::<usize>() + self.injected.len() + self.expired.len()
    }

    /// Edits a shard. Numbers past the last wrap round.
    fn edit_shard<R>(&self, shard: usize, edit: impl FnOnce(&mut Deque<Woken>) -> R) -> R {
        self.shards[shard % SHARDS].edit(|goroutines| {
            let was_empty = goroutines.is_empty();
            let result = edit(goroutines);
            if goroutines.is_empty() != was_empty {
                self.occupied.fetch_xor(1 << (shard % SHARDS), Relaxed);
            }
            result
        })
    }

    pub(crate) fn push_all(&self, shard: usize, goroutines: impl IntoIterator<Item = Woken>) {
        self.edit_shard(shard, |shard| {
            for g in goroutines {
                shard.push_back(g);
            }
        });
    }

    /// Adds a goroutine for a caller that has no P. What one thread adds stays in order.
    pub(crate) fn push_from_outside(&self, g: Woken) {
        self.push_all(fastrand::Rng::with_seed(G::current().address() as u64).usize(..SHARDS), [g]);
    }

    /// Gives `take` the share of each shard that falls to one of `procs` Ps, beginning with shard `start`.
    pub(crate) fn fetch(&self, start: usize, procs: usize, mut take: impl FnMut(Woken)) {
        let mut occupied = self.occupied.load(Relaxed).rotate_right((start % SHARDS) as u32);
        while occupied != 0 {
            self.edit_shard(start + occupied.trailing_zeros() as usize, |shard| {
                let share = shard.len().div_ceil(procs.div_ceil(SHARDS));
                for g in std::iter::from_fn(|| shard.pop_front()).take(share) {
                    take(g);
                }
            });
            occupied &= occupied - 1;
        }
    }

    /// Takes one goroutine from any shard.
    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    pub(crate) fn pop_woken(&self) -> Option<Woken> {
        let occupied = self.occupied.load(Relaxed);
        if occupied == 0 { None } else { self.edit_shard(occupied.trailing_zeros() as usize, Deque::pop_front) }
    }

    /// Takes out the started goroutines that `leaves` picks.
    pub(crate) fn extract(&self, into: &mut heap::Vec<Woken>, leaves: impl Fn(Woken) -> bool) {
        for shard in 0..SHARDS {
            self.edit_shard(shard, |goroutines| goroutines.extract(into, &leaves));
        }
        let mut expired = heap::vec();
        self.expired.edit(|goroutines| goroutines.extract(&mut expired, |g| leaves(g.into())));
        into.extend(expired.into_iter().map(Woken::from));
    }

    /// Gives back the memory of a burst that has drained.
    pub(crate) fn trim(&self) {
        for shard in &self.shards {
            shard.edit(Deque::trim);
        }
        self.expired.edit(Deque::trim);
        self.injected.edit(Deque::trim);
    }
}
