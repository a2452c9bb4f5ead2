//! `proc_limit`: finding out by trial whether fewer Ps would get more done.
//!
//! Goroutines that do little but talk to each other can run several times faster on one P than on two, where they
//! queue for a channel's lock and every message is a run of cache misses. Whether they do depends on the program and on
//! the machine, so the monitor tries fewer Ps and compares. Progress is counted in entries to the runtime, such as
//! channel operations and spawns.
//!
//! A trial delays whatever it was wrong about, and a server must not pay for one. So:
//!
//! - There is none unless the Ps lose much of their time at locks, none of them computes, and no socket has had an
//!   event for a second.
//! - It takes away only as many Ps as were being wasted.
//! - A limit stays only after two trials in a row have each gained a fifth. Each failure puts the next trial further off.
//! - It is lifted at the first round that finds a backlog, an event, or a goroutine that computes or blocks.
//!
//! A P that is one too many passes its goroutines on and goes idle.
//!
//! Gain, at two Ps: 2.0 on `select` and 1.5 on `mpmc`.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Policy;
use crate::sys::clock::Time;

/// How long a rate is measured for. After each change one window is ignored, while goroutines move.
const WINDOW: Duration = Duration::from_micros(900);

/// The share of their time that the Ps must lose at locks, for a trial to be made.
const LOST_SHARE: f64 = 0.15;

/// A P is computing or blocked if its operations are further apart than this, waits for locks aside.
const OPERATION_GAP: Duration = Duration::from_micros(1);

/// What a trial must multiply the rate by, and how many in a row must do so.
const GAIN: f64 = 1.2;
const WINS_NEEDED: u32 = 2;

/// There is a backlog if goroutines wait this much longer for a P than they did with no limit.
const BACKLOG: Duration = Duration::from_micros(200);

/// How long a limit stays before it is tried again.
const TERM: Duration = Duration::from_millis(128);

/// The pause after a failure. It grows fourfold with each, until a limit has lasted its term.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The pause after a socket's event. What a client is kept waiting for shows in no queue of ours.
const PAUSE_FOR_CLIENTS: Duration = Duration::from_secs(1);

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

/// The time that a P has lost at locks. Its owner writes it.
///
/// The low bit is set during a wait. The rest is the total in nanoseconds, less the time at which that wait began. So
/// a P that has waited for a whole round is not taken for one that computes.
#[derive(Default)]
pub(in crate::sched) struct LostTime(AtomicU64);

impl LostTime {
    pub(in crate::sched) fn begin_wait(&self, now: Time) {
        self.0.store(self.0.load(Relaxed).wrapping_sub(now.0 << 1) | 1, Relaxed);
    }

    pub(in crate::sched) fn end_wait(&self, now: Time) {
        self.0.store(self.0.load(Relaxed).wrapping_add(now.0 << 1) & !1, Relaxed);
    }

    pub(in crate::sched) fn total(&self, now: Time) -> Duration {
        let word = self.0.load(Relaxed);
        let doubled = if word & 1 == 1 { word.wrapping_add(now.0 << 1) } else { word };
        // The first wait may have begun after `now` was read.
        Duration::from_nanos(doubled.cast_signed().max(0).cast_unsigned() >> 1)
    }
}

/// What one P has done in a round.
#[derive(Clone, Copy, Default)]
pub(in crate::sched) struct Activity {
    pub(in crate::sched) operations: u64,
    pub(in crate::sched) switches: u64,
    pub(in crate::sched) lost: Duration,
}

/// What all the Ps have done in some time.
#[derive(Clone, Copy, Default)]
pub(in crate::sched) struct Sample {
    elapsed: Duration,
    total: Activity,
    /// The most Ps that were seen at work together.
    procs: usize,
    /// Whether, at the end, a P was computing or blocked.
    has_straggler: bool,
    /// How many goroutines were waiting for a P at the end.
    pub(in crate::sched) queued: usize,
    /// Whether a socket or a pipe has had an event.
    pub(in crate::sched) has_events: bool,
}

impl Sample {
    pub(in crate::sched) fn over(elapsed: Duration) -> Sample {
        Sample { elapsed, ..Sample::default() }
    }

    /// Adds a P that has a goroutine running, or has had.
    pub(in crate::sched) fn add(&mut self, activity: Activity, is_running: bool) {
        self.add_to_total(activity);
        self.procs += usize::from(is_running);
        self.has_straggler |= is_running && !is_talk(activity.operations, self.elapsed.saturating_sub(activity.lost));
    }

    fn add_to_total(&mut self, activity: Activity) {
        self.total.operations += activity.operations;
        self.total.switches += activity.switches;
        self.total.lost += activity.lost;
    }

    fn append(&mut self, later: Sample) {
        *self = Sample {
            elapsed: self.elapsed + later.elapsed,
            total: self.total,
            procs: self.procs.max(later.procs),
            ..later
        };
        self.add_to_total(later.total);
    }

