//! The monitor's rest, which lasts for as long as the Ps are idle or work only in short bursts.
//!
//! A lightly loaded server wakes an M for each request. Waking the monitor too would more than double the cost, only for
//! it to find the work done. So whoever ends the idleness sets the monitor's *watchdog*, a timer in the kernel. The last
//! M to go idle again cancels that, unless it leaves something for the monitor to do.

#![forbid(unsafe_code)]

use super::lists::{Lists, Locked, lock};
use crate::sched::observe::gauges::PState;
use crate::sched::policy::monitor_pace::Bursts;
use crate::sched::runtime::lifetime;
use crate::sched::{Scheduler, preempt};
use crate::sys::clock::Time;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Awake,
    /// Every P is idle.
    Resting,
    WatchdogSet,
}

/// It is kept under the idle lock.
#[derive(Default)]
pub(super) struct Rest {
    state: State,
    /// The monitor wakes by this time unasked.
    ends_by: Time,
    /// None if the watchdog would not be heard.
    bursts: Option<Bursts>,
}

/// If every P is idle, has the monitor woken soon after one no longer is. Returns the time by which it must wake by
/// itself, or None if it may not rest.
pub(crate) fn begin(scheduler: &Scheduler) -> Option<Time> {
    let bursts = preempt::signal::is_handler_in_place().then(Bursts::default);
    let mut lists = lock(scheduler);
    let ends_by = needed_at(scheduler, &lists)?;
    lists.rest = Rest { state: State::Resting, ends_by, bursts };
    Some(ends_by)
}

/// For the monitor, once it has woken.
pub(crate) fn end(scheduler: &Scheduler) {
    lock(scheduler).rest.state = State::Awake;
}

/// The first timer that no M sleeps until. None if a P is in use, or nobody watches the sockets.
fn needed_at(scheduler: &Scheduler, lists: &Lists) -> Option<Time> {
    if lists.procs.len() != scheduler.procs.count() || scheduler.poller.wants_polling() {
        return None;
    }
    let unwatched = lists.procs.iter().filter(|idle| idle.sleeper.is_none()).map(|idle| idle.p);
    let retired = scheduler.procs.all().filter(|p| p.state() == PState::Retired);
    Some(unwatched.chain(retired).map(|p| p.timers.next_due()).fold(Time::NEVER, Time::min))
}

/// For whoever takes a P off the idle list.
pub(super) fn interrupt(lists: &mut Locked<'_>) {
    if lists.rest.state != State::Resting {
        return;
    }
    if lists.rest.bursts.as_mut().is_some_and(|bursts| bursts.suit_watchdog(Time::real())) {
        lists.rest.state = State::WatchdogSet;
        lists.set_watchdog();
    } else {
        cut_short(lists);
    }
}

/// Wakes the monitor if it rests.
pub(super) fn cut_short(lists: &mut Locked<'_>) {
    if std::mem::replace(&mut lists.rest.state, State::Awake) != State::Awake {
        lists.wake_monitor();
    }
}

/// For an M that has made its P idle. True if the monitor sleeps on, without having seen the burst that this ends.
pub(super) fn resume(scheduler: &Scheduler, lists: &mut Lists) -> bool {
    let may_sleep_on = lists.rest.state == State::WatchdogSet
        && needed_at(scheduler, lists).is_some_and(|time| lists.rest.ends_by <= time)
        && !scheduler.stacks.needs_tending()
        // It is the monitor that notices the end of the last goroutine.
        && lifetime::goroutines(scheduler) > 0;
    if may_sleep_on {
        // Under the lock, or this could undo the setting for the next burst.
        scheduler.monitor.cancel_watchdog();
        lists.rest.state = State::Resting;
    }
    may_sleep_on
}
