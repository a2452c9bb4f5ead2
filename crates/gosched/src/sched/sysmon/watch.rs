//! Watching the Ps for a goroutine that computes too long or blocks its thread, and for what is stuck behind it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Round;
use crate::sched::protocol::lease::Requests;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::{GState, M, MState, P, PState, Priority, Runtime, Section};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::{heap, thread};

/// The fraction of a slice for which a goroutine may hold up a due timer or a ready socket.
const HOLD_UPS_PER_SLICE: u32 = 20;

/// How late a P may be with its timers, its sockets and its other chores before the monitor steps in.
const GRACE: Duration = Duration::from_micros(200);

/// The most goroutines that may still be running on from one P, waiting for the signal that stops them.
const MAX_TRESPASSERS: u32 = 4;

/// A P that switches no more often than this in a round is looked at again soon.
const FEW_RUNS: u64 = 4;

/// Goroutines that run longer than this on average do more than pass messages, and leave their P's queue worth stealing.
const LONG_RUN: Duration = Duration::from_micros(5);

/// Whether the P runs a goroutine that has already used up a slice.
fn runs_long(p: Ref<P>) -> bool {
    p.long_run.load(Relaxed) == p.switches.get()
}

/// Whether the P has work that an idle one would take.
fn needs_thief(p: Ref<P>, now: Time) -> bool {
    let declined = |priority| priority == Priority::Low && p.runtime.active_procs().any(|p| p.is_trespassed(now));
    p.runtime.priorities().any(|priority| !p.queues[priority].is_empty() && !declined(priority))
}

/// What the monitor remembers of one P.
#[derive(Clone, Copy, Default)]
struct Seen {
    switches: u64,
    /// When the count of switches was first seen to be this.
    since: Time,
    /// The CPU time of its thread at some moment since then.
    cpu: Option<(Duration, Time)>,
    asked_to_yield: bool,
}

pub(super) struct Watch {
    seen: heap::Vec<Seen>,
    kernel_tick: Duration,
    /// Whether a goroutine that the monitor woke for a timer or a socket may still be waiting for a P.
    woke_someone: bool,
}

impl Watch {
    pub(super) fn new() -> Watch {
        Watch { seen: heap::vec(), kernel_tick: thread::kernel_tick(), woke_someone: false }
    }

    pub(super) fn look(&mut self, runtime: &Runtime, section: &Section, round: &mut Round) {
        self.seen.resize(runtime.all_procs().count(), Seen { since: round.now, ..Seen::default() });
        let (mut stalled_longest, mut any_moving) = (None::<(Ref<P>, Ref<M>)>, false);
        let (mut lively, mut any_lively_idle) = (0, false);
        for p in runtime.all_procs() {
            let runs = self.note_progress(p, round);
            // The P looks idle, but its M may have to wait for the CPU when a timer is due.
            round.busy |= p.is_trespassed(round.now);
            lively += usize::from(runs > FEW_RUNS);
            any_lively_idle |= runs > FEW_RUNS && p.state() == PState::Idle;
            if runs == 0 && p.batch.is_due(round.now) {
                p.batch.finish(section);
                self.woke_someone = true;
            }
            match p.m.get().filter(|m| m.state() == MState::Running) {
                Some(m) if runs > 0 && !runs_long(p) => {
                    any_moving = true;
                    if runs <= FEW_RUNS {
                        // The latest may be the start of a long one.
                        round.again_by(round.now + GRACE);
                    }
                    if round.now - p.now.get() > GRACE {
                        m.lease.request(Requests::CHORES);
                    }
                }
                Some(m) => {
                    self.look_at_stalled(p, m, round);
                    let longer = |(other, _): (Ref<P>, _)| self.seen[p.index].since < self.seen[other.index].since;
                    stalled_longest = if stalled_longest.is_none_or(longer) { Some((p, m)) } else { stalled_longest };
                }
                None => {
                    self.seen[p.index].since = round.now;
                    self.look_at_unattended(p, round);
                }
            }
        }
        round.well_searched = lively > 1 && any_lively_idle;
        self.poll_if_neglected(runtime, section, round);
        self.woke_someone &= runtime.priorities().any(|priority| runtime.global[priority].has_woken());
        let counts = runtime.searchers.counts();
        if let Some((p, m)) = stalled_longest
            && self.woke_someone
            && !any_moving
            && counts.idle() + counts.searching() == 0
        {
            self.relieve_the_woken(p, m, round);
        }
    }

    /// Whether the P has run one goroutine since an earlier round.
    pub(super) fn is_stalled(&self, p: Ref<P>, round: &Round) -> bool {
        self.seen[p.index].since < round.now
    }

    /// Says how often the P has switched since the last round. Sends a thief for work that waits on it too long.
    fn note_progress(&mut self, p: Ref<P>, round: &mut Round) -> u64 {
        let (seen, switches) = (&mut self.seen[p.index], p.switches.get());
        let runs = switches - seen.switches;
        if u128::from(runs) * LONG_RUN.as_nanos() < (round.now - seen.since).as_nanos() && needs_thief(p, round.now) {
            p.runtime.announce(Queued::Locally);
        }
        if runs > 0 {
            *seen = Seen { switches, since: round.now, ..Seen::default() };
            round.switched = true;
        }
        runs
    }

