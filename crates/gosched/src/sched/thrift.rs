//! Learning that a P is not worth robbing.
//!
//! Goroutines that do little but pass messages to each other run fastest on one P. Split between two, they fight over
//! their channels' locks. So each theft in a row that ends that way has the victim left alone for twice as long, while
//! its runs and its queue are short.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use super::{G, P, Worker};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;

/// A theft was a mistake if, until the thief ran out of work, one part in this many of the time went on waits for locks.
const TOLERATED: u32 = 5;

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

/// Adds the time that `wait` takes to the friction of the caller's P.
pub(super) fn as_friction<R>(wait: impl FnOnce() -> R) -> R {
    let (start, result) = (Time::real(), wait());
    // The P may have been taken from a caller that acts as a plain thread. Then a count may be lost, and no more.
    G::current().m.get().and_then(|m| m.p.get()).inspect(|p| p.friction.add(Time::real().0 - start.0));
    result
}

/// A thief's last theft of started goroutines.
#[derive(Clone, Copy)]
pub(super) struct Theft {
    victim: Ref<P>,
    time: Time,
    /// That of both Ps together, at the time.
    friction: u64,
}

/// What thieves have learned of a P. It orders nothing.
#[derive(Default)]
pub(super) struct Reputation {
    mistakes: AtomicU8,
    /// When the last theft was judged, and the P's count of switches then.
    judged_at: AtomicTime,
    switches: AtomicU64,
}

impl Reputation {
    fn note_theft(&self, was_mistake: bool, switches: u64, now: Time) {
        let in_a_row = if was_mistake { (self.mistakes.load(Relaxed) + 1).min(MOST_DOUBLINGS) } else { 0 };
        self.mistakes.store(in_a_row, Relaxed);
        self.judged_at.set(now);
        self.switches.store(switches, Relaxed);
    }

    /// Whether to leave the P its started goroutines.
    pub(super) fn spares(&self, switches: u64, backlog: usize, now: Time) -> bool {
        let (elapsed, runs) = (now - self.judged_at.get(), switches.saturating_sub(self.switches.load(Relaxed)));
        let respite = RESPITE * ((1 << self.mistakes.load(Relaxed)) - 1);
        elapsed < respite && backlog < CROWD && !are_long(runs, elapsed)
    }
}

impl Worker {
    fn friction_with(self, victim: Ref<P>) -> u64 {
        self.p.friction.get() + victim.friction.get()
    }

    pub(super) fn note_theft(self, victim: Ref<P>, time: Time) {
        self.private().theft.set(Some(Theft { victim, time, friction: self.friction_with(victim) }));
    }

    /// For a P that has run out of work.
    pub(super) fn judge_theft(self) {
        let Some(Theft { victim, time, friction }) = self.private().theft.take() else { return };
        let (now, wasted) =
            (self.p.now.get(), Duration::from_nanos(self.friction_with(victim).saturating_sub(friction)));
        victim.reputation.note_theft(TOLERATED * wasted > now - time, victim.switches.get(), now);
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
        reputation.note_theft(true, 0, now);
        assert!(spares(1000, 1, 24) && !spares(1000, 1, 25));
        (0..300).for_each(|_| reputation.note_theft(true, 0, now));
        assert!(spares(1000, 1, 1500) && !spares(1000, 1, 1600));
        assert!(!spares(100, 1, 1500) && !spares(1000, CROWD, 1500));
        reputation.note_theft(false, 0, now);
        assert!(!spares(1000, 1, 0));
    }
}
