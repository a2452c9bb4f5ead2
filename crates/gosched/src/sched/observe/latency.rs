//! Sampling how long runnable goroutines wait for a P.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::counters::{self, Timed};
use crate::sys::clock::Time;

/// How many goroutines one sample stands for, as a power of four.
#[derive(Clone, Copy, Default)]
pub(super) struct Level(u8);

impl Level {
    const HIGHEST: u8 = 5;

    fn weight(self) -> u16 {
        1 << (2 * self.0)
    }
}

/// When a sampled goroutine became runnable, in microseconds that wrap after nine minutes, and one more than the
/// sample's level. It is zero unless there is a sample in progress. Whoever queues or runs the goroutine writes it.
#[derive(Default)]
pub(in crate::sched) struct ReadyAt(AtomicU32);

impl ReadyAt {
    const LEVEL_BITS: u32 = 3;

    fn clock(now: Time) -> u32 {
        ((now.0 / 1000) as u32) << ReadyAt::LEVEL_BITS
    }

    pub(super) fn start(&self, now: Time, level: Level) {
        self.0.store(ReadyAt::clock(now) | (u32::from(level.0) + 1), Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_started(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Counts the sample, if there is one.
    #[cold]
    #[inline(never)]
    pub(super) fn finish(&self) {
        let word = self.0.swap(0, Relaxed);
        let level_bits = word % (1 << ReadyAt::LEVEL_BITS);
        let Some(level) = level_bits.checked_sub(1) else { return };
        let micros = ReadyAt::clock(Time::real()).wrapping_sub(word - level_bits) >> ReadyAt::LEVEL_BITS;
        counters::count_time(Timed::Latency, micros.into(), Level(level as u8).weight().into());
    }
}

/// Picks the goroutines whose latency a P measures: every one while they are few, and down to one in 1,024.
#[derive(Default)]
pub(in crate::sched) struct Sampler {
    /// How many to pass over before the next sample.
    skip: Cell<u16>,
    level: Cell<Level>,
    last: Cell<Time>,
}

impl Sampler {
    /// Samples that come faster than this are thinned, and those that come ten times slower are made denser.
    const GAP: Duration = Duration::from_micros(100);

    /// Call it once for each goroutine that becomes runnable. If it is true, call [`take_sample`](Self::take_sample).
    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        let (left, is_due) = self.skip.get().overflowing_sub(1);
        self.skip.set(left);
        is_due
    }

    /// Returns the level of the sample that is due, and chooses the next.
    pub(super) fn take_sample(&self, now: Time) -> Level {
        let level = self.level.get();
        let next = match now - self.last.replace(now) {
            gap if gap < Sampler::GAP => Level((level.0 + 1).min(Level::HIGHEST)),
            gap if gap > 10 * Sampler::GAP => Level(level.0.saturating_sub(1)),
            _ => level,
        };
        self.level.set(next);
        // The gap is random, so as not to fall in step with a program's cycle.
        self.skip.set(fastrand::Rng::with_seed(now.0).u16(..2 * next.weight() - 1));
        level
    }
}
