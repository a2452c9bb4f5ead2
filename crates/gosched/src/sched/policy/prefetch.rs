//! `prefetch`: a P starts loading the stacks of the next goroutines in its ring, several at a time.
//!
//! Each stack is on a page of its own, so every switch would wait for a cache miss, and in a crowd for a walk of the page
//! tables. Those that begin together overlap. For the same reason, many due timers are fired a batch at a time, just
//! before each batch runs.
//!
//! Gain: 1.31 on `sleep`, and 1.23 on `yield`.

use std::cell::Cell;

use crate::sched::protocol::ring::Mark;

/// How many goroutines are loaded together. Processors make about this many walks at once.
pub(in crate::sched) const GROUP: usize = 8;

/// With fewer stacks than this, most of what they hold stays in the cache.
const CROWD: usize = 4096;

/// What a P has loaded. Only its owner uses it.
#[derive(Default)]
pub(in crate::sched) struct Lookahead {
    /// The ring has been loaded up to here.
    pub(in crate::sched) loaded: Cell<Mark>,
    /// The ring's newest entry, just after timers were last fired.
    pub(in crate::sched) last_fired: Cell<Mark>,
    is_crowded: Cell<bool>,
}

impl Lookahead {
    pub(in crate::sched) fn note_stacks(&self, stacks: usize) {
        self.is_crowded.set(stacks >= CROWD);
    }

    /// Whether it pays to load more of each stack than the switch itself needs.
    #[inline(always)]
    pub(in crate::sched) fn is_crowded(&self) -> bool {
        self.is_crowded.get()
    }
}
