//! An M going to sleep, and waking with a P. All of this runs on the M's own stack.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::lists::{Locked, Spare, lock};
use super::{SearchResult, Wanted, give_up_p, last_look, last_look_for, rest};
use crate::sched::netpoll::Events;
use crate::sched::observe::gauges::MState;
use crate::sched::os_thread::signal_masks;
use crate::sched::policy::{early_wake, search};
use crate::sched::protocol::claim::Latch;
use crate::sched::{M, P, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::futex;
use crate::sys::pointer::{AtomicStable, Stable};
use crate::sys::thread;

/// How much longer a spare thread stays each time that it is found to have a child process.
const KEEP_WHILE_CHILDREN_LIVE: Duration = Duration::from_secs(30);

/// How a sleeping M is woken, and told why.
pub(crate) struct Sleeper {
    /// The P that it is being woken to take. This and `is_dismissed` are written under the idle lock.
    pub(super) offer: AtomicStable<P>,
    is_dismissed: AtomicBool,
    pub(super) alarm: Latch,
}

impl Sleeper {
    pub(crate) fn new() -> Sleeper {
        Sleeper { offer: AtomicStable::none(), is_dismissed: AtomicBool::new(false), alarm: Latch::new() }
    }

    pub(super) fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }

    pub(super) fn set_dismissed(&self, is_dismissed: bool) {
        self.is_dismissed.store(is_dismissed, Relaxed);
    }
}

/// How an M's sleep ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Woken {
    WithP,
    ToExit,
}

/// Whether a sleeping M stands in for a searcher, because it will soon look for work again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleep {
    Deep,
    Nap,
}

/// Makes the P idle, and sleeps beside it.
#[doc(alias = "stopm")]
pub(crate) fn park_with_p(worker: Worker, section: &Section, result: SearchResult) -> Woken {
    let m = worker.m();
    let p = worker.p_pointer();
    let scheduler = m.scheduler;
    let was_searching = m.state() == MState::Searching;
    let mut deadline = p.timers.next_due();
    let mut kind = Sleep::Deep;
    let mut wanted = Wanted::All;
    if was_searching
        && result == SearchResult::OwnersKeepUp
        && let Some(nap) = search::nap()
    {
        kind = Sleep::Nap;
        deadline = deadline.min(Time::after(nap));
        scheduler.idle.searchers.add_napper();
    }
    if let Some(overrun_ends) = p.stall.overrun_ends(p.now.get()) {
        wanted = Wanted::Prompt;
        deadline = deadline.min(overrun_ends);
    }

    let mut lists = lock(&scheduler);
    if was_searching {
        scheduler.idle.searchers.remove_searcher();
    }
    if !m.start_permit.is_granted() && lists.is_past_thread_limit() {
        // A thread that was made past the limit leaves as soon as it can. Another gets the new goroutines that it declined.
        lists.dismiss(m);
        drop(lists);
        give_up_p(worker);
        return sleep(m, section, deadline, kind);
    }
    let has_declined_work = !m.start_permit.is_granted() && !scheduler.idle.is_stopping();
    m.start_permit.set(true);
    m.unbind(p);
    if has_declined_work {
        lists.offer_to_search(m, p);
    } else {
        lists.put_idle_p(p, Some(m));
        // Unless a P has been waiting for a thread, this M may be the one to watch the sockets.
        if !serve_p_needing_thread(m, &mut lists) && lists.polling.is_none() && scheduler.poller.attend() {
            lists.polling = Some(m);
        }
    }
    let stands_in_for_monitor = rest::resume(&scheduler, &mut lists);
    drop(lists);
    if stands_in_for_monitor {
        signal_masks::update_sleepers(&scheduler);
    }
    last_look_for(&scheduler, wanted);
    sleep(m, section, deadline, kind)
}

/// Sleeps on the spare list.
pub(crate) fn park_spare(m: Stable<M>, section: &Section) -> Woken {
    list_as_spare(m, Time::now());
    sleep(m, section, Time::NEVER, Sleep::Deep)
}

/// The first sleep of an M whose maker has offered it a P, or listed it as spare.
pub(crate) fn park_new(m: Stable<M>, section: &Section) -> Woken {
    sleep(m, section, Time::NEVER, Sleep::Deep)
}

/// Gives away the M's P, and sleeps until somebody passes it one on which to run its pinned goroutine.
#[doc(alias = "stoplockedm")]
pub(crate) fn park_pinned(m: Stable<M>, section: &Section) -> Worker<'_> {
    if let Some(worker) = section.worker() {
        give_up_p(worker);
    }
    m.set_state(MState::Pinned);
    loop {
        m.sleeper.alarm.reset();
        if let Some(p) = m.sleeper.offer.get() {
            m.sleeper.offer.set(None);
            m.bind(p);
            m.set_state(MState::Running);
        }
        if let Some(worker) = section.worker() {
            return worker;
        }
        m.sleeper.alarm.wait(Time::NEVER);
    }
}

fn list_as_spare(m: Stable<M>, since: Time) {
    let mut lists = lock(&m.scheduler);
    if lists.is_closed || lists.is_past_thread_limit() && !thread::has_children() {
        return lists.dismiss(m);
    }
    m.start_permit.set(true);
    lists.spare.push(Spare { m, since });
    serve_p_needing_thread(m, &mut lists);
}

