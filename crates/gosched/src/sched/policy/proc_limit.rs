//! `proc_limit`: finding out by trial whether fewer Ps would get more done.
//!
//! Goroutines that do little but talk to each other can run several times faster on one P than on two, where every
//! message is a run of cache misses. Whether they do depends on the program and on the machine, so the monitor halves
//! the Ps in use and compares. Progress is counted in entries to the runtime, such as channel operations and spawns. So
//! a few goroutines that compute briefly among many that talk may get less time under a limit.
//!
//! A P that is one too many passes its goroutines on and goes idle. A limit is lifted within a millisecond once
//! goroutines compute or block instead.
//!
//! Gain, at two Ps: 2.1 on `select`, 1.4 on `mpmc` and 1.11 on `fan_8`.

use std::cmp::Ordering;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Policy;
use crate::sys::clock::Time;

/// How long a rate is measured for. After each change one window is ignored, while goroutines move.
const WINDOW: Duration = Duration::from_micros(900);

/// A trial is made only if, for each P in use, operations and contention come at least this often.
const OPERATION_GAP: Duration = Duration::from_micros(2);
const CONTENTION_GAP: Duration = Duration::from_micros(40);

/// How long a verdict stands. It grows fourfold each time that it is borne out.
const SHORTEST_TERM: Duration = Duration::from_millis(8);
const LONGEST_TERM: Duration = Duration::from_millis(128);

