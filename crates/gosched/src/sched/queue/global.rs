//! The queues that belong to no P.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::sched::probe::{self, Count};
use crate::sched::{G, Task};
use crate::sys::heap::{self, Deque};
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;

const SHARDS: usize = u32::BITS as usize;

/// A locked first-in, first-out queue whose length can be read without the lock.
pub(in crate::sched) struct Fifo<T> {
    entries: SpinLock<Deque<T>>,
    len: AtomicUsize,
}

impl<T: Copy> Fifo<T> {
    pub(in crate::sched) fn new() -> Self {
        Fifo { entries: SpinLock::new(Deque::new()), len: AtomicUsize::new(0) }
    }

    #[inline]
    pub(in crate::sched) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(in crate::sched) fn edit<R>(&self, edit: impl FnOnce(&mut Deque<T>) -> R) -> R {
        probe::count(Count::QueueLocks);
        let mut entries = self.entries.lock();
        let result = edit(&mut entries);
        self.len.store(entries.len(), Relaxed);
        result
    }

    pub(in crate::sched) fn push(&self, entry: T) {
        self.edit(|entries| entries.push_back(entry));
    }

    pub(in crate::sched) fn pop(&self) -> Option<T> {
        if self.len() == 0 { None } else { self.edit(Deque::pop_front) }
    }
}

/// One priority's global queue.
pub(in crate::sched) struct GlobalQueue {
    /// A bit for each shard that is not empty. It changes only when a shard fills or drains, so Ps can watch it cheaply.
    occupied: CachePadded<AtomicU32>,
    /// Goroutines that overflowed a ring or were woken from outside. Sharded, so that Ps do not share one lock.
    shards: [CachePadded<Fifo<Ref<G>>>; SHARDS],
    /// Goroutines spawned from outside.
    pub(in crate::sched) injected: CachePadded<Fifo<Ref<Task>>>,
    /// Goroutines that used up their slice, and so wait behind all that did not.
    pub(in crate::sched) expired: CachePadded<Fifo<Ref<G>>>,
}

impl GlobalQueue {
    /// The shard for threads that have no P.
    pub(in crate::sched) const OUTSIDE: usize = SHARDS - 1;

    pub(in crate::sched) fn new() -> GlobalQueue {
        GlobalQueue {
            occupied: CachePadded::new(AtomicU32::new(0)),
            shards: std::array::from_fn(|_| CachePadded::new(Fifo::new())),
            injected: CachePadded::new(Fifo::new()),
            expired: CachePadded::new(Fifo::new()),
        }
    }

    #[inline]
    pub(in crate::sched) fn has_woken(&self) -> bool {
        self.occupied.load(Relaxed) != 0
    }

    /// Whether it holds any goroutine that has not used up its slice.
    pub(in crate::sched) fn has_prompt_work(&self) -> bool {
        self.has_woken() || self.injected.len() > 0
    }

    pub(in crate::sched) fn is_empty(&self) -> bool {
        !self.has_prompt_work() && self.expired.len() == 0
    }

    pub(in crate::sched) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum::<usize>() + self.injected.len() + self.expired.len()
    }

    /// Edits a shard, counting round from zero.
    pub(in crate::sched) fn edit_shard<R>(&self, shard: usize, edit: impl FnOnce(&mut Deque<Ref<G>>) -> R) -> R {
        self.shards[shard % SHARDS].edit(|goroutines| {
            let was_empty = goroutines.is_empty();
            let result = edit(goroutines);
            if goroutines.is_empty() != was_empty {
                self.occupied.fetch_xor(1 << (shard % SHARDS), Relaxed);
            }
            result
        })
    }

    /// The first shard that is not empty, counting round from `start`.
    pub(in crate::sched) fn occupied_shard(&self, start: usize) -> Option<usize> {
        let occupied = self.occupied.load(Relaxed).rotate_right((start % SHARDS) as u32);
        (occupied != 0).then(|| (start + occupied.trailing_zeros() as usize) % SHARDS)
    }

    /// Takes out the started goroutines that `leaves` picks.
    pub(in crate::sched) fn extract(&self, into: &mut heap::Vec<Ref<G>>, leaves: impl Fn(Ref<G>) -> bool) {
        (0..SHARDS).for_each(|shard| self.edit_shard(shard, |goroutines| goroutines.extract(into, &leaves)));
        self.expired.edit(|expired| expired.extract(into, &leaves));
    }

    /// Gives back the memory of a burst that has drained.
    pub(in crate::sched) fn trim(&self) {
        self.shards.iter().chain([&self.expired]).for_each(|fifo| fifo.edit(Deque::trim));
        self.injected.edit(Deque::trim);
    }
}
