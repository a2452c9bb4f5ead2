//! `spawn_ends`: a P that keeps needing more slots for a long run of one parent's children starts from its other end.
//!
//! Such a run is no tree, and may be a chain that only unwinds from its oldest end.

use std::cell::Cell;

use super::Policy;

/// How many siblings make a long run.
const LONG_RUN: usize = 64;

/// How often in a row the P must run out of slots, with no goroutine ending, to try the other end.
const SHORTAGES: u8 = 4;

/// The end of a long run that a P takes from.
#[derive(Default)]
pub(crate) struct SpawnEnd {
    is_oldest: Cell<bool>,
    shortages: Cell<u8>,
    /// How many goroutines had ended on the P at the last shortage.
    ended: Cell<u64>,
}

impl SpawnEnd {
    #[inline]
    pub(crate) fn is_oldest(&self) -> bool {
        self.is_oldest.get()
    }

    pub(crate) fn note_shortage(&self, ended: u64) {
        let in_a_row = if self.ended.replace(ended) == ended { self.shortages.get() + 1 } else { 1 };
        self.shortages.set(in_a_row % SHORTAGES);
        if in_a_row == SHORTAGES && Policy::SpawnEnds.is_on() {
            Policy::SpawnEnds.count();
            self.is_oldest.set(!self.is_oldest.get());
        }
    }

    /// Goes back to the newest end unless the `len` goroutines still look like one long run.
    pub(crate) fn review(&self, len: usize, ends_are_siblings: bool) {
        self.is_oldest.set(len > LONG_RUN && ends_are_siblings);
    }
}
