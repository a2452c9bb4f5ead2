//! `monitor_pace`: the monitor looks round more often just after it has found a thread blocked, and less often while a
//! waiting goroutine would have nowhere else to go.
//!
//! It also rests through short bursts of work, unless they come so often that setting its watchdog for each costs more
//! than the rounds would.
//!
//! Each round may take a CPU from real work. Without the policy they are 200 µs apart, and the monitor rests exactly while
//! every P is idle.
//!
//! Gain: 1.16 on `blocking_inline`, 1.14 on `pingpong` and 1.12 on `parallel_8`.

use std::time::Duration;

use super::Policy;
use crate::sys::clock::Time;

/// Just after a P has been taken from a blocked thread, when the next goroutine is likely to block too.
const SHORTEST_PERIOD: Duration = Duration::from_micros(20);

/// While a goroutine that is kept waiting has somewhere else to go: an idle P, or a less urgent goroutine's.
const USUAL_PERIOD: Duration = Duration::from_micros(200);

/// While there is an idle P, but a searcher is likely to find such a goroutine first.
const RELAXED_PERIOD: Duration = Duration::from_micros(600);

pub(in crate::sched) const LONGEST_PERIOD: Duration = Duration::from_millis(1);

/// A rest that is cut short within this many periods has cost more than the rounds that it saved.
const PERIODS_THAT_PAY: u32 = 4;

/// After such a rest, how many rounds must pass before another, unless one of them finds that nothing has run.
const ROUNDS_BETWEEN_RESTS: u32 = 32;

/// How long a burst of work may last before the monitor's rest ends.
pub(in crate::sched) const WATCHDOG_DELAY: Duration = USUAL_PERIOD;

/// A rest ends when this many bursts in a row have each begun this soon after the one before.
const CLOSE_BURSTS: u32 = 8;
const CLOSE: Duration = Duration::from_micros(150);

/// The bursts of work during one rest.
#[derive(Default)]
pub(in crate::sched) struct Bursts {
    latest: Time,
    close_in_a_row: u32,
}

impl Bursts {
    /// Notes that one begins. False if the monitor should be woken for it.
    pub(in crate::sched) fn suit_watchdog(&mut self, now: Time) -> bool {
        self.close_in_a_row = if now - self.latest < CLOSE { self.close_in_a_row + 1 } else { 0 };
        self.latest = now;
        Policy::MonitorPace.is_on() && self.close_in_a_row < CLOSE_BURSTS
    }
}

/// What one round has found.
#[derive(Default)]
pub(in crate::sched) struct Findings {
    pub(in crate::sched) took_blocked_p: bool,
    pub(in crate::sched) has_any_switched: bool,
    /// Whether Ps keep waking and running out of work, and so look at each other's queues unasked.
    pub(in crate::sched) is_well_searched: bool,
    /// Whether there are several Ps, and one of them is idle.
    pub(in crate::sched) has_idle_p: bool,
    pub(in crate::sched) has_priorities: bool,
}

pub(in crate::sched) struct Pace {
    period: Duration,
    took_p_last_round: bool,
    rounds_before_rest: u32,
}

impl Pace {
    pub(in crate::sched) fn new() -> Pace {
        Pace { period: USUAL_PERIOD, took_p_last_round: false, rounds_before_rest: 0 }
    }

    /// The time until the next round.
    pub(in crate::sched) fn next_period(&mut self, findings: &Findings, time_slice: Duration) -> Duration {
        let within_slice = |period: Duration| period.min(time_slice / 2).max(SHORTEST_PERIOD);
        if !Policy::MonitorPace.is_on() {
            return within_slice(USUAL_PERIOD);
        }
        self.rounds_before_rest = self.rounds_before_rest.saturating_sub(1);
        let longest = if findings.has_priorities {
            USUAL_PERIOD
        } else if !findings.has_idle_p {
            LONGEST_PERIOD
        } else if findings.is_well_searched {
            RELAXED_PERIOD
        } else {
            USUAL_PERIOD
        };
        // Seeing that the next goroutine has blocked too takes two rounds.
        let is_alert = findings.took_blocked_p || self.took_p_last_round;
        self.took_p_last_round = findings.took_blocked_p;
        self.period = if is_alert { SHORTEST_PERIOD } else { (2 * self.period).min(within_slice(longest)) };
        if self.period != within_slice(USUAL_PERIOD) {
            Policy::MonitorPace.count();
        }
        self.period
    }

    pub(in crate::sched) fn is_rest_worthwhile(&self, findings: &Findings) -> bool {
        self.rounds_before_rest == 0 || !findings.has_any_switched || !Policy::MonitorPace.is_on()
    }

    pub(in crate::sched) fn note_rest(&mut self, lasted: Duration) {
        self.rounds_before_rest = if lasted >= PERIODS_THAT_PAY * self.period { 0 } else { ROUNDS_BETWEEN_RESTS };
    }
}
