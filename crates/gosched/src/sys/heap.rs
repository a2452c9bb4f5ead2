//! Collections on libc's `malloc`.
//!
//! A preempted goroutine may hold the global allocator's lock, so the scheduler must not wait for it. No goroutine
//! is ever preempted inside libc.

#![forbid(unsafe_code)]

use std::alloc::System;

pub(crate) type Vec<T> = allocator_api2::vec::Vec<T, System>;
pub(crate) type Box<T> = allocator_api2::boxed::Box<T, System>;

pub(crate) const fn vec<T>() -> Vec<T> {
    Vec::new_in(System)
}

pub(crate) fn boxed<T>(value: T) -> Box<T> {
    Box::new_in(value, System)
}

/// A double-ended queue of small handles, which gives its memory back once a burst has drained.
pub(crate) struct Deque<T> {
    /// Empty, or a power of two long.
    cells: Vec<T>,
    head: usize,
    len: usize,
}

impl<T: Copy> Deque<T> {
    const FIRST_CAPACITY: usize = 64;
    const KEPT_CAPACITY: usize = 4096;

    pub(crate) const fn new() -> Self {
        Deque { cells: vec(), head: 0, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn position(&self, index: usize) -> usize {
        (self.head + index) & (self.cells.len() - 1)
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<T> {
        if self.is_empty() { None } else { Some(self.cells[self.head]) }
    }

    #[inline]
    pub(crate) fn back(&self) -> Option<T> {
        self.len.checked_sub(1).map(|last| self.cells[self.position(last)])
    }

    #[inline]
    pub(crate) fn push_back(&mut self, value: T) {
        if self.len == self.cells.len() {
            self.grow(value);
        }
        let position = self.position(self.len);
        self.cells[position] = value;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn pop_back(&mut self) -> Option<T> {
        let value = self.back()?;
        self.len -= 1;
        Some(value)
    }

    #[inline]
    pub(crate) fn pop_front(&mut self) -> Option<T> {
        let value = self.front()?;
        self.head = self.position(1);
        self.len -= 1;
        Some(value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        (0..self.len).map(|index| self.cells[self.position(index)])
    }

    /// Moves the values that `leaves` picks to `into`, keeping both in order.
    pub(crate) fn extract(&mut self, into: &mut Vec<T>, mut leaves: impl FnMut(T) -> bool) {
        for _ in 0..self.len {
            match self.pop_front() {
                Some(value) if leaves(value) => into.push(value),
                Some(value) => self.push_back(value),
                None => {}
            }
        }
    }

    /// Frees the buffer if it is large and unused.
    pub(crate) fn trim(&mut self) {
        if self.is_empty() && self.cells.len() > Self::KEPT_CAPACITY {
            *self = Deque::new();
        }
    }

    /// Doubles a full buffer. Spare cells hold `filler`.
    #[cold]
    fn grow(&mut self, filler: T) {
        let old = self.cells.len();
        self.cells.resize((2 * old).max(Self::FIRST_CAPACITY), filler);
        self.cells.copy_within(..self.head, old);
    }
}

impl<T: Copy> Default for Deque<T> {
    fn default() -> Self {
        Deque::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deque_matches_std() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ours = Deque::new();
        let mut model = std::collections::VecDeque::new();
        for value in 0..20_000 {
            match random.u8(..5) {
                0 => assert_eq!(ours.pop_back(), model.pop_back()),
                1 => assert_eq!(ours.pop_front(), model.pop_front()),
                _ => {
                    ours.push_back(value);
                    model.push_back(value);
                }
            }
        }
        assert!(ours.iter().eq(model));
    }
}
