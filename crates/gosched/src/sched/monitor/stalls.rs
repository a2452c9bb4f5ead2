//! Watching the Ps for a goroutine that computes too long or blocks its thread, and for what is stuck behind it.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::Round;
use crate::sched::observe::gauges::{MState, PState};
use crate::sched::policy::monitor_pace::LONGEST_PERIOD;
use crate::sched::preempt::retake::{Cause, Retake, Retakes, Target, Turn};
use crate::sched::protocol::lease::Requests;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::run::submit;
use crate::sched::{M, P, Priority, Scheduler, Section, idle};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;
use crate::sys::{heap, thread};

/// The fraction of a slice for which a goroutine may hold up one that has been woken.
const HOLD_UPS_PER_SLICE: u32 = 20;

/// How late a P may be with its timers, its sockets and the rest of its maintenance before the monitor steps in.
const GRACE: Duration = Duration::from_micros(200);

/// The time between two polls of the sockets while goroutines compute.
const POLL_PERIOD: Duration = Duration::from_micros(400);

/// How soon to look again at a thread that is in a marked call, or that has been woken and has yet to run.
const SECOND_LOOK: Duration = Duration::from_micros(50);

/// The most goroutines of one priority that a round moves from behind a stalled one.
const MOST_MOVED: usize = 256;

/// A P that switches no more often than this in a round may be starting a long turn.
const FEW_TURNS: u64 = 4;

/// Goroutines that run longer than this on average do more than pass messages, and leave their P's queue worth stealing.
const LONG_TURN: Duration = Duration::from_micros(5);

/// What the monitor remembers of one P.
#[derive(Clone, Copy, Default)]
struct Seen {
    turn: Turn,
    /// Its count of entries to the runtime.
    operations: u64,
    /// Whether the goroutine of this turn has entered the runtime since the last round.
    is_responsive: bool,
}

pub(in crate::sched) struct Stalls {
    seen: heap::Vec<Seen>,
    kernel_tick: Duration,
    /// The Ps that this round has found stalled.
    stalled: heap::Vec<(Stable<P>, Stable<M>)>,
    retakes: Retakes,
    is_listening: bool,
}

impl Stalls {
    pub(super) fn new() -> Stalls {
        Stalls {
            seen: heap::vec(),
            kernel_tick: thread::kernel_tick(),
            stalled: heap::vec(),
            retakes: Retakes::new(),
            is_listening: false,
        }
    }

    /// Decides what to do. [`take_procs`](Self::take_procs) must follow.
    pub(super) fn look(&mut self, scheduler: &Scheduler, section: &Section, round: &mut Round) {
        let was_called = !scheduler.idle.stop_listening() && self.is_listening;
        self.seen.resize(scheduler.procs.all().count(), Seen { turn: Turn::new(0, round.now), ..Seen::default() });
        self.stalled.clear();
        let mut is_any_moving = false;
        let mut is_any_overrun = false;
        let mut lively_procs = 0;
        let mut is_any_lively_idle = false;
        for p in scheduler.procs.all() {
            let turns = self.note_progress(&p, round);
            if turns > FEW_TURNS {
                lively_procs += 1;
                is_any_lively_idle |= p.state() == PState::Idle;
            }
            is_any_overrun |= p.stall.is_overrun(round.now);
            if turns == 0 && p.batch.is_due(round.now) {
                p.batch.finish(section);
            }
            match p.m.get().filter(|m| m.state() == MState::Running) {
                Some(m) if turns > 0 && !p.stall.is_long_run(p.switches()) => {
                    is_any_moving = true;
                    self.look_at_moving(&p, &m, turns, round);
                }
                Some(m) => {
                    self.look_at_stalled(p, m, round);
                    self.stalled.push((p, m));
                }
                None => self.look_at_unattended(&p, round),
            }
        }
        round.findings.is_well_searched = lively_procs > 1 && is_any_lively_idle;
        poll_if_neglected(scheduler, section, round.now);
        // An overrun P looks idle, but its M may have to wait for the CPU when a timer is due.
        if is_any_overrun {
            round.forbid_rest();
        }

        // Rounds alone would be too slow to notice who wakes beside a computation. Calls are spaced out, since a loop that
        // spawns could otherwise make them without end.
        let is_any_computing = is_any_overrun
            || !self.stalled.is_empty()
            || scheduler.priorities.in_use().any(|priority| scheduler.global[priority].expired.len() > 0);
        self.is_listening = is_any_computing && !was_called;
        if self.is_listening {
            scheduler.idle.start_listening();
        } else if is_any_computing {
            round.again_by(round.now + GRACE);
        }
        if is_any_computing && (scheduler.poller.wants_polling() || scheduler.poller.is_attended()) {
            round.again_by(round.now + POLL_PERIOD);
        }

        // The kernel may leave a woken M behind one that overruns, and thinks again each time that the monitor has run.
        let counts = scheduler.idle.counts();
        if is_any_overrun && counts.searching() > 0 {
            round.again_by(round.now + SECOND_LOOK);
        }
        // Otherwise a P is free for whoever waits, or is about to be.
        if counts.idle() + counts.searching() == 0 && self.retakes.is_empty() {
            // Goroutines that were interrupted in the middle of short work would only interrupt each other in turn.
            if !is_any_moving && !self.stalled.is_empty() && are_only_interrupted_waiting(scheduler) {
                self.stalled.retain(|(p, _)| p.stall.is_long_run(p.switches()));
            }
            self.relieve_local_queues(is_any_moving, round);
            self.relieve_global_queue(scheduler, is_any_moving, round);
        }
    }