/// For an M that has just listed itself: offers a sleeping M to a P that has been waiting for one. False if none has.
fn serve_p_needing_thread(m: Stable<M>, lists: &mut Locked<'_>) -> bool {
    if m.sleeper.offer.get().is_some() || m.scheduler.idle.is_stopping() {
        return false;
    }
    let Some(p) = lists.take_p_needing_thread() else { return false };
    // The P that we leave may have timers, which now fall to the monitor.
    lists.wake_monitor();
    lists.assign_thread(p);
    true
}

/// Sleeps until there is a P for this M. At `deadline` it takes back the one that it sleeps beside.
fn sleep(m: Stable<M>, section: &Section, mut deadline: Time, mut kind: Sleep) -> Woken {
    let scheduler = m.scheduler;
    m.set_state(MState::Idle);
    m.slice_hint.set_computing(m.tid(), false);
    let mut events = Events::new();
    loop {
        signal_masks::update_before_sleeping(&m);
        if scheduler.poller.is_attended() && lock(&scheduler).polling == Some(m) {
            scheduler.poller.wait(if m.sleeper.alarm.is_set() { Time::ZERO } else { deadline }, &mut events);
        } else {
            wait_for_alarm(&m, deadline);
        }
        let woken = find_out_why(m, !events.is_empty());
        if std::mem::replace(&mut kind, Sleep::Deep) == Sleep::Nap {
            scheduler.idle.searchers.remove_napper();
            // With a P it is a searcher, and will take the last look when it stops.
            if woken != Some(Woken::WithP) {
                last_look(&scheduler);
            }
        }
        scheduler.poller.dispatch(&mut events, section);
        match woken {
            Some(Woken::ToExit) if is_needed_as_parent(m) => {
                list_as_spare(m, Time::after(KEEP_WHILE_CHILDREN_LIVE));
                scheduler.steward.wake();
            }
            Some(woken) => return woken,
            None => {}
        }
        deadline = Time::NEVER;
    }
}

fn wait_for_alarm(m: &M, deadline: Time) {
    let early = early_wake::deadline(deadline, m.scheduler.inherited.timer_slack);
    if !m.sleeper.alarm.wait(early) && !deadline.has_passed() {
        m.sleeper.alarm.wait(deadline);
    }
}

/// Finds out why the M woke, and binds it to the P that it now has, if any. None if it should sleep on.
fn find_out_why(m: Stable<M>, has_events: bool) -> Option<Woken> {
    let scheduler = m.scheduler;
    let mut lists = lock(&scheduler);
    m.sleeper.alarm.reset();
    let was_polling = lists.polling == Some(m);
    if was_polling {
        lists.polling = None;
        scheduler.poller.leave();
    }
    let is_dismissed = m.sleeper.is_dismissed();
    let mut p = m.sleeper.offer.get();
    m.sleeper.offer.set(None);
    if p.is_none() && !is_dismissed && !scheduler.idle.is_stopping() {
        p = take_idle_p(m, &mut lists, has_events);
    }
    let Some(p) = p else {
        // The monitor may be resting in the belief that somebody watches the sockets.
        if was_polling {
            rest::cut_short(&mut lists);
        }
        return is_dismissed.then_some(Woken::ToExit);
    };
    m.set_state(MState::Searching);
    drop(lists);
    m.bind(p);
    p.now.set(Time::now());
    // This shows the monitor that the P is not stalled.
    p.progress.switches.add(1);
    Some(Woken::WithP)
}

/// Takes the P that the M slept beside, or any idle one if sockets have brought work.
fn take_idle_p(m: Stable<M>, lists: &mut Locked<'_>, has_events: bool) -> Option<Stable<P>> {
    let index = match lists.procs.iter().rposition(|idle| idle.sleeper == Some(m)) {
        Some(own) => own,
        None if has_events => lists.best_idle_p()?,
        None => return None,
    };
    let p = lists.take_idle_p(index);
    if let Some(index) = lists.spare.iter().rposition(|spare| spare.m == m) {
        lists.spare.remove(index);
    }
    m.scheduler.idle.searchers.add_searcher();
    Some(p)
}

/// Takes back the dismissal of an M that has child processes, since one of those may have asked for a signal at the
/// death of the thread that made it.
fn is_needed_as_parent(m: Stable<M>) -> bool {
    let is_closed = lock(&m.scheduler).is_closed;
    if is_closed || !thread::has_children() {
        return false;
    }
    let mut lists = lock(&m.scheduler);
    m.sleeper.set_dismissed(false);
    lists.threads += 1;
    true
}

/// Keeps an M that may run nothing more, for the sake of child processes that other goroutines have started on it.
pub(crate) fn outlive_children(m: Stable<M>) {
    const LOOK_INTERVAL: Duration = Duration::from_millis(250);
    signal_masks::give_up_signals(&m);
    m.set_state(MState::Idle);
    loop {
        let is_closed = lock(&m.scheduler).is_closed;
        if is_closed || !thread::has_children() {
            return;
        }
        futex::sleep_until(Time::real() + LOOK_INTERVAL);
    }
}
