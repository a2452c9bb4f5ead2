//! The monitor: one thread for each scheduler, with no P, that sees when a P must be taken or its goroutine stopped.
//!
//! It works in *rounds*, at most a millisecond apart outside simulations. While every P is idle it *rests*, as
//! `idle::rest` explains. It only watches and decides, and leaves whatever may take long to the steward.
//!
//! | File | Job |
//! |---|---|
//! | `stalls` | Finding a goroutine that computes too long or blocks its thread, and what is stuck behind it |
//! | `progress` | Measuring the Ps' progress, for `policy::proc_limit` |
//! | `alarm` | Waking it, even from a signal handler or by a timer in the kernel |

mod alarm;
mod progress;
pub(super) mod stalls;

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::alarm::Alarm;
pub(super) use self::alarm::answer_watchdog;
pub(crate) use self::alarm::request_urgent_duty;
use self::progress::ProgressMeter;
use self::stalls::Stalls;
use super::idle::rest;
use super::observe::counters::{self, Timed};
use super::os_thread::signal_masks;
use super::policy::kernel_slice;
use super::policy::monitor_pace::{Findings, Pace, WATCHDOG_DELAY};
use super::preempt::slice::Interrupted;
use super::priority::ageing::Ageing;
use super::runtime::drain::{self, Occupancy};
use super::runtime::lifetime;
use super::{G, Scheduler, SchedulerRef, Section, m, sim};
use crate::sys::clock::Time;
use crate::sys::thread::{self, ThreadTimer, Tid};

/// How others reach the monitor.
pub(super) struct Monitor {
    alarm: Alarm,
    thread: OnceLock<Tid>,
    /// It is made before the first rest, if the kernel will give one.
    watchdog: OnceLock<Option<ThreadTimer>>,
    /// The alarm publishes it.
    is_dismissed: AtomicBool,
    /// Only a hint. The monitor writes it.
    is_resting: AtomicBool,
    pub(super) interrupted: Interrupted,
}

impl Monitor {
    pub(super) fn new() -> Monitor {
        Monitor {
            alarm: Alarm::new(),
            thread: OnceLock::new(),
            watchdog: OnceLock::new(),
            is_dismissed: AtomicBool::new(false),
            is_resting: AtomicBool::new(false),
            interrupted: Interrupted::default(),
        }
    }

    pub(super) fn wake(&self) {
        self.alarm.wake();
    }

    fn watchdog(&self) -> Option<ThreadTimer> {
        *self.watchdog.get()?
    }

    /// Ends its rest shortly, unless that is cancelled.
    pub(super) fn set_watchdog(&self) {
        match self.watchdog() {
            Some(watchdog) => watchdog.arm_after(WATCHDOG_DELAY),
            None => self.wake(),
        }
    }

    pub(super) fn cancel_watchdog(&self) {
        if let Some(watchdog) = self.watchdog() {
            watchdog.disarm();
        }
    }

    /// Has its thread exit.
    pub(super) fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
        self.wake();
    }

    /// None until it has started.
    pub(super) fn thread(&self) -> Option<Tid> {
        self.thread.get().copied()
    }
}

/// Whether the caller's scheduler is idle but for short bursts of work, such as the one that the caller is in.
#[inline]
pub(crate) fn is_load_light() -> bool {
    G::current().scheduler().is_some_and(|scheduler| scheduler.monitor.is_resting.load(Relaxed))
}

/// One look round, and what it has found out.
pub(super) struct Round {
    now: Time,
    /// The latest time for the next round.
    next: Time,
    may_rest: bool,
    findings: Findings,
}

impl Round {
    pub(super) fn now(&self) -> Time {
        self.now
    }

    fn again_by(&mut self, time: Time) {
        self.next = self.next.min(time);
    }

    /// Notes that the monitor has work in hand, even if every P is idle.
    pub(super) fn forbid_rest(&mut self) {
        self.may_rest = false;
    }
}

