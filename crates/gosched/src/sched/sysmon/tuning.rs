//! Finding out by trial whether fewer Ps would get more done.
//!
//! Goroutines that do little but talk to each other can run several times faster on one P than on two, where every
//! message is a run of cache misses. Whether they do depends on the program and on the machine, so we measure. Progress
//! is counted in entries to the runtime, such as channel operations and spawns.

use std::time::Duration;

use crate::sys::clock::Time;

/// How long a rate is measured for. After each change one window is ignored, while goroutines move.
const WINDOW: Duration = Duration::from_micros(900);

/// A trial is made only if, for each P in use, operations and friction come at least this often.
const OPERATION_GAP: Duration = Duration::from_micros(2);
const FRICTION_GAP: Duration = Duration::from_micros(40);

/// How long a verdict stands. It grows fourfold each time that it is borne out.
const SHORTEST_TERM: Duration = Duration::from_millis(8);
const LONGEST_TERM: Duration = Duration::from_millis(128);

/// What the Ps have done in some time.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) elapsed: Duration,
    pub(super) operations: u64,
    pub(super) friction: u64,
    /// The most Ps that were seen at work together.
    pub(super) procs: usize,
    /// Whether a P ran a goroutine that made no progress at all.
    pub(super) has_straggler: bool,
}

impl Sample {
    fn rate(self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    fn comes_every(self, gap: Duration, count: u64) -> bool {
        u128::from(count) * gap.as_nanos() >= self.elapsed.as_nanos() * self.procs.max(1) as u128
    }

    /// Whether the goroutines hardly compute between operations.
    fn is_brisk(self) -> bool {
        self.comes_every(OPERATION_GAP, self.operations)
    }

    fn is_entangled(self) -> bool {
        // A straggler would take up a place in the limit, and leave fewer than was meant for the rest.
        self.procs > 1 && !self.has_straggler && self.is_brisk() && self.comes_every(FRICTION_GAP, self.friction)
    }
}

#[derive(Clone, Copy)]
struct Limit {
    width: usize,
    /// The rate with no limit, and with the last one before this.
    open_rate: f64,
    wider_rate: f64,
    /// Whether there was a wider limit to go back to.
    is_first: bool,
    is_on_trial: bool,
}

#[derive(Default)]
pub(super) struct Tuner {
    window: Sample,
    is_settling: bool,
    limit: Option<Limit>,
    /// Whether the last trial ended with a limit, how long that verdict stands, and until when.
    verdict: (bool, Duration),
    until: Time,
}

impl Tuner {
    /// Takes in what has happened since the last call, and says how many Ps to use if not all.
    pub(super) fn observe(&mut self, sample: Sample, now: Time) -> Option<usize> {
        let window = &mut self.window;
        window.elapsed += sample.elapsed;
        window.operations += sample.operations;
        window.friction += sample.friction;
        window.procs = window.procs.max(sample.procs);
        window.has_straggler = sample.has_straggler;
        // While goroutines move, a straggler may only be waiting for a CPU that another P is about to leave.
        if self.limit.is_some() && (!sample.is_brisk() || sample.has_straggler && !self.is_settling) {
            // A goroutine is computing or blocked, or the work has run out. That cannot wait for the window.
            self.lift(now);
        } else if window.elapsed >= WINDOW {
            let window = std::mem::take(window);
            if !std::mem::take(&mut self.is_settling) {
                self.judge(window, now);
            }
        }
        self.limit.map(|limit| limit.width)
    }

    fn judge(&mut self, window: Sample, now: Time) {
        let rate = window.rate();
        let Some(limit) = self.limit else {
            if self.until <= now && window.is_entangled() {
                let width = window.procs / 2;
                self.set(Some(Limit { width, open_rate: rate, wider_rate: rate, is_first: true, is_on_trial: true }));
            }
            return;
        };
        match limit.is_on_trial {
            true if rate >= limit.wider_rate && window.is_entangled() && limit.width > 1 => {
                self.set(Some(Limit { width: limit.width / 2, wider_rate: rate, is_first: false, ..limit }));
            }
            true if rate >= limit.wider_rate || !limit.is_first => {
                let width = if rate >= limit.wider_rate { limit.width } else { 2 * limit.width };
                self.set(Some(Limit { width, is_on_trial: false, ..limit }));
                self.decide(true, now);
            }
            false if rate >= limit.open_rate && now < self.until => {}
            _ => self.lift(now),
        }
    }

    fn lift(&mut self, now: Time) {
        if self.limit.is_some_and(|limit| limit.is_on_trial) {
            self.decide(false, now);
        } else {
            self.until = now;
        }
        self.set(None);
    }

    fn set(&mut self, limit: Option<Limit>) {
        (self.limit, self.window, self.is_settling) = (limit, Sample::default(), true);
    }

    fn decide(&mut self, for_limit: bool, now: Time) {
        let term = if self.verdict.0 == for_limit { 4 * self.verdict.1 } else { Duration::ZERO };
        self.verdict = (for_limit, term.clamp(SHORTEST_TERM, LONGEST_TERM));
        self.until = now + self.verdict.1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_micros(200);

    /// A program on 64 Ps that makes `speed(procs)` operations in a round, and meets friction on more than one.
    fn sample(width: Option<usize>, speed: impl Fn(usize) -> u64) -> Sample {
        let procs = width.unwrap_or(64);
        let friction = if procs > 1 { speed(procs) / 2 } else { 0 };
        Sample { elapsed: ROUND, operations: speed(procs), friction, procs, has_straggler: false }
    }

    /// The width in each round of two seconds.
    fn widths(tuner: &mut Tuner, next: impl Fn(Option<usize>) -> Sample) -> Vec<Option<usize>> {
        let mut width = None;
        (1..=10_000).map(|round| (width = tuner.observe(next(width), Time::ZERO + ROUND * round), width).1).collect()
    }

    #[test]
    fn most_of_the_time_is_spent_at_the_best_width() {
        for best in [1, 2, 8, 32, 64] {
            let speed = |procs: usize| 100_000 - 12_000 * u64::from(procs.ilog2().abs_diff(usize::ilog2(best)));
            let widths = widths(&mut Tuner::default(), |width| sample(width, speed));
            let at_best = widths.iter().filter(|width| width.unwrap_or(64) == best).count();
            assert!(at_best > 8500, "{at_best} rounds at {best}");
        }
    }

    #[test]
    fn goroutines_that_compute_or_keep_apart_are_never_put_on_trial() {
        let brisk = sample(None, |_| 100_000);
        for other in [
            Sample { friction: 100, ..brisk },
            Sample { operations: 6000, ..brisk },
            Sample { has_straggler: true, ..brisk },
        ] {
            assert!(widths(&mut Tuner::default(), |_| other).iter().all(Option::is_none));
        }
    }

    #[test]
    fn a_limit_is_lifted_in_the_round_in_which_a_goroutine_begins_to_compute() {
        let speed = |procs| 100_000 - 1000 * procs as u64;
        let narrow = sample(Some(1), speed);
        for computing in [Sample { operations: 50, ..narrow }, Sample { has_straggler: true, ..narrow }] {
            let (mut tuner, mut width) = (Tuner::default(), None);
            (0..90).for_each(|_| width = tuner.observe(sample(width, speed), Time::ZERO));
            assert_eq!((width, tuner.observe(computing, Time::ZERO)), (Some(1), None));
        }
    }
}
