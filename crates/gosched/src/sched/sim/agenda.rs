//! A binary heap that keeps clear of the global allocator.

#![forbid(unsafe_code)]

use crate::sys::heap;

/// Gives up its least entry first.
pub(super) struct Agenda<T>(heap::Vec<T>);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Agenda(heap::vec())
    }
}

impl<T: Ord + Copy> Agenda<T> {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn first(&self) -> Option<T> {
        self.0.first().copied()
    }

    pub(super) fn push(&mut self, entry: T) {
        let mut at = self.0.len();
        self.0.push(entry);
        while at > 0 && self.0[at] < self.0[(at - 1) / 2] {
            self.0.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let least = (!self.0.is_empty()).then(|| self.0.swap_remove(0));
        let mut at = 0;
        while let Some(child) = (2 * at + 1..self.0.len().min(2 * at + 3)).min_by_key(|&child| self.0[child])
            && self.0[child] < self.0[at]
        {
            self.0.swap(at, child);
            at = child;
        }
        least
    }

    /// Changes each entry, and drops those that `keep` refuses.
    pub(super) fn revise(&mut self, keep: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(keep);
        self.0.sort_unstable();
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    #[test]
    fn agenda_matches_std() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ours = Agenda::default();
        let mut model = std::collections::BinaryHeap::new();
        for _ in 0..20_000 {
            match (random.u8(..100), random.u16(..500)) {
                (0, _) => {
                    ours.revise(|entry| *entry % 3 != 0);
                    model.retain(|Reverse(entry)| entry % 3 != 0);
                }
                (1..45, _) => assert_eq!(ours.pop().map(Reverse), model.pop()),
                (_, entry) => {
                    ours.push(entry);
                    model.push(Reverse(entry));
                }
            }
        }
    }
}