    /// Takes the Ps that this round has decided to take.
    pub(super) fn take_procs(&mut self, round: &mut Round) {
        self.retakes.finish(|Target { p, m, cause }, outcome| match (cause, outcome) {
            (Cause::Blocked, Retake::Taken) => round.findings.took_blocked_p = true,
            (Cause::Blocked, Retake::Refused) => {}
            (Cause::Computing, Retake::Taken) => round.again_by(round.now + 2 * SECOND_LOOK),
            (Cause::Computing, Retake::Refused) => {
                self.seen[p.index].turn.ask_to_yield(&m, self.kernel_tick);
                round.again_by(round.now + GRACE);
            }
        });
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
        let operations = p.progress.operations.get();
        seen.is_responsive = turns == 0 && operations != seen.operations;
        seen.operations = operations;
        if turns > 0 {
            seen.turn = Turn::new(switches, round.now);
            round.findings.has_any_switched = true;
        }
        turns
    }

    /// Looks at a P that has begun `turns` since the last round.
    fn look_at_moving(&mut self, p: &P, m: &M, turns: u64, round: &mut Round) {
        if turns <= FEW_TURNS {
            round.again_by(round.now + GRACE);
            // The next round can then tell whether the call waits.
            if m.lease.is_in_call() {
                self.seen[p.index].turn.is_mostly_off_cpu(m, round.now);
            }
        }
        if round.now - p.now.get() > GRACE {
            m.lease.request(Requests::MAINTENANCE);
        }
    }

    /// Looks at a P that has run one goroutine since the last round.
    fn look_at_stalled(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        let stalled_for = round.now - self.since(&p);
        let slice = p.scheduler.time_slice;
        p.stall.note_seen(round.now);
        p.eager_wakes.note_long_turn();
        fire_timers(&p, round, Duration::ZERO);
        if stalled_for >= GRACE {
            m.slice_hint.set_computing(m.tid(), true);
        }
        let is_wanted = p.has_work() || p.scheduler.has_global_work();
        if (is_wanted || stalled_for >= slice) && self.is_blocked(&p, &m, round) {
            self.retakes.add(Target { p, m, cause: Cause::Blocked });
        } else if is_wanted && stalled_for >= slice + 3 * self.kernel_tick.max(LONGEST_PERIOD) {
            // The goroutine is somewhere that the signal cannot stop it, such as a loop in libc.
            self.seen[p.index].turn.evict(p, m, round.now, self.kernel_tick, &mut self.retakes);
        } else if is_wanted && stalled_for >= slice {
            self.seen[p.index].turn.ask_to_yield(&m, self.kernel_tick);
        }
    }

    /// Looks after the timers of a P that is idle, retired or waiting for a thread.
    fn look_at_unattended(&mut self, p: &P, round: &mut Round) {
        self.seen[p.index].turn.since = round.now;
        match p.state() {
            PState::Retired | PState::NeedsThread => fire_timers(p, round, Duration::ZERO),
            // Most idle Ps have an M asleep beside them, which is about to do this itself.
            PState::Idle if p.timers.next_due() <= round.now => fire_timers(p, round, GRACE),
            PState::Idle | PState::Running => {}
        }
    }

    /// Whether the M is asleep in the kernel. One that is merely waiting for a CPU counts only if it is in a marked call.
    fn is_blocked(&mut self, p: &P, m: &M, round: &mut Round) -> bool {
        let is_mostly_off_cpu = self.seen[p.index].turn.is_mostly_off_cpu(m, round.now);
        match is_mostly_off_cpu {
            Some(false) => false,
            // Without `/proc`, the CPU time must do as a sign.
            Some(true) => m.lease.is_in_call() || m.tid().is_asleep() != Some(false),
            None if m.lease.is_in_call() => {
                round.again_by(round.now + SECOND_LOOK);
                false
            }
            None => !p.stall.is_long_run(p.switches()) && m.tid().is_asleep() == Some(true),
        }
    }

    /// Whether a stalled P's goroutine has held others up for as long as it may.
    fn is_hold_up_over(&self, p: &P, round: &mut Round) -> bool {
        let ends = self.since(p) + p.scheduler.time_slice / HOLD_UPS_PER_SLICE;
        if round.now < ends {
            round.again_by(ends);
        }
        ends <= round.now
    }