/// The caller must block every signal.
pub(super) fn start(scheduler: &SchedulerRef) -> io::Result<()> {
    let own = scheduler.clone();
    thread::spawn_detached(m::STACK_BYTES + scheduler.stacks.thread_overhead(), move || run(&own))
}

/// What the monitor remembers from one round to the next.
struct Duties {
    progress: ProgressMeter,
    stalls: Stalls,
    ageing: Ageing,
}

#[doc(alias = "sysmon")]
fn run(scheduler: &SchedulerRef) {
    let section = Section::enter();
    let monitor = &scheduler.monitor;
    monitor.thread.get_or_init(Tid::current);
    let _ = rustix::thread::set_name(c"gosched-monitor");
    thread::set_timer_slack(Duration::from_micros(1));
    kernel_slice::shorten_own();
    monitor.watchdog.get_or_init(|| monitor.alarm.make_watchdog());
    let mut pace = Pace::new();
    let mut duties = Duties { progress: ProgressMeter::new(), stalls: Stalls::new(), ageing: Ageing::default() };
    loop {
        monitor.alarm.reset();
        alarm::run_urgent_duty(&section);
        if monitor.is_dismissed.load(Relaxed) {
            break;
        }
        let round = duties.look_round(scheduler, &section);
        counters::count_time(Timed::MonitorRound, (Time::now() - round.now).as_micros() as u64, 1);
        sleep_after(round, scheduler, &section, &mut pace);
    }
    if let Some(watchdog) = monitor.watchdog() {
        watchdog.delete();
    }
}

impl Duties {
    fn look_round(&mut self, scheduler: &Scheduler, section: &Section) -> Round {
        let _control = scheduler.control.lock();
        let mut round = Round { now: Time::now(), next: Time::NEVER, may_rest: true, findings: Findings::default() };
        if !sim::is_simulated(scheduler) {
            self.progress.tune(scheduler, &mut round);
            self.stalls.look(scheduler, section, &mut round);
            if scheduler.priorities.are_in_use() {
                self.ageing.enforce(scheduler, &mut self.stalls, &mut round);
            }
            self.stalls.take_procs(&mut round);
        }
        round
    }
}

/// In a simulation a round only looks for the chance to rest.
const PERIOD_IN_SIMULATION: Duration = Duration::from_millis(50);

/// Sleeps until the next round.
fn sleep_after(mut round: Round, scheduler: &Scheduler, section: &Section, pace: &mut Pace) {
    round.findings.has_idle_p = scheduler.procs.count() > 1 && scheduler.idle.counts().idle() > 0;
    round.findings.has_priorities = scheduler.priorities.may_outrank_any(scheduler.procs.active());
    let period = pace.next_period(&round.findings, scheduler.time_slice);
    let period = if sim::is_simulated(scheduler) { PERIOD_IN_SIMULATION } else { period };
    let is_all_idle = scheduler.idle.counts().idle() == scheduler.procs.count();
    let wants_rest = is_all_idle && round.may_rest && pace.is_rest_worthwhile(&round.findings);
    let rests_until = if wants_rest { rest::begin(scheduler) } else { None };
    round.again_by(rests_until.unwrap_or(round.now + period));
    if rests_until.is_some() {
        signal_masks::update_sleepers(scheduler);
    }
    // These come after the rest has begun, so that they see all that the Ps did until then.
    round.again_by(lifetime::close_if_unused(scheduler, section, round.now));
    if scheduler.stacks.needs_tending() || lifetime::is_abandoned(scheduler) {
        scheduler.steward.wake();
    }
    if drain::wake_if_empty(scheduler.runtime(), section) == Some(Occupancy::Finishing) {
        round.again_by(round.now + period);
    }
    if rests_until.is_none() {
        scheduler.monitor.alarm.wait(round.next);
        return;
    }
    scheduler.monitor.is_resting.store(true, Relaxed);
    scheduler.monitor.alarm.wait_with_watchdog(round.next);
    scheduler.monitor.is_resting.store(false, Relaxed);
    rest::end(scheduler);
    pace.note_rest(Time::now() - round.now);
}
