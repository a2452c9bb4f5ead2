//! An M going to sleep, and waking with a P. All of this runs on the scheduler's stack. Each function returns false
//! if the thread should exit instead.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::idle::{Calls, Idle, Spare};
use super::netpoll::Events;
use super::search::Lull;
use super::{M, MState, P, Section, Worker};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinGuard;
use crate::sys::thread;

/// How long a searcher that found only churn sleeps before it looks again.
const DOZE: Duration = Duration::from_micros(100);

/// How much longer a spare thread stays each time that it is found to have a child process.
const PARENTAL_LEAVE: Duration = Duration::from_secs(30);

impl Worker {
    /// Makes the P idle, and sleeps beside it.
    #[doc(alias = "stopm")]
    pub(super) fn sleep_with_p(self, section: &Section, lull: Lull) -> bool {
        let (Worker { m, p, .. }, runtime) = (self, self.runtime());
        let (now, was_searching) = (p.now.get(), m.state() == MState::Searching);
        let dozes = was_searching && lull != Lull::NoWork;
        let trespassed = p.is_trespassed(now);
        let deadline = (p.timers.next_due())
            .min(if dozes { Time::after(DOZE) } else { Time::NEVER })
            .min(if trespassed { p.trespass_ends.get() } else { Time::NEVER });
        if dozes {
            runtime.searchers.add_dozer();
        }
        let mut idle = runtime.idle.lock();
        if was_searching {
            runtime.searchers.remove_searcher();
        }
        // A thread made past the limit leaves as soon as it can, and with it go the new goroutines that it declined.
        let leaves = !m.may_start.load(Relaxed) && idle.threads > runtime.max_threads;
        let mut calls = Calls::default();
        if leaves {
            calls = idle.dismiss(m);
            drop(idle);
            self.hand_off();
        } else {
            let declined = !m.may_start.swap(true, Relaxed) && !runtime.is_stopping();
            m.unbind(p);
            if declined {
                idle.offer_to_search(m, p, &mut calls)
            } else {
                idle.put(p, Some(m))
            }
            m.relieve_or_poll(idle, &mut calls, !declined);
            runtime.last_look_for(!trespassed);
        }
        calls.make(runtime);
        m.sleep(section, deadline, dozes)
    }
}

impl Ref<M> {
    /// Sleeps on the spare list.
    pub(super) fn sleep_as_spare(self, section: &Section) -> bool {
        self.enlist_as_spare(Time::now());
        self.sleep(section, Time::NEVER, false)
    }

    fn enlist_as_spare(self, since: Time) {
        let (mut idle, mut calls) = (self.runtime.idle.lock(), Calls::default());
        if idle.closed || idle.threads > self.runtime.max_threads && !thread::has_children() {
            calls = idle.dismiss(self);
            drop(idle);
        } else {
            self.may_start.store(true, Relaxed);
            idle.spare.push(Spare { m: self, since });
            self.relieve_or_poll(idle, &mut calls, false);
        }
        calls.make(&self.runtime);
    }

    /// For an M that has just listed itself: has it take a P that waits for a thread, or else watch the sockets.
    fn relieve_or_poll(self, mut idle: SpinGuard<'_, Idle>, calls: &mut Calls, may_poll: bool) {
        let runtime = self.runtime;
        if self.offer.get().is_none()
            && !runtime.is_stopping()
            && let Some(p) = idle.take_unstaffed()
        {
            // The P that we leave may have timers, which now fall to the monitor.
            calls.wake_monitor();
            idle.staff(p, calls);
        } else if may_poll && idle.polling.is_none() && runtime.poller.attend() {
            idle.polling = Some(self);
        }
    }

    /// Sleeps until there is a P for this M. At `deadline` it takes back the one that it sleeps beside.
    pub(super) fn sleep(self, section: &Section, mut deadline: Time, mut dozes: bool) -> bool {
        let runtime = self.runtime;
        self.set_state(MState::Idle);
        self.set_computing(false);
        let mut events = Events::new();
        loop {
            self.update_signal_mask();
            if runtime.poller.is_attended() && runtime.idle.lock().polling == Some(self) {
                let deadline = if self.alarm.is_set() { Time::ZERO } else { deadline };
                runtime.poller.wait(deadline, &mut events);
            } else {
                self.wait_punctually(deadline);
            }
            let (p, dismissed) = self.settle(!events.is_empty());
            if std::mem::take(&mut dozes) {
                runtime.searchers.remove_dozer();
                // With a P it is a searcher, and will take the last look when it stops.
                if p.is_none() {
                    runtime.last_look();
                }
            }
            if let Some(p) = p {
                self.bind(p);
                p.now.set(Time::now());
                p.switches.add(1);
            }
            runtime.poller.dispatch(&mut events, section);
            if p.is_some() {
                return true;
            }
            if dismissed {
                // A child process may have asked for a signal at the death of the thread that made it.
                if runtime.idle.lock().closed || !thread::has_children() {
                    return false;
                }
                self.dismissed.store(false, Relaxed);
                runtime.idle.lock().threads += 1;
                self.enlist_as_spare(Time::after(PARENTAL_LEAVE));
            }
            deadline = Time::NEVER;
        }
    }

    /// The kernel is late by up to the timer slack, which a goroutine's children would inherit if we lowered it. So we
    /// ask for half of it less, and with our own overhead a sleep is still as punctual as a plain thread's.
    fn wait_punctually(self, deadline: Time) {
        let margin = if deadline == Time::NEVER { 0 } else { self.runtime.heritage.timer_slack.as_nanos() as u64 / 2 };
        if !self.alarm.wait(Time(deadline.0.saturating_sub(margin))) && !deadline.has_passed() {
            self.alarm.wait(deadline);
        }
    }

    /// Finds out why the M woke: the P that it now owns, if any, and whether it has been dismissed.
    fn settle(self, has_events: bool) -> (Option<Ref<P>>, bool) {
        let runtime = self.runtime;
        let (mut idle, mut calls) = (runtime.idle.lock(), Calls::default());
        self.alarm.reset();
        let was_polling = idle.polling.take_if(|m| *m == self).is_some();
        if was_polling {
            runtime.poller.leave();
        }
        let dismissed = self.dismissed.load(Relaxed);
        if self.offer.get().is_none() && !dismissed && !runtime.is_stopping() {
            let own = idle.procs.iter().rposition(|idle| idle.sleeper == Some(self));
            if let Some(index) = own.or_else(|| idle.best().filter(|_| has_events)) {
                let p = idle.take(index, &mut calls);
                let listed = idle.spare.iter().rposition(|spare| spare.m == self);
                listed.into_iter().for_each(|index| _ = idle.spare.remove(index));
                runtime.searchers.add_searcher();
                self.offer.set(Some(p));
            }
        }
        let p = self.offer.get();
        self.offer.set(None);
        if p.is_some() {
            self.set_state(MState::Searching);
        } else if was_polling && idle.monitor_rests_until.take().is_some() {
            // It rests in the belief that somebody watches the sockets.
            calls.wake_monitor();
        }
        drop(idle);
        calls.make(&runtime);
        (p, dismissed)
    }
}
