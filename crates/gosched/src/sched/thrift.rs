//! Learning that a P is not worth robbing.
//!
//! Goroutines that do little but pass messages to each other run fastest on one P. A thief that takes some soon has none
//! left, as each is woken back by those that stayed, and meanwhile both Ps have fought over their channels. So each such
//! *petty* theft in a row has the victim left alone for twice as long, while its runs and its queue are short.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use super::{P, Worker};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;

/// A theft is petty if the thief is out of work again within this.
const PETTY: Duration = Duration::from_micros(100);

/// For how long a P is left alone after one, and how often that doubles.
const RESPITE: Duration = Duration::from_micros(25);
const MOST_DOUBLINGS: u8 = 6;

/// Goroutines that run longer than this on average leave their P's queues worth stealing from.
const LONG_RUN: Duration = Duration::from_micros(5);

/// So does a queue of this many.
const CROWD: usize = 32;

/// Whether goroutines that made this many runs in that time were doing more than passing messages.
pub(super) fn are_long(runs: u64, elapsed: Duration) -> bool {
    u128::from(runs) * LONG_RUN.as_nanos() < elapsed.as_nanos()
}

/// Whom a thief last robbed of started goroutines, and when.
pub(super) type Theft = (Ref<P>, Time);

/// What thieves have learned of a P. It orders nothing.
#[derive(Default)]
pub(super) struct Reputation {
    petty_thefts: AtomicU8,
    /// When the last was judged, and the P's count of switches then.
    judged_at: AtomicTime,
    switches: AtomicU64,
}

impl Reputation {
    fn note_theft(&self, kept_busy: Duration, switches: u64, now: Time) {
        let in_a_row = if kept_busy < PETTY { (self.petty_thefts.load(Relaxed) + 1).min(MOST_DOUBLINGS) } else { 0 };
        self.petty_thefts.store(in_a_row, Relaxed);
        self.judged_at.set(now);
        self.switches.store(switches, Relaxed);
    }

    /// Whether to leave the P its started goroutines.
    pub(super) fn spares(&self, switches: u64, backlog: usize, now: Time) -> bool {
        let (elapsed, runs) = (now - self.judged_at.get(), switches.saturating_sub(self.switches.load(Relaxed)));
        let respite = RESPITE * ((1 << self.petty_thefts.load(Relaxed)) - 1);
        elapsed < respite && backlog < CROWD && !are_long(runs, elapsed)
    }
}

impl Worker {
    /// For a P that has run out of work.
    pub(super) fn judge_theft(self) {
        if let Some((victim, time)) = self.private().theft.take() {
            victim.reputation.note_theft(self.p.now.get() - time, victim.switches.get(), self.p.now.get());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_respite_is_bounded_and_only_for_a_few_brief_goroutines() {
        let (reputation, now) = (Reputation::default(), Time(1));
        let spares = |runs, backlog, micros| reputation.spares(runs, backlog, now + Duration::from_micros(micros));
        assert!(!spares(1000, 1, 0));
        reputation.note_theft(PETTY / 2, 0, now);
        assert!(spares(1000, 1, 24) && !spares(1000, 1, 25));
        (0..300).for_each(|_| reputation.note_theft(PETTY / 2, 0, now));
        assert!(spares(1000, 1, 1500) && !spares(1000, 1, 1600));
        assert!(!spares(100, 1, 1500) && !spares(1000, CROWD, 1500));
        reputation.note_theft(PETTY, 0, now);
        assert!(!spares(1000, 1, 0));
    }
}
