//! A P's queue of woken goroutines: a ring that one owner fills and anyone may empty, and `next`, which jumps it.
//!
//! `head` and `tail` only grow, and wrap. A taker reads cells first and then moves `head` past them with a
//! compare-and-swap. The owner may overwrite a cell as soon as `head` has passed it, so a slow taker can read
//! rubbish: the cells are atomics to make that harmless, and its compare-and-swap then fails.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::env::{AtomicPtr, AtomicU32};

/// `N` is a power of two.
#[repr(C)]
pub(crate) struct Ring<T, const N: usize> {
    next: AtomicPtr<T>,
    head: AtomicU32,
    tail: AtomicU32,
    cells: [AtomicPtr<T>; N],
}

/// The right to add to a ring.
pub(crate) struct Producer<'a, T, const N: usize>(&'a Ring<T, N>);

/// The newest entry of a ring at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u32);

impl<T, const N: usize> Ring<T, N> {
    pub(crate) fn new() -> Self {
        let cells = std::array::from_fn(|_| AtomicPtr::new(null_mut()));
        Ring { next: AtomicPtr::new(null_mut()), head: AtomicU32::new(0), tail: AtomicU32::new(0), cells }
    }

    /// # Safety
    /// One thread at a time may use a producer, and each must happen after the last.
    #[inline]
    pub(crate) unsafe fn producer(&self) -> Producer<'_, T, N> {
        Producer(self)
    }

    #[inline]
    fn cell(&self, position: u32) -> &AtomicPtr<T> {
        &self.cells[position as usize % N]
    }

    /// How many entries wait behind `next`.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        // Acquire pairs with the release of whoever moved `head`, who had seen a `tail` at least as far on.
        let head = self.head.load(Acquire);
        (self.tail.load(Relaxed).wrapping_sub(head) as usize).min(N)
    }

    #[inline]
    pub(crate) fn has_next(&self) -> bool {
        !self.next.load(Relaxed).is_null()
    }

    /// True only if the ring and `next` were both empty at one instant.
    pub(crate) fn is_empty(&self) -> bool {
        // Each acquire pairs with the release that last wrote the same field, and keeps the loads in order.
        let head = self.head.load(Acquire);
        let next = self.next.load(Acquire);
        // If `tail` is still at the old `head`, the ring has been empty all the while.
        next.is_null() && self.tail.load(Relaxed) == head
    }

    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.tail.load(Relaxed))
    }

    /// Whether an entry that was in the ring at `mark` still is.
    #[inline]
    pub(crate) fn still_holds(&self, mark: Mark) -> bool {
        mark.0.wrapping_sub(self.head.load(Relaxed)) as i32 > 0
    }

    /// A guess at the entry `distance` behind the oldest, good only as a hint: it may have left long ago.
    #[inline]
    pub(crate) fn guess(&self, distance: usize) -> *mut T {
        self.cell(self.head.load(Relaxed).wrapping_add(distance as u32)).load(Relaxed)
    }

    /// What `next` held a moment ago.
    #[inline]
    pub(crate) fn guess_next(&self) -> *mut T {
        self.next.load(Relaxed)
    }

    #[inline]
    pub(crate) fn take_next(&self) -> Option<NonNull<T>> {
        // The swap's acquire pairs with the release in `put_next`, and its release with the acquire in `is_empty`.
        if self.has_next() { NonNull::new(self.next.swap(null_mut(), AcqRel)) } else { None }
    }

    /// Takes the oldest entry.
    #[inline]
    pub(crate) fn pop(&self) -> Option<NonNull<T>> {
        // Acquire on `head` pairs with the release below, so that we never see a `tail` that is behind it. Acquire on
        // `tail` pairs with the release in `push`.
        let mut head = self.head.load(Acquire);
        while head != self.tail.load(Acquire) {
            let entry = self.cell(head).load(Relaxed);
            // Release pairs with the producer's acquire: we have finished reading the cell that it will reuse.
            match self.head.compare_exchange(head, head.wrapping_add(1), Release, Acquire) {
                Ok(_) => return NonNull::new(entry),
                Err(moved) => head = moved,
            }
        }
        None
    }
}

impl<T, const N: usize> Producer<'_, T, N> {
    /// Puts `entry` in `next`. Returns false if that is taken.
    #[inline]
    #[must_use]
    pub(crate) fn put_next(&self, entry: NonNull<T>) -> bool {
        // Others only ever clear `next`, so an empty one stays empty.
        let empty = !self.0.has_next();
        if empty {
            // Release pairs with the acquire in `take_next`.
            self.0.next.store(entry.as_ptr(), Release);
        }
        empty
    }

    /// Adds `entry` at the tail. Returns false if the ring is full.
    #[inline]
    #[must_use]
    pub(crate) fn push(&self, entry: NonNull<T>) -> bool {
        let ring = self.0;
        let tail = self.0.tail.load(Relaxed);
        // Acquire pairs with the release of whoever moved `head`.
        if tail.wrapping_sub(ring.head.load(Acquire)) as usize == N {
            return false;
        }
        ring.cell(tail).store(entry.as_ptr(), Relaxed);
        // Release pairs with the acquire in `pop` and `steal_half`.
        ring.tail.store(tail.wrapping_add(1), Release);
        true
    }

    /// Takes the older half of a full ring, oldest first, or nothing if it is no longer full. Use it up before the
    /// next push.
    pub(crate) fn take_overflow(&self) -> impl Iterator<Item = NonNull<T>> {
        let ring = self.0;
        let half = N as u32 / 2;
        let head = ring.tail.load(Relaxed).wrapping_sub(N as u32);
        // Only the producer writes cells, so it may claim them first. Release pairs with the acquire in `backlog`.
        let claimed = ring.head.compare_exchange(head, head.wrapping_add(half), Release, Relaxed).map_or(0, |_| half);
        (0..claimed).filter_map(move |offset| NonNull::new(ring.cell(head.wrapping_add(offset)).load(Relaxed)))
    }

    /// Moves the older half of `victim`, rounded up, into this ring as far as it has room, and says how many.
    pub(crate) fn steal_half(&self, victim: &Ring<T, N>) -> usize {
        let ring = self.0;
        let tail = self.0.tail.load(Relaxed);
        let room = (N - ring.backlog()) as u32;
        loop {
            // The orderings are those of `pop`.
            let head = victim.head.load(Acquire);
            let len = victim.tail.load(Acquire).wrapping_sub(head);
            // A stale `head` can make the ring look longer than it can be; the swap below then fails.
            let count = len.min(N as u32).div_ceil(2).min(room);
            if count == 0 {
                return 0;
            }
            for offset in 0..count {
                let entry = victim.cell(head.wrapping_add(offset)).load(Relaxed);
                ring.cell(tail.wrapping_add(offset)).store(entry, Relaxed);
            }
            if victim.head.compare_exchange(head, head.wrapping_add(count), Release, Relaxed).is_ok() {
                // As in `push`.
                ring.tail.store(tail.wrapping_add(count), Release);
                return count as usize;
            }
        }
    }
}
