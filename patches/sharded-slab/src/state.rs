//! Who may use an entry of the pool, in one word.
//!
//! An entry is *open* from its creation until it is cleared, and only then takes new readers. Whoever leaves it closed
//! and without readers has it to themselves, until they open it again for its next generation.

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Keys and states have the generation in their upper bits. Below it a key has its index, and a state the rest.
pub(crate) const LOW_BITS: usize = if usize::BITS >= 64 { (1 << (usize::BITS / 2)) - 1 } else { (1 << 22) - 1 };
const READERS: usize = LOW_BITS >> 1;
const OPEN: usize = READERS + 1;

pub(crate) struct State(AtomicUsize);

impl State {
    /// Closed, and its maker's.
    pub(crate) fn new() -> State {
        State(AtomicUsize::new(0))
    }

    /// Shares an entry that the caller had to itself. Returns its generation, to be combined with its index.
    pub(crate) fn open(&self) -> usize {
        let generation = (self.0.load(Relaxed) | LOW_BITS).wrapping_add(1);
        // Release pairs with the acquires below, and publishes the value.
        self.0.store(generation | OPEN, Release);
        generation
    }

    /// Becomes a reader, unless the key is out of date.
    #[inline]
    pub(crate) fn enter(&self, key: usize) -> bool {
        let add_reader = |state: usize| {
            assert!(state & READERS < READERS - 1, "too many references to one entry of a pool");
            is_open_to(state, key).then_some(state + 1)
        };
        // Acquire pairs with the release in `open`.
        self.0.fetch_update(Acquire, Relaxed, add_reader).is_ok()
    }

    /// Stops reading. Says whether the caller now has the entry to itself.
    #[inline]
    pub(crate) fn leave(&self) -> bool {
        // Pairs with itself, so that every read comes before the last one's writes.
        self.0.fetch_sub(1, AcqRel) & LOW_BITS == 1
    }

    /// Turns new readers away, and becomes one, so that [`leave`](Self::leave) alone decides who is last. Fails if the
    /// key is out of date.
    pub(crate) fn close(&self, key: usize) -> bool {
        // Acquire pairs with the release in `open`.
        self.0.fetch_update(Acquire, Relaxed, |state| is_open_to(state, key).then(|| state - OPEN + 1)).is_ok()
    }
}

#[inline]
fn is_open_to(state: usize, key: usize) -> bool {
    state & !READERS == key & !LOW_BITS | OPEN
}
