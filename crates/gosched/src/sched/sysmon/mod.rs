//! The monitor: one thread for each runtime, with no P, that does what the Ps cannot do for themselves.
//!
//! It looks round every 20 µs just after it has found a thread blocked, and backs off to a millisecond. While every P is
//! idle it rests, for up to a second at a time.

mod doorbell;
mod gauge;
mod housekeeping;
mod priorities;
mod threads;
mod tuning;
mod watch;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use doorbell::request_urgent_duty;
pub(crate) use housekeeping::add_patrol;
pub(super) use housekeeping::flush_idle_procs;

use self::doorbell::Doorbell;
use super::idle::Spare;
use super::protocol::claim::Latch;
use super::{PState, Runtime, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::signal::Mask;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{KernelSlice, Tid};
use crate::sys::{heap, thread};

const SHORTEST_PERIOD: Duration = Duration::from_micros(20);

/// While a goroutine that is kept waiting has somewhere else to go: an idle P, or a less urgent goroutine's.
const ATTENTIVE_PERIOD: Duration = Duration::from_micros(200);

/// The same, while a searcher is likely to find that goroutine first. Each round may take a CPU from real work.
const RELAXED_PERIOD: Duration = Duration::from_micros(600);

const LONGEST_PERIOD: Duration = Duration::from_millis(1);

/// How others reach the monitor.
pub(super) struct Monitor {
    doorbell: Doorbell,
    pub(super) thread: OnceLock<Tid>,
    errands: SpinLock<heap::Vec<fn()>>,
}

impl Monitor {
    pub(super) fn new() -> Monitor {
        Monitor { doorbell: Doorbell::new(), thread: OnceLock::new(), errands: SpinLock::new(heap::vec()) }
    }

    pub(super) fn wake(&self) {
        // SAFETY: the caller's reference keeps it alive.
        unsafe { Latch::set(&*self.doorbell) };
    }

    fn run_errands(&self) {
        while let Some(errand) = { self.errands.lock().pop() } {
            errand();
        }
    }
}

impl Worker {
    /// Has the monitor call `errand` at the end of its next round, which is soon, because our P is not idle.
    pub(crate) fn send_monitor_on(self, errand: fn()) {
        let mut errands = self.runtime().monitor.errands.lock();
        if !errands.contains(&errand) {
            errands.push(errand);
        }
    }
}

/// What one round has found out.
#[derive(Default)]
struct Round {
    now: Time,
    /// The latest time for the next round.
    next: Time,
    /// Whether it took a P from a blocked thread, so that more of the same is likely.
    acted: bool,
    /// Whether any P has switched since the last round.
    switched: bool,
    /// Whether the monitor has work in hand.
    busy: bool,
    /// Whether Ps keep waking and running out of work, and so look at each other's queues unasked.
    well_searched: bool,
}

impl Round {
    fn again_by(&mut self, time: Time) {
        self.next = self.next.min(time);
    }
}

/// Starts the monitor, and the first M so that a runtime never lacks one.
pub(super) fn start(runtime: &Arc<Runtime>) -> io::Result<()> {
    // A thread starts with its maker's mask, and these must take no signal before they have set their own.
    let mask = Mask::ALL.change(libc::SIG_BLOCK);
    let started = start_threads(runtime);
    mask.apply();
    started
}

fn start_threads(runtime: &Arc<Runtime>) -> io::Result<()> {
    let (first, own) = (runtime.idle.lock().conceive(runtime), runtime.clone());
    runtime.idle.lock().spare.push(Spare { m: first, since: Time::now() });
    first.launch(runtime.clone())?;
    let stack_bytes = super::m::STACK_BYTES + runtime.pool().thread_overhead();
    thread::spawn_detached(stack_bytes, move || run(&own)).inspect_err(|_| threads::close(runtime))
}

#[doc(alias = "sysmon")]
fn run(runtime: &Arc<Runtime>) {
    let section = Section::enter();
    runtime.monitor.thread.get_or_init(Tid::current);
    let _ = rustix::thread::set_name(c"gosched-monitor");
    thread::set_timer_slack(Duration::from_micros(1));
    Tid::current().set_kernel_slice(KernelSlice::Short);
    let (mut watch, mut threads) = (watch::Watch::new(), threads::Threads::default());
    let (mut priorities, mut housekeeping) = (priorities::Priorities::default(), housekeeping::Housekeeping::new());
    let mut gauge = gauge::Gauge::new();
    let (mut period, mut has_just_acted, mut rest_has_paid) = (ATTENTIVE_PERIOD, false, false);
    loop {
        runtime.monitor.doorbell.reset();
        doorbell::run_urgent_duty(&section);
        let control = runtime.control.lock();
        let mut round = Round { now: Time::now(), next: Time::NEVER, ..Round::default() };
        if !runtime.is_simulated() {
            gauge.tune(runtime, &mut round);
            watch.look(runtime, &section, &mut round);
            if runtime.ranking.is_in_use() {
                priorities.enforce(runtime, &mut watch, &mut round);
            }
        }
        threads.tend(runtime, &mut round);
        round.again_by(runtime.leave_family_if_empty(&section, round.now));
        let finished = housekeeping.tend(runtime, &mut round);
        drop(control);
        if finished {
            runtime.monitor.run_errands();
            runtime.unregister();
            return threads::close(runtime);
        }
        housekeeping.patrol(runtime, &section, &mut round);
        // Seeing that the next goroutine has blocked too takes two rounds.
        let is_alert = std::mem::replace(&mut has_just_acted, round.acted) || round.acted;
        period = if is_alert { SHORTEST_PERIOD } else { (2 * period).min(longest_period(runtime, &round)) };
        // Being woken costs more than a round, so after a rest that was cut short we wait for a whole round of quiet.
        let rests = !round.busy && (rest_has_paid || !round.switched) && rest(runtime, &mut round, period);
        if rests {
            runtime.update_signal_masks();
        } else {
            round.again_by(round.now + period);
        }
        // After the decision to rest, which no goroutine can then precede unseen.
        runtime.monitor.run_errands();
        let was_rung = runtime.monitor.doorbell.wait(round.next);
        if rests {
            rest_has_paid = !was_rung || Time::now() - round.now >= 4 * period;
        }
    }
}

fn longest_period(runtime: &Runtime, round: &Round) -> Duration {
    let has_spare_p = runtime.procs() > 1 && runtime.searchers.counts().idle() > 0;
    let period = match has_spare_p {
        _ if runtime.ranking.is_in_use() => ATTENTIVE_PERIOD,
        true if round.well_searched => RELAXED_PERIOD,
        true => ATTENTIVE_PERIOD,
        false => LONGEST_PERIOD,
    };
    period.min(runtime.time_slice / 2).max(SHORTEST_PERIOD)
}

/// If every P is idle, arranges to look round within `period` of when one no longer is, and says so.
fn rest(runtime: &Runtime, round: &mut Round, period: Duration) -> bool {
    let mut idle = runtime.idle.lock();
    idle.monitor_rests_until = None;
    if idle.procs.len() != runtime.procs() || runtime.poller.wants_polling() {
        return false;
    }
    let unwatched = idle.procs.iter().filter(|idle| idle.sleeper.is_none()).map(|idle| idle.p);
    let retired = runtime.all_procs().filter(|p| p.state() == PState::Retired);
    unwatched.chain(retired).for_each(|p| round.again_by(p.timers.next_due()));
    // An M that its own timer wakes then need not wake us, and most often sleeps again before we look.
    let first_timer = idle.procs.iter().map(|idle| idle.p.timers.next_due()).fold(Time::NEVER, Time::min);
    round.again_by(first_timer.max(round.now) + period);
    idle.monitor_rests_until = Some(first_timer);
    housekeeping::flush_idle_procs(runtime, &idle, round.now);
    true
}