    /// Looks at a P that has run one goroutine since the last round.
    fn look_at_stalled(&mut self, p: Ref<P>, m: Ref<M>, round: &mut Round) {
        let runtime = p.runtime;
        let (stalled, slice) = (round.now - self.seen[p.index].since, runtime.time_slice);
        p.seen_stalled_at.set(round.now);
        self.fire_timers(p, round, Duration::ZERO);
        if stalled >= GRACE {
            m.set_computing(true);
        }
        let wanted = p.has_work() || runtime.has_global_work();
        if (wanted || stalled >= slice) && self.is_blocked(p, m, round.now) {
            round.acted |= runtime.seize(p, m, Requests::CHORES);
        } else if wanted && stalled >= slice + 3 * self.kernel_tick.max(super::LONGEST_PERIOD) {
            // It is somewhere that it cannot be stopped, such as a loop in libc.
            self.evict(p, m, round);
        } else if wanted && stalled >= slice {
            self.ask_to_yield(p, m);
        }
    }

    /// Looks after the timers of a P that is idle, retired or waiting for a thread.
    fn look_at_unattended(&mut self, p: Ref<P>, round: &mut Round) {
        match p.state() {
            PState::Running => {}
            PState::Retired | PState::Unstaffed => self.fire_timers(p, round, Duration::ZERO),
            // Most have an M asleep beside them, which is about to do this itself.
            PState::Idle if p.timers.next_due() <= round.now => self.fire_timers(p, round, GRACE),
            PState::Idle => {}
        }
    }

    fn fire_timers(&mut self, p: Ref<P>, round: &mut Round, grace: Duration) {
        if p.timers.next_due() + grace <= round.now {
            self.woke_someone |= 0 < p.timers.fire(round.now, |g| {
                g.set_state(GState::Runnable);
                p.runtime.inject(Runnable::Resume(g));
            });
        }
        round.again_by(p.timers.next_due() + grace);
    }

    fn poll_if_neglected(&mut self, runtime: &Runtime, section: &Section, round: &mut Round) {
        if !runtime.poller.wants_polling() || round.now - runtime.poller.last_poll.get() < 2 * GRACE {
            return;
        }
        // An idle P that finds no work will sleep in the poller.
        runtime.announce(Queued::Globally);
        self.woke_someone |= runtime.poller.poll(section, round.now);
    }

    /// Whether the M is asleep in the kernel, and not merely waiting for a CPU.
    fn is_blocked(&mut self, p: Ref<P>, m: Ref<M>, now: Time) -> bool {
        let cpu = m.tid().cpu_time();
        match self.seen[p.index].cpu.replace((cpu, now)) {
            None => m.tid().is_asleep() == Some(true),
            Some((earlier, then)) => 2 * cpu.saturating_sub(earlier) < now - then && m.tid().is_asleep() != Some(false),
        }
    }

    #[doc(alias = "preemptone")]
    fn ask_to_yield(&mut self, p: Ref<P>, m: Ref<M>) {
        let seen = &mut self.seen[p.index];
        m.yield_at.store(seen.switches, Relaxed);
        m.lease.request(Requests::YIELD);
        if p.runtime.time_slice < self.kernel_tick {
            m.signal_now();
        } else if !std::mem::replace(&mut seen.asked_to_yield, true) {
            m.signal_at_tick();
        }
    }

    /// Makes room for a goroutine that a timer or a socket has woken, when every P is stalled.
    fn relieve_the_woken(&mut self, p: Ref<P>, m: Ref<M>, round: &mut Round) {
        let runtime = p.runtime;
        let as_urgent = |priority: Priority| p.rank(priority) >= p.rank(p.running_at());
        if !runtime.priorities().any(|priority| as_urgent(priority) && runtime.global[priority].has_woken()) {
            return;
        }
        let patience_ends = self.seen[p.index].since + runtime.time_slice / HOLD_UPS_PER_SLICE;
        if patience_ends <= round.now || runs_long(p) { self.evict(p, m, round) } else { round.again_by(patience_ends) }
    }

    /// Gives the P to another M without waiting for the kernel's tick to bring the signal.
    pub(super) fn evict(&mut self, p: Ref<P>, m: Ref<M>, round: &mut Round) {
        let crowded = p.is_trespassed(round.now) && p.trespassers.load(Relaxed) >= MAX_TRESPASSERS;
        if !crowded && p.runtime.time_slice >= self.kernel_tick
            || round.now - self.seen[p.index].since > 3 * self.kernel_tick
        {
            p.trespass_ends.set(round.now + 2 * self.kernel_tick);
            if p.runtime.seize(p, m, Requests::YIELD) {
                return round.again_by(round.now + GRACE);
            }
        }
        self.ask_to_yield(p, m);
    }
}
