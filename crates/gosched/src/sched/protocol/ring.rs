//! A P's queue of woken goroutines: a ring that one owner fills and anyone may empty, and `next`, which jumps it.
//!
//! `head` and `tail` only grow, and wrap. A taker reads cells first and then moves `head` past them with a
//! compare-and-swap. The owner may overwrite a cell as soon as `head` has passed it, so a slow taker can read
//! rubbish: the cells are atomics to make that harmless, and its compare-and-swap then fails.
//!
//! A full ring is copied to a buffer twice the size, so it is first in, first out at any length. The old buffer is kept
//! as it was, since a taker may be reading it. A taker chooses its buffer after it has read `tail`, and so never has
//! one that is too old.

use std::alloc::System;
use std::ptr::{NonNull, null_mut, slice_from_raw_parts_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;

use super::env::{AtomicPtr, AtomicU32};

/// `N` is the size of the first buffer, and a power of two. There are `BUFFERS` sizes.
#[repr(C)]
pub(crate) struct Ring<T, const N: usize, const BUFFERS: usize> {
    next: AtomicPtr<T>,
    head: AtomicU32,
    tail: AtomicU32,
    /// Which buffer is in use. Those after it are null.
    doublings: AtomicU32,
    buffers: [AtomicPtr<AtomicPtr<T>>; BUFFERS],
}

/// The right to add to a ring.
pub(crate) struct Producer<'a, T, const N: usize, const BUFFERS: usize>(&'a Ring<T, N, BUFFERS>);

/// The newest entry of a ring at one moment.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark(u32);

/// One buffer, whose length is a power of two.
struct Cells<'a, T>(&'a [AtomicPtr<T>]);

impl<T> Cells<'_, T> {
    /// The memory is libc's, as all the scheduler's is.
    fn allocate(len: usize) -> *mut AtomicPtr<T> {
        let mut cells = Vec::with_capacity_in(len, System);
        cells.resize_with(len, || AtomicPtr::<T>::new(null_mut()));
        Box::into_raw(cells.into_boxed_slice()).cast()
    }

    #[inline(always)]
    fn at(&self, position: u32) -> &AtomicPtr<T> {
        // SAFETY: a buffer is never empty, so this is less than its length.
        unsafe { self.0.get_unchecked(position as usize & (self.0.len() - 1)) }
    }
}

impl<T, const N: usize, const BUFFERS: usize> Ring<T, N, BUFFERS> {
    pub(crate) fn new() -> Self {
        let buffer = |index| AtomicPtr::new(if index == 0 { Cells::allocate(N) } else { null_mut() });
        Ring {
            next: AtomicPtr::new(null_mut()),
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            doublings: AtomicU32::new(0),
            buffers: std::array::from_fn(buffer),
        }
    }

    /// # Safety
    /// One thread at a time may use a producer, and each must happen after the last.
    #[inline]
    pub(crate) unsafe fn producer(&self) -> Producer<'_, T, N, BUFFERS> {
        Producer(self)
    }

    #[inline(always)]
    fn cells(&self) -> Cells<'_, T> {
        // Acquire pairs with the release in `grow`.
        let doublings = self.doublings.load(Acquire) as usize;
        // SAFETY: `new` or `grow` made that buffer with this length, and nobody frees it while we use the ring.
        Cells(unsafe {
            std::slice::from_raw_parts(self.buffers.get_unchecked(doublings).load(Relaxed), N << doublings)
        })
    }

    /// Goes back to the first buffer and frees the others, if the ring is empty.
    ///
    /// # Safety
    /// No other thread may be adding, taking or guessing, and each that has or will must be ordered with this.
    pub(crate) unsafe fn shrink(&self) {
        if self.backlog() == 0 {
            self.doublings.store(0, Relaxed);
            // SAFETY: as the caller promises.
            unsafe { self.free_from(1) };
        }
    }

    /// # Safety
    /// Nobody may use those buffers again.
    unsafe fn free_from(&self, first: usize) {
        for (index, buffer) in self.buffers.iter().enumerate().skip(first) {
            let cells = buffer.swap(null_mut(), Relaxed);
            if !cells.is_null() {
                // SAFETY: `Cells::allocate` made it, with this length.
                drop(unsafe { Box::from_raw_in(slice_from_raw_parts_mut(cells, N << index), System) });
            }
        }
    }

    /// How many entries wait behind `next`.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.span().min(self.capacity())
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        N << self.doublings.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn has_backlog(&self) -> bool {
        self.span() > 0
    }

    /// The distance between the two ends. For any but the owner, a `head` that has gone stale makes it too long.
    #[inline(always)]
    fn span(&self) -> usize {
        // Acquire pairs with the release of whoever moved `head`, who had seen a `tail` at least as far on.
        let head = self.head.load(Acquire);
        self.tail.load(Relaxed).wrapping_sub(head) as usize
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

    /// How many entries that were in the ring at `mark` still are.
    #[inline]
    pub(crate) fn count_up_to(&self, mark: Mark) -> usize {
        let count = mark.0.wrapping_sub(self.head.load(Relaxed)) as usize;
        // A mark that `head` has passed, however long ago, is not between the two ends.
        if count <= self.span() { count } else { 0 }
    }

    #[inline]
    pub(crate) fn still_holds(&self, mark: Mark) -> bool {
        self.count_up_to(mark) > 0
    }

    /// Whether every entry up to `mark` has left, and there are at least `count` others.
    #[inline(always)]
    pub(crate) fn has_group_after(&self, mark: Mark, count: usize) -> bool {
        self.span() >= count && !self.still_holds(mark)
    }

    /// Up to `most` of the oldest entries, and a mark for the last. They are good only as hints.
    #[inline(always)]
    pub(crate) fn guess_oldest(&self, most: usize) -> (impl Iterator<Item = *mut T>, Mark) {
        let head = self.head.load(Relaxed);
        let count = self.span().min(most) as u32;
        let Cells(cells) = self.cells();
        let guess = move |offset| Cells(cells).at(head.wrapping_add(offset)).load(Relaxed);
        ((0..count).map(guess), Mark(head.wrapping_add(count)))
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
            let entry = self.cells().at(head).load(Relaxed);
            // Release pairs with the producer's acquire: we have finished reading the cell that it will reuse.
            match self.head.compare_exchange(head, head.wrapping_add(1), Release, Acquire) {
                Ok(_) => return NonNull::new(entry),
                Err(moved) => head = moved,
            }
        }
        None
    }
}

