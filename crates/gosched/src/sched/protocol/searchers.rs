//! Deciding when to wake an idle P, so that no work is ever left behind while one sleeps.
//!
//! Waking a thread is dear, so a submitter skips it while some M is already *searching* for work. That is safe
//! because a searcher looks once more after it stops:
//!
//! ```text
//! submitter                          searcher, giving up or finding other work
//! 1. queue the work                  1. count itself out
//! 2. fence                           2. fence
//! 3. if nobody searches, wake an M   3. look at every queue; if there is work, wake an M
//! ```
//!
//! The two fences are totally ordered. If the submitter's is first, the searcher sees the work. If not, the submitter
//! sees that it has stopped, and either wakes an M or sees another searcher, who owes the same last look. Acquire and
//! release would not do: both sides could read old values.
//!
//! A *napper* is a searcher that found only queues which their owners were emptying faster than stealing would. It
//! sleeps briefly instead of spinning, and stands in for a searcher towards work on a P's own queues.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::env::{AtomicU64, count_searcher_update, fence};

const IDLE: u64 = 1;
const SEARCHING: u64 = 1 << 20;
const DOZING: u64 = 1 << 40;

/// Where work was queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queued {
    /// On a P, whose owner will run it if nobody else does.
    Locally,
    Globally,
}

#[derive(Clone, Copy)]
pub(crate) struct Counts(u64);

impl Counts {
    #[inline]
    fn field(self, unit: u64) -> usize {
        (self.0 / unit % SEARCHING) as usize
    }

    #[inline]
    pub(crate) fn idle(self) -> usize {
        self.field(IDLE)
    }

    #[inline]
    pub(crate) fn searching(self) -> usize {
        self.field(SEARCHING)
    }

    /// How many of `procs` are doing more than searching.
    #[inline]
    pub(crate) fn busy(self, procs: usize) -> usize {
        procs.saturating_sub(self.idle() + self.searching())
    }

    #[inline]
    pub(crate) fn need_searcher(self, queued: Queued) -> bool {
        self.idle() > 0 && self.searching() == 0 && (queued == Queued::Globally || self.field(DOZING) == 0)
    }
}

/// The counts of idle Ps, and of searching and dozing Ms. The first changes only under the idle lists' lock.
pub(crate) struct Searchers(AtomicU64);

impl Searchers {
    pub(crate) fn new() -> Searchers {
        Searchers(AtomicU64::new(0))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        Counts(self.0.load(Relaxed))
    }

    /// The submitter's steps 2 and 3: whether to wake an M for the work just queued.
    #[inline]
    pub(crate) fn announce(&self, queued: Queued) -> bool {
        // Pairs with the fence in `last_look`.
        fence(SeqCst);
        self.counts().need_searcher(queued)
    }

    /// The searcher's steps 2 and 3, owed by every M that stops searching or dozing or makes a P idle: whether to
    /// wake an M. `has_work` is asked only about the queues that nobody else is covering.
    pub(crate) fn last_look(&self, mut has_work: impl FnMut(Queued) -> bool) -> bool {
        // Pairs with the fence in `announce`.
        fence(SeqCst);
        let counts = self.counts();
        [Queued::Globally, Queued::Locally].into_iter().any(|queued| counts.need_searcher(queued) && has_work(queued))
    }

    fn for_update(&self) -> &AtomicU64 {
        count_searcher_update();
        &self.0
    }

    pub(crate) fn add_idle(&self) {
        self.for_update().fetch_add(IDLE, Relaxed);
    }

    pub(crate) fn remove_idle(&self) {
        self.for_update().fetch_sub(IDLE, Relaxed);
    }

    pub(crate) fn add_searcher(&self) {
        self.for_update().fetch_add(SEARCHING, Relaxed);
    }

    pub(crate) fn remove_searcher(&self) {
        self.for_update().fetch_sub(SEARCHING, Relaxed);
    }

    pub(crate) fn add_napper(&self) {
        self.for_update().fetch_add(DOZING, Relaxed);
    }

    pub(crate) fn remove_napper(&self) {
        self.for_update().fetch_sub(DOZING, Relaxed);
    }

    /// Counts in an M that has run out of work, unless half of the busy Ps are searching already.
    pub(crate) fn try_add_searcher(&self, procs: usize) -> bool {
        let counts = self.counts();
        let allowed = 2 * counts.searching() < procs.saturating_sub(counts.idle());
        if allowed {
            self.add_searcher();
        }
        allowed
    }
}