    /// Helps the started goroutines that wait on a stalled P. A busy P does not steal, but it does serve the global queue.
    fn relieve_local_queues(&mut self, is_any_moving: bool, round: &mut Round) {
        for index in 0..self.stalled.len() {
            let (p, m) = self.stalled[index];
            let waiting = || as_urgent_as_running(&p).filter(|&priority| !p.queues[priority].ring.is_empty());
            if waiting().next().is_none() || !self.is_hold_up_over(&p, round) {
                continue;
            }
            if !is_any_moving {
                self.end_turn(p, m, round);
                continue;
            }
            for priority in waiting() {
                p.scheduler.global[priority].push_all(p.index, p.queues[priority].drain_started().take(MOST_MOVED));
            }
            idle::announce(&p.scheduler, Queued::Globally);
        }
    }

    /// Makes room for the goroutines in the global queue, if every P is stalled.
    fn relieve_global_queue(&mut self, scheduler: &Scheduler, is_any_moving: bool, round: &mut Round) {
        let is_long_run = |p: &P| p.stall.is_long_run(p.switches());
        // A goroutine that has used up a slice gives way at once, and to a new one too.
        let holds_up = |p: &P| {
            let mut queues = as_urgent_as_running(p).map(|priority| &scheduler.global[priority]);
            queues.any(|queue| if is_long_run(p) { queue.has_unexpired() } else { queue.has_woken() })
        };
        let candidates = self.stalled.iter().filter(|(p, _)| holds_up(p));
        let Some(&(p, m)) = candidates.min_by_key(|(p, _)| (!is_long_run(p), self.since(p))) else { return };
        if is_any_moving || !self.retakes.is_empty() {
            round.again_by(round.now + GRACE);
        } else if is_long_run(&p) || self.is_hold_up_over(&p, round) {
            self.end_turn(p, m, round);
        }
    }

    /// Stops a goroutine now. Asking costs less than taking its P, so that comes first if it is likely to hear.
    fn end_turn(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        let seen = &mut self.seen[p.index];
        if seen.is_responsive && !seen.turn.has_been_asked() {
            seen.turn.ask_to_yield(&m, self.kernel_tick);
            round.again_by(round.now + GRACE);
        } else {
            seen.turn.evict(p, m, round.now, self.kernel_tick, &mut self.retakes);
        }
    }

    /// Frees a P for a more urgent goroutine, unless this round is freeing one already.
    pub(in crate::sched) fn evict(&mut self, p: Stable<P>, m: Stable<M>, round: &mut Round) {
        if self.retakes.is_empty() {
            // Whichever goroutine runs there is outranked, even one that has begun its turn during this round.
            self.note_progress(&p, round);
            self.seen[p.index].turn.evict(p, m, round.now, self.kernel_tick, &mut self.retakes);
        }
    }
}

/// Whether some goroutines wait to go on with an interrupted slice, and no others that have started wait with them.
fn are_only_interrupted_waiting(scheduler: &Scheduler) -> bool {
    let waiting_at = |priority| {
        let global = &scheduler.global[priority];
        let on = |p: Stable<P>| p.queues[priority].len().saturating_sub(p.queues[priority].spawns.len());
        global.len().saturating_sub(global.injected.len() + global.expired.len())
            + scheduler.procs.active().map(on).sum::<usize>()
    };
    let interrupted = scheduler.monitor.interrupted.count();
    interrupted > 0 && scheduler.priorities.in_use().map(waiting_at).sum::<usize>() <= interrupted
}

/// The priorities that the P's running goroutine does not outrank.
fn as_urgent_as_running(p: &P) -> impl Iterator<Item = Priority> {
    let running = p.priority.rank(p.priority.running_at());
    p.scheduler.priorities.in_use().filter(move |&priority| p.priority.rank(priority) >= running)
}

fn fire_timers(p: &P, round: &mut Round, grace: Duration) {
    if p.timers.next_due() + grace <= round.now {
        p.timers.fire(round.now, |g| submit::inject(&p.scheduler, Runnable::Resume(g)));
    }
    round.again_by(p.timers.next_due() + grace);
}

fn poll_if_neglected(scheduler: &Scheduler, section: &Section, now: Time) {
    if !scheduler.poller.wants_polling() || now - scheduler.poller.last_poll() < 2 * GRACE {
        return;
    }
    // An idle P that finds no work will sleep in the poller.
    idle::announce(scheduler, Queued::Globally);
    scheduler.poller.poll(section, now);
}

/// Whether the P has work that an idle one would take.
fn has_work_for_a_thief(p: &P, now: Time) -> bool {
    let scheduler = p.scheduler;
    // An overrun P declines `Low` goroutines.
    let is_declined = |priority| priority == Priority::Low && scheduler.procs.active().any(|p| p.stall.is_overrun(now));
    scheduler.priorities.in_use().any(|priority| !p.queues[priority].is_empty() && !is_declined(priority))
}
