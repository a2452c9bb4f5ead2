//! What waiters and wakers tell each other about one shard of the futex table without holding its lock.
//!
//! Most wake-ups find no goroutine, so a waker skips a shard that is empty. It must not skip one that a waiter is joining:
//!
//! ```text
//! waiter, holding the lock                 waker
//! 1. count its word in                     1. change the word
//! 2. fence                                 2. fence
//! 3. sleep if the word is unchanged        3. if any word is counted, take the lock and wake
//! ```
//!
//! The fences are totally ordered, so either the waiter sees the change or the waker sees the count.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::env::{AtomicU32, AtomicUsize, fence};

/// How many of a shard's words have waiters. It starts at zero.
pub(crate) struct WordCount(pub(crate) AtomicUsize);

impl WordCount {
    /// Only the holder of the shard's lock sets the count.
    #[inline]
    pub(crate) fn set(&self, words: usize) {
        self.0.store(words, Relaxed);
    }

    /// Whether a waiter that has counted `word` in may go to sleep.
    #[inline]
    pub(crate) fn may_sleep(&self, word: &AtomicU32, expected: u32) -> bool {
        // Pairs with the fence in `may_have_waiters`.
        fence(SeqCst);
        word.load(Relaxed) == expected
    }

    /// Whether a waker that has changed a word must look in the shard.
    #[inline]
    pub(crate) fn may_have_waiters(&self) -> bool {
        // Pairs with the fence in `may_sleep`.
        fence(SeqCst);
        self.seems_to_have_waiters()
    }

    /// Whether any word is counted. It is only a hint, unless the caller has passed a fence since it changed the word.
    #[inline]
    pub(crate) fn seems_to_have_waiters(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}

/// The wake-ups in a shard that their wakers have left for the monitor to finish. It starts at zero.
pub(crate) struct Unfinished(pub(crate) AtomicUsize);

/// What is left to do for a wake-up, or for several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    /// Make the goroutines runnable that a waker has chosen.
    Chosen,
    /// Also wake all that wait on the word at this address, which is a multiple of four.
    Word(usize),
    /// Wake every goroutine in the shard.
    Shard,
}

impl Wake {
    fn encode(self) -> usize {
        match self {
            Wake::Chosen => 1,
            Wake::Shard => 2,
            Wake::Word(address) => address,
        }
    }

    fn decode(bits: usize) -> Option<Wake> {
        match bits {
            0 => None,
            1 => Some(Wake::Chosen),
            2 => Some(Wake::Shard),
            address => Some(Wake::Word(address)),
        }
    }

    /// The least work that covers both.
    fn and(self, other: Wake) -> Wake {
        match (self, other) {
            (Wake::Chosen, work) | (work, Wake::Chosen) => work,
            _ if self == other => self,
            _ => Wake::Shard,
        }
    }
}

impl Unfinished {
    /// It never waits, so a signal handler may interrupt it and call it again.
    pub(crate) fn add(&self, work: Wake) {
        let merge = |bits| Some(Wake::decode(bits).map_or(work, |earlier| earlier.and(work)).encode());
        // Release pairs with the acquire in `take`, so that whoever is woken sees what the waker wrote.
        let _ = self.0.fetch_update(Release, Relaxed, merge);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub(crate) fn take(&self) -> Option<Wake> {
        if self.is_empty() {
            return None;
        }
        // Acquire pairs with the release in `add`.
        Wake::decode(self.0.swap(0, Acquire))
    }
}
