//! One P's free slots of the default size.

#![forbid(unsafe_code)]

use std::cell::Cell;

use crate::sched::G;
use crate::sys::pointer::Stable;

pub(super) const CAPACITY: usize = 64;

/// A stack, whose last slot is the likeliest to be in the CPU's cache. Only the P's owner uses it.
#[repr(C)]
pub(in crate::sched) struct SlotCache {
    len: Cell<usize>,
    /// How many of the first, at most, were built ahead of need and have never run.
    unused: Cell<usize>,
    slots: [Cell<Option<Stable<G>>>; CAPACITY],
}

impl SlotCache {
    pub(in crate::sched) fn new() -> SlotCache {
        SlotCache { len: Cell::new(0), unused: Cell::new(0), slots: [const { Cell::new(None) }; _] }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline]
    pub(in crate::sched) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it holds a slot that a goroutine has left. Hurrying to fill the others would only make us build more.
    #[inline]
    pub(in crate::sched) fn has_vacated(&self) -> bool {
        self.len() > self.unused.get()
    }

    /// Notes that no slot that it holds has ever run.
    pub(super) fn mark_all_unused(&self) {
        self.unused.set(self.len());
    }

    #[inline]
    pub(in crate::sched) fn pop(&self) -> Option<Stable<G>> {
        let last = self.len().checked_sub(1)?;
        self.len.set(last);
        self.unused.set(self.unused.get().min(last));
        self.slots[last % CAPACITY].get()
    }

    /// Returns false if the cache is full.
    #[inline]
    pub(super) fn push(&self, g: Stable<G>) -> bool {
        let len = self.len();
        let Some(free) = self.slots.get(len) else { return false };
        free.set(Some(g));
        self.len.set(len + 1);
        true
    }

    /// Takes out the `count` slots that have been here longest, and gives each to `take`.
    pub(super) fn remove_oldest(&self, count: usize, mut take: impl FnMut(Stable<G>)) {
        let (oldest, rest) = self.slots[..self.len()].split_at(count);
        for g in oldest.iter().filter_map(Cell::get) {
            take(g);
        }
        for (to, from) in self.slots.iter().zip(rest) {
            to.set(from.get());
        }
        self.len.set(rest.len());
        self.unused.set(self.unused.get().saturating_sub(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_that_were_built_ahead_do_not_count_as_vacated() {
        let cache = SlotCache::new();
        for _ in 0..3 {
            assert!(cache.push(G::current()));
        }
        cache.mark_all_unused();
        assert!(cache.pop().is_some() && !cache.has_vacated());
        assert!(cache.push(G::current()) && cache.has_vacated());
        assert!(cache.pop().is_some() && !cache.has_vacated());
    }
}
