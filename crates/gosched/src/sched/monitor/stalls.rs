//! Watching the Ps for a goroutine that computes too long or blocks its thread, and for what is stuck behind it.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::Round;
use crate::sched::observe::gauges::{MState, PState};
use crate::sched::policy::monitor_pace::LONGEST_PERIOD;
use crate::sched::preempt::retake::{self, Cause, Retake, Turn};
use crate::sched::protocol::lease::Requests;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::run::submit;
use crate::sched::{M, P, Priority, Scheduler, Section, idle};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;
use crate::sys::{heap, thread};

/// The fraction of a slice for which a goroutine may hold up one that a timer or a socket has woken.
const HOLD_UPS_PER_SLICE: u32 = 20;

/// How late a P may be with its timers, its sockets and the rest of its maintenance before the monitor steps in.
const GRACE: Duration = Duration::from_micros(200);

/// A P that switches no more often than this in a round may be starting a long turn.
const FEW_TURNS: u64 = 4;

/// Goroutines that run longer than this on average do more than pass messages, and leave their P's queue worth stealing.
const LONG_TURN: Duration = Duration::from_micros(5);

/// What the monitor remembers of one P.
#[derive(Clone, Copy, Default)]
struct Seen {
    turn: Turn,
    /// The CPU time of its thread, and the moment in this turn at which that was read.
    cpu: Option<(Duration, Time)>,
}

pub(in crate::sched) struct Stalls {
    seen: heap::Vec<Seen>,
    kernel_tick: Duration,
    /// Whether a goroutine that the monitor woke for a timer or a socket may still be waiting for a P.
    has_woken_someone: bool,
}

impl Stalls {
    pub(super) fn new() -> Stalls {
        Stalls { seen: heap::vec(), kernel_tick: thread::kernel_tick(), has_woken_someone: false }
    }

    pub(super) fn look(&mut self, scheduler: &Scheduler, section: &Section, round: &mut Round) {
        self.seen.resize(scheduler.procs.all().count(), Seen { turn: Turn::new(0, round.now), cpu: None });
        let mut stalled_longest: Option<(Stable<P>, Stable<M>)> = None;
        let mut is_any_moving = false;
        let mut lively_procs = 0;
        let mut is_any_lively_idle = false;
        for p in scheduler.procs.all() {
            let turns = self.note_progress(&p, round);
            if turns > FEW_TURNS {
                lively_procs += 1;
                is_any_lively_idle |= p.state() == PState::Idle;
            }
            // An overrun P looks idle, but its M may have to wait for the CPU when a timer is due.
            if p.stall.is_overrun(round.now) {
                round.forbid_rest();
            }
            if turns == 0 && p.batch.is_due(round.now) {
                p.batch.finish(section);
                self.has_woken_someone = true;
            }
            match p.m.get().filter(|m| m.state() == MState::Running) {
                Some(m) if turns > 0 && !p.stall.is_long_run(p.switches()) => {
                    is_any_moving = true;
                    look_at_moving(&p, &m, turns, round);
                }
                Some(m) => {
                    self.look_at_stalled(p, m, round);
                    if stalled_longest.is_none_or(|(other, _)| self.since(&p) < self.since(&other)) {
                        stalled_longest = Some((p, m));
                    }
                }
                None => self.look_at_unattended(&p, round),
            }
        }
        round.findings.is_well_searched = lively_procs > 1 && is_any_lively_idle;
        self.poll_if_neglected(scheduler, section, round.now);

        self.has_woken_someone &= scheduler.priorities.in_use().any(|priority| scheduler.global[priority].has_woken());
        let counts = scheduler.idle.counts();
        if let Some((p, m)) = stalled_longest
            && self.has_woken_someone
            && !is_any_moving
            && counts.idle() + counts.searching() == 0
        {
            self.make_room_for_the_woken(p, m, round);
        }
    }

    fn since(&self, p: &P) -> Time {
        self.seen[p.index].turn.since
    }

    /// Whether the P has run one goroutine since an earlier round.
    pub(in crate::sched) fn is_stalled(&self, p: &P, round: &Round) -> bool {
        self.since(p) < round.now
    }

    /// Returns how many turns the P has begun since the last round. Sends a thief for work that waits on it too long.
    fn note_progress(&mut self, p: &P, round: &mut Round) -> u64 {
        let seen = &mut self.seen[p.index];
        let switches = p.switches();
        let turns = switches - seen.turn.switches;
        let are_long = u128::from(turns) * LONG_TURN.as_nanos() < (round.now - seen.turn.since).as_nanos();
        if are_long && has_work_for_a_thief(p, round.now) {
            idle::announce(&p.scheduler, Queued::Locally);
        }
        if turns > 0 {
            *seen = Seen { turn: Turn::new(switches, round.now), cpu: None };
            round.findings.has_any_switched = true;
        }
        turns
    }