/// The most Ps that a scheduler is to use. The monitor writes it.
pub(in crate::sched) struct ProcLimit(AtomicUsize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Change {
    None,
    Lowered,
    Raised,
}

impl ProcLimit {
    const UNLIMITED: usize = usize::MAX;

    pub(in crate::sched) fn new() -> ProcLimit {
        ProcLimit(AtomicUsize::new(ProcLimit::UNLIMITED))
    }

    #[inline]
    pub(in crate::sched) fn is_set(&self) -> bool {
        self.0.load(Relaxed) != ProcLimit::UNLIMITED
    }

    #[inline]
    pub(in crate::sched) fn is_reached_by(&self, busy_procs: usize) -> bool {
        busy_procs >= self.0.load(Relaxed)
    }

    pub(in crate::sched) fn set(&self, limit: Option<usize>) -> Change {
        let limit = limit.unwrap_or(ProcLimit::UNLIMITED);
        // Every P reads this cache line, so it is written only to change it.
        if self.0.load(Relaxed) == limit {
            return Change::None;
        }
        match limit.cmp(&self.0.swap(limit, Relaxed)) {
            Ordering::Less => {
                Policy::ProcLimit.count();
                Change::Lowered
            }
            Ordering::Equal => Change::None,
            Ordering::Greater => Change::Raised,
        }
    }
}

/// What the Ps have done in some time.
#[derive(Clone, Copy, Default)]
pub(in crate::sched) struct Sample {
    pub(in crate::sched) elapsed: Duration,
    pub(in crate::sched) operations: u64,
    pub(in crate::sched) contention: u64,
    /// The most Ps that were seen at work together.
    pub(in crate::sched) procs: usize,
    /// Whether a P ran a goroutine that made no progress at all.
    pub(in crate::sched) has_straggler: bool,
}

impl Sample {
    fn rate(self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    /// Whether, on each P, `count` comes to at least one in every `gap`.
    fn comes_every(self, gap: Duration, count: u64) -> bool {
        u128::from(count) * gap.as_nanos() >= self.elapsed.as_nanos() * self.procs.max(1) as u128
    }

    /// Whether the goroutines hardly compute between operations.
    fn is_mostly_talk(self) -> bool {
        self.comes_every(OPERATION_GAP, self.operations)
    }

    fn is_worth_a_trial(self) -> bool {
        // A straggler would take up a place in the limit, and leave fewer than was meant for the rest.
        self.procs > 1
            && !self.has_straggler
            && self.is_mostly_talk()
            && self.comes_every(CONTENTION_GAP, self.contention)
    }
}

#[derive(Clone, Copy)]
struct Limit {
    procs: usize,
    /// The rate with no limit, and the rate just before this one.
    unlimited_rate: f64,
    previous_rate: f64,
    /// False if it came from halving another limit, to which we can go back.
    is_first: bool,
    is_on_trial: bool,
}

/// How the last trial ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Verdict {
    #[default]
    Unlimited,
    Limited,
}

#[derive(Default)]
pub(in crate::sched) struct Tuner {
    window: Sample,
    /// Whether the present window is the one after a change.
    is_settling: bool,
    limit: Option<Limit>,
    verdict: Verdict,
    /// How long the verdict stands, and until when.
    term: Duration,
    until: Time,
}

impl Tuner {
    /// Takes in what has happened since the last call. Returns how many Ps to use, if not all.
    pub(in crate::sched) fn observe(&mut self, sample: Sample, now: Time) -> Option<usize> {
        let window = &mut self.window;
        window.elapsed += sample.elapsed;
        window.operations += sample.operations;
        window.contention += sample.contention;
        window.procs = window.procs.max(sample.procs);
        window.has_straggler = sample.has_straggler;
        // While goroutines move, a straggler may only be waiting for a CPU that another P is about to leave.
        if self.limit.is_some() && (!sample.is_mostly_talk() || sample.has_straggler && !self.is_settling) {
            // A goroutine is computing or blocked, or the work has run out. That cannot wait for the window to end.
            self.lift(now);
        } else if window.elapsed >= WINDOW {
            let window = std::mem::take(window);
            match self.limit {
                _ if self.is_settling => self.is_settling = false,
                None => self.consider_trial(window, now),
                Some(limit) if limit.is_on_trial => self.judge_trial(limit, window, now),
                Some(limit) if window.rate() < limit.unlimited_rate || self.until <= now => self.lift(now),
                Some(_) => {}
            }
        }
        self.limit.map(|limit| limit.procs)
    }

    fn consider_trial(&mut self, window: Sample, now: Time) {
        if self.until <= now && window.is_worth_a_trial() {
            let rate = window.rate();
            let procs = window.procs / 2;
            self.set(Some(Limit {
                procs,
                unlimited_rate: rate,
                previous_rate: rate,
                is_first: true,
                is_on_trial: true,
            }));
        }
    }

    fn judge_trial(&mut self, limit: Limit, window: Sample, now: Time) {
        let rate = window.rate();
        let has_gained = rate >= limit.previous_rate;
        if has_gained && window.is_worth_a_trial() && limit.procs > 1 {
            self.set(Some(Limit { procs: limit.procs / 2, previous_rate: rate, is_first: false, ..limit }));
        } else if has_gained || !limit.is_first {
            let procs = if has_gained { limit.procs } else { 2 * limit.procs };
            self.set(Some(Limit { procs, is_on_trial: false, ..limit }));
            self.decide(Verdict::Limited, now);
        } else {
            self.lift(now);
        }
    }

    fn lift(&mut self, now: Time) {
        if self.limit.is_some_and(|limit| limit.is_on_trial) {
            self.decide(Verdict::Unlimited, now);
        } else {
            self.until = now;
        }
        self.set(None);
    }

    fn set(&mut self, limit: Option<Limit>) {
        self.limit = limit;
        self.window = Sample::default();
        self.is_settling = true;
    }

    fn decide(&mut self, verdict: Verdict, now: Time) {
        let term = if verdict == self.verdict { 4 * self.term } else { Duration::ZERO };
        self.verdict = verdict;
        self.term = term.clamp(SHORTEST_TERM, LONGEST_TERM);
        self.until = now + self.term;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_micros(200);

    /// A program on 64 Ps that makes `speed(procs)` operations in a round, and meets contention on more than one.
    fn sample(limit: Option<usize>, speed: impl Fn(usize) -> u64) -> Sample {
        let procs = limit.unwrap_or(64);
        let contention = if procs > 1 { speed(procs) / 2 } else { 0 };
        Sample { elapsed: ROUND, operations: speed(procs), contention, procs, has_straggler: false }
    }

    /// The limit in each round of two seconds.
    fn limits(tuner: &mut Tuner, next: impl Fn(Option<usize>) -> Sample) -> Vec<Option<usize>> {
        let mut limit = None;
        (1..=10_000)
            .map(|round| {
                limit = tuner.observe(next(limit), Time::ZERO + ROUND * round);
                limit
            })
            .collect()
    }

    #[test]
    fn most_of_the_time_is_spent_at_the_best_limit() {
        for best in [1, 2, 8, 32, 64] {
            let speed = |procs: usize| 100_000 - 12_000 * u64::from(procs.ilog2().abs_diff(usize::ilog2(best)));
            let limits = limits(&mut Tuner::default(), |limit| sample(limit, speed));
            let at_best = limits.iter().filter(|limit| limit.unwrap_or(64) == best).count();
            assert!(at_best > 8500, "{at_best} rounds at {best}");
        }
    }

    #[test]
    fn goroutines_that_compute_or_keep_apart_are_never_put_on_trial() {
        let brisk = sample(None, |_| 100_000);
        for other in [
            Sample { contention: 100, ..brisk },
            Sample { operations: 6000, ..brisk },
            Sample { has_straggler: true, ..brisk },
        ] {
            assert!(limits(&mut Tuner::default(), |_| other).iter().all(Option::is_none));
        }
    }

    #[test]
    fn a_limit_is_lifted_in_the_round_in_which_a_goroutine_begins_to_compute() {
        let speed = |procs| 100_000 - 1000 * procs as u64;
        let narrow = sample(Some(1), speed);
        for computing in [Sample { operations: 50, ..narrow }, Sample { has_straggler: true, ..narrow }] {
            let mut tuner = Tuner::default();
            let mut limit = None;
            for _ in 0..90 {
                limit = tuner.observe(sample(limit, speed), Time::ZERO);
            }
            assert_eq!((limit, tuner.observe(computing, Time::ZERO)), (Some(1), None));
        }
    }
}