impl<T, const N: usize, const BUFFERS: usize> Drop for Ring<T, N, BUFFERS> {
    fn drop(&mut self) {
        // SAFETY: the ring is going.
        unsafe { self.free_from(0) };
    }
}

impl<T, const N: usize, const BUFFERS: usize> Producer<'_, T, N, BUFFERS> {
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

    /// As [`Ring::take_next`], with no atomic operation.
    ///
    /// # Safety
    /// No other thread may be taking, and each that has or will must be ordered with this.
    #[inline(always)]
    pub(crate) unsafe fn take_next_alone(&self) -> Option<NonNull<T>> {
        let entry = NonNull::new(self.0.next.load(Relaxed))?;
        // As in `take_next`.
        self.0.next.store(null_mut(), Release);
        Some(entry)
    }

    /// As [`Ring::pop`], with no atomic operation.
    ///
    /// # Safety
    /// As for [`take_next_alone`](Self::take_next_alone).
    #[inline(always)]
    pub(crate) unsafe fn pop_alone(&self) -> Option<NonNull<T>> {
        let head = self.0.head.load(Relaxed);
        if head == self.0.tail.load(Relaxed) {
            return None;
        }
        let entry = self.0.cells().at(head).load(Relaxed);
        // Release pairs with the acquire in `span`.
        self.0.head.store(head.wrapping_add(1), Release);
        NonNull::new(entry)
    }

    /// Adds `entry` at the tail.
    #[inline(always)]
    pub(crate) fn push(&self, entry: NonNull<T>) {
        let tail = self.0.tail.load(Relaxed);
        self.make_room(1).at(tail).store(entry.as_ptr(), Relaxed);
        // Release pairs with the acquire in `pop` and `steal`.
        self.0.tail.store(tail.wrapping_add(1), Release);
    }

    /// Returns a buffer in which the `count` cells from the tail on are free.
    #[inline(always)]
    fn make_room(&self, count: usize) -> Cells<'_, T> {
        let cells = self.0.cells();
        let needed = self.0.span() + count;
        if needed <= cells.0.len() { cells } else { self.grow(needed) }
    }

    #[cold]
    #[inline(never)]
    fn grow(&self, needed: usize) -> Cells<'_, T> {
        let ring = self.0;
        let old = ring.cells();
        let len = needed.next_power_of_two();
        let doublings = (len / N).ilog2();
        let memory = Cells::allocate(len);
        // SAFETY: we have just made it, with this length.
        let new = Cells(unsafe { std::slice::from_raw_parts(memory, len) });
        let tail = ring.tail.load(Relaxed);
        for distance in 1..=old.0.len() as u32 {
            let position = tail.wrapping_sub(distance);
            new.at(position).store(old.at(position).load(Relaxed), Relaxed);
        }
        ring.buffers[doublings as usize].store(memory, Relaxed);
        // Release pairs with the acquire in `cells`.
        ring.doublings.store(doublings, Release);
        new
    }

    /// Moves up to `most` of the oldest entries of `victim` into this ring, and says how many.
    pub(crate) fn steal(&self, victim: &Ring<T, N, BUFFERS>, most: usize) -> usize {
        // The orderings are those of `pop`.
        let head = victim.head.load(Acquire);
        let count = (victim.tail.load(Acquire).wrapping_sub(head) as usize).min(most) as u32;
        if count == 0 {
            return 0;
        }
        let theirs = victim.cells();
        let ours = self.make_room(count as usize);
        let tail = self.0.tail.load(Relaxed);
        let own_cell = |offset| ours.at(tail.wrapping_add(offset));
        for offset in 0..count {
            own_cell(offset).store(theirs.at(head.wrapping_add(offset)).load(Relaxed), Relaxed);
        }
        // A busy owner has taken some meanwhile, and would do so again if we began anew. So we settle for the rest.
        let take_rest = |moved: u32| (moved.wrapping_sub(head) < count).then_some(head.wrapping_add(count));
        let Ok(moved) = victim.head.fetch_update(Release, Relaxed, take_rest) else { return 0 };
        let gone = moved.wrapping_sub(head);
        for offset in gone..count {
            own_cell(offset - gone).store(own_cell(offset).load(Relaxed), Relaxed);
        }
        // As in `push`.
        self.0.tail.store(tail.wrapping_add(count - gone), Release);
        (count - gone) as usize
    }
}