    /// Looks at a P that has run one goroutine since the last round.
    fn look_at_stalled(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        let stalled_for = round.now - self.since(&p);
        let slice = p.scheduler.time_slice;
        p.stall.note_seen(round.now);
        self.fire_timers(&p, round, Duration::ZERO);
        if stalled_for >= GRACE {
            m.slice_hint.set_computing(m.tid(), true);
        }
        let is_wanted = p.has_work() || p.scheduler.has_global_work();
        if (is_wanted || stalled_for >= slice) && self.is_blocked(&p, &m, round.now) {
            round.findings.took_blocked_p |= retake::take_p(p, m, Cause::Blocked) == Retake::Taken;
        } else if is_wanted && stalled_for >= slice + 3 * self.kernel_tick.max(LONGEST_PERIOD) {
            // The goroutine is somewhere that the signal cannot stop it, such as a loop in libc.
            self.evict(p, m, round);
        } else if is_wanted && stalled_for >= slice {
            self.seen[p.index].turn.ask_to_yield(&m, self.kernel_tick);
        }
    }

    /// Looks after the timers of a P that is idle, retired or waiting for a thread.
    fn look_at_unattended(&mut self, p: &P, round: &mut Round) {
        self.seen[p.index].turn.since = round.now;
        match p.state() {
            PState::Retired | PState::NeedsThread => self.fire_timers(p, round, Duration::ZERO),
            // Most idle Ps have an M asleep beside them, which is about to do this itself.
            PState::Idle if p.timers.next_due() <= round.now => self.fire_timers(p, round, GRACE),
            PState::Idle | PState::Running => {}
        }
    }

    fn fire_timers(&mut self, p: &P, round: &mut Round, grace: Duration) {
        if p.timers.next_due() + grace <= round.now {
            let fired = p.timers.fire(round.now, |g| submit::inject(&p.scheduler, Runnable::Resume(g)));
            self.has_woken_someone |= fired > 0;
        }
        round.again_by(p.timers.next_due() + grace);
    }

    fn poll_if_neglected(&mut self, scheduler: &Scheduler, section: &Section, now: Time) {
        if !scheduler.poller.wants_polling() || now - scheduler.poller.last_poll() < 2 * GRACE {
            return;
        }
        // An idle P that finds no work will sleep in the poller.
        idle::announce(scheduler, Queued::Globally);
        self.has_woken_someone |= scheduler.poller.poll(section, now) > 0;
    }

    /// Whether the M is asleep in the kernel, and not merely waiting for a CPU.
    fn is_blocked(&mut self, p: &P, m: &M, now: Time) -> bool {
        let cpu = m.tid().cpu_time();
        match self.seen[p.index].cpu.replace((cpu, now)) {
            None => m.tid().is_asleep() == Some(true),
            // Without `/proc`, having used under half of the time must do as a sign.
            Some((earlier, then)) => 2 * cpu.saturating_sub(earlier) < now - then && m.tid().is_asleep() != Some(false),
        }
    }

    /// Makes room for a goroutine that a timer or a socket has woken, when every P is stalled.
    fn make_room_for_the_woken(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        let scheduler = p.scheduler;
        let is_as_urgent = |priority| p.priority.rank(priority) >= p.priority.rank(p.priority.running_at());
        if !scheduler
            .priorities
            .in_use()
            .any(|priority| is_as_urgent(priority) && scheduler.global[priority].has_woken())
        {
            return;
        }
        let hold_up_ends = self.since(&p) + scheduler.time_slice / HOLD_UPS_PER_SLICE;
        if hold_up_ends <= round.now || p.stall.is_long_run(p.switches()) {
            self.evict(p, m, round);
        } else {
            round.again_by(hold_up_ends);
        }
    }

    /// Gives the P to another M without waiting for the kernel's tick to bring the signal.
    pub(in crate::sched) fn evict(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        if self.seen[p.index].turn.evict(p, m, round.now, self.kernel_tick) == Retake::Taken {
            round.again_by(round.now + GRACE);
        }
    }
}

/// Looks at a P that has begun `turns` since the last round.
fn look_at_moving(p: &P, m: &M, turns: u64, round: &mut Round) {
    if turns <= FEW_TURNS {
        round.again_by(round.now + GRACE);
    }
    if round.now - p.now.get() > GRACE {
        m.lease.request(Requests::MAINTENANCE);
    }
}

/// Whether the P has work that an idle one would take.
fn has_work_for_a_thief(p: &P, now: Time) -> bool {
    let scheduler = p.scheduler;
    // An overrun P declines `Low` goroutines.
    let is_declined = |priority| priority == Priority::Low && scheduler.procs.active().any(|p| p.stall.is_overrun(now));
    scheduler.priorities.in_use().any(|priority| !p.queues[priority].is_empty() && !is_declined(priority))
}
