//! Measuring the Ps' progress for the tuner, and carrying out what it decides.

use super::Round;
use super::tuning::{Sample, Tuner};
use crate::sched::width::UNLIMITED;
use crate::sched::{MState, Runtime};
use crate::sys::clock::Time;
use crate::sys::heap;

pub(super) struct Gauge {
    tuner: Tuner,
    /// When each P's operations and friction were last read, and what they were.
    read_at: Time,
    readings: heap::Vec<[u64; 2]>,
}

impl Gauge {
    pub(super) fn new() -> Gauge {
        Gauge { tuner: Tuner::default(), read_at: Time::real(), readings: heap::vec() }
    }

    pub(super) fn tune(&mut self, runtime: &Runtime, round: &mut Round) {
        let mut sample =
            Sample { elapsed: round.now - std::mem::replace(&mut self.read_at, round.now), ..Sample::default() };
        self.readings.resize(runtime.all_procs().count(), [0; 2]);
        for (p, last) in runtime.all_procs().zip(&mut self.readings) {
            let [operations, friction] = std::mem::replace(last, [p.operations.get(), p.friction.get()]);
            sample.operations += last[0] - operations;
            // A thread that has just lost the P can set this one back.
            sample.friction += last[1].saturating_sub(friction);
            sample.procs += usize::from(last[0] != operations);
            sample.has_straggler |= last[0] == operations && p.m.get().is_some_and(|m| m.state() == MState::Running);
        }
        // A few threads can pass through many Ps in a round.
        sample.procs = sample.procs.min(runtime.procs().saturating_sub(runtime.searchers.counts().idle()));
        // A limit could keep an urgent goroutine waiting, however much got done.
        let width = self.tuner.observe(sample, round.now).filter(|_| !runtime.ranking.is_in_use());
        runtime.set_width(width.unwrap_or(UNLIMITED));
        round.busy |= width.is_some();
    }
}