    fn rate(self) -> f64 {
        self.total.operations as f64 / self.elapsed.as_secs_f64()
    }

    /// How long the queues would take to drain.
    fn wait(self) -> Duration {
        self.elapsed.mul_f64(self.queued as f64 / self.total.switches.max(1) as f64)
    }

    /// Whether the goroutines hardly compute between operations.
    fn is_mostly_talk(self) -> bool {
        is_talk(self.total.operations, (self.elapsed * self.procs.max(1) as u32).saturating_sub(self.total.lost))
    }

    /// As many Ps as would have done if none had waited for a lock. None if that is not worth a trial.
    fn fewer_procs(self) -> Option<usize> {
        let wasted = self.total.lost.div_duration_f64(self.elapsed);
        // A straggler would take up a place in the limit, and leave fewer than was meant for the rest.
        let is_worth_it =
            self.procs > 1 && wasted >= LOST_SHARE * self.procs as f64 && !self.has_straggler && self.is_mostly_talk();
        is_worth_it.then(|| self.procs.saturating_sub(wasted.ceil() as usize).max(1))
    }
}

fn is_talk(operations: u64, time: Duration) -> bool {
    u128::from(operations) * OPERATION_GAP.as_nanos() >= time.as_nanos()
}

#[derive(Clone, Copy)]
struct Limit {
    procs: usize,
    /// The last window that had no limit.
    unlimited: Sample,
    /// The end of its term. None while it is on trial.
    ends: Option<Time>,
}

#[derive(Default)]
pub(in crate::sched) struct Tuner {
    window: Sample,
    /// Whether the present window is the one after a change.
    is_settling: bool,
    limit: Option<Limit>,
    /// Trials won since one failed, or was not worth making.
    wins: u32,
    pause: Duration,
    next_trial: Time,
}

impl Tuner {
    /// Takes in what has happened since the last call. Returns how many Ps to use, if not all.
    pub(in crate::sched) fn observe(&mut self, sample: Sample, now: Time) -> Option<usize> {
        if sample.has_events {
            self.next_trial = self.next_trial.max(now + PAUSE_FOR_CLIENTS);
        }
        self.window.append(sample);
        if self.limit.is_some_and(|limit| self.does_harm(limit, sample)) {
            self.fail(now);
        } else if self.window.elapsed >= WINDOW {
            let window = std::mem::take(&mut self.window);
            match self.limit {
                _ if self.is_settling => self.is_settling = false,
                None => self.consider_trial(window, now),
                Some(limit) => match limit.ends {
                    None => self.judge_trial(limit, window, now),
                    Some(ends) => self.review(limit, ends, window, now),
                },
            }
        }
        self.limit.map(|limit| limit.procs)
    }

    /// Whether one round shows something that cannot wait for the window to end.
    fn does_harm(&self, limit: Limit, sample: Sample) -> bool {
        // While goroutines move, a straggler may only be waiting for a CPU that another P is about to leave.
        let is_computing = !sample.is_mostly_talk() || sample.has_straggler && !self.is_settling;
        is_computing || sample.has_events || sample.wait() > limit.unlimited.wait() + BACKLOG
    }

    fn consider_trial(&mut self, window: Sample, now: Time) {
        match window.fewer_procs() {
            Some(procs) if self.next_trial <= now => self.set(Some(Limit { procs, unlimited: window, ends: None })),
            _ => self.wins = 0,
        }
    }

    fn judge_trial(&mut self, limit: Limit, window: Sample, now: Time) {
        let gain = window.rate() / limit.unlimited.rate();
        // One lock passes as much to two Ps as to sixty, and far more only to one. So go on down while little is lost.
        if let Some(procs) = window.fewer_procs().filter(|&procs| procs < limit.procs && gain * GAIN >= 1.0) {
            self.set(Some(Limit { procs, ..limit }));
        } else if gain < GAIN {
            self.fail(now);
        } else if self.wins + 1 < WINS_NEEDED {
            self.wins += 1;
            self.set(None);
        } else {
            self.limit = Some(Limit { ends: Some(now + TERM), ..limit });
        }
    }

    fn review(&mut self, limit: Limit, ends: Time, window: Sample, now: Time) {
        if window.rate() < limit.unlimited.rate() {
            self.fail(now);
        } else if ends <= now {
            self.pause = Duration::ZERO;
            self.set(None);
        }
    }

    fn fail(&mut self, now: Time) {
        self.wins = 0;
        self.pause = (4 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_trial = self.next_trial.max(now + self.pause);
        self.set(None);
    }

    fn set(&mut self, limit: Option<Limit>) {
        self.limit = limit;
        self.window = Sample::default();
        self.is_settling = true;
    }
}

#[cfg(test)]
mod tests;
