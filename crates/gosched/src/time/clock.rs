//! The goroutine that waits for the earliest of many alarms, and calls their wakers.
//!
//! A waker is users' code, which the scheduler's own timers may not run. And since this is an ordinary goroutine in an
//! ordinary timed wait, simulations, the thread back end and the search for deadlocks need to know nothing of it.
//! It lives only while it has an alarm.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::chan::{self, Receiver, Sender};
use crate::contain::TaskWaker;
use crate::goroutine::{Builder, expect_spawned};
use crate::sched::{self, G, Lock, Priority, Section, sim};
use crate::sys::clock::Time;
use crate::sys::heap;

/// The most wakers that are taken out under one hold of the lock.
const BATCH: usize = 64;

/// The clocks that are running.
static CLOCKS: Lock<heap::Vec<Arc<Clock>>> = Lock::new(heap::vec());

/// Callers share a clock if they agree in all of this.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Audience {
    /// The number of their scheduler, or else of their runtime. Zero for plain threads.
    number: u32,
    priority: Priority,
    /// A fork or a failed simulation leaves clocks behind that no longer run.
    process_and_run: (u32, u64),
}

impl Audience {
    fn of_caller() -> Audience {
        let g = G::current();
        let number = g.scheduler().map(|scheduler| scheduler.number()).or(g.runtime().map(|runtime| runtime.id()));
        let priority = G::with_own_task(|task| task.priority.own()).unwrap_or(Priority::Normal);
        Audience { number: number.unwrap_or(0), priority, process_and_run: (sched::process_id(), sim::run_number()) }
    }
}

struct Clock {
    audience: Audience,
    state: Mutex<State>,
    /// Has the goroutine look at the alarms again.
    nudge: Sender<()>,
}

/// When an alarm is due, and how many were set before it.
type Key = (Time, u64);

#[derive(Default)]
struct State {
    alarms: BTreeMap<Key, TaskWaker>,
    set_so_far: u64,
    /// The goroutine looks again by this time.
    looks_at: Time,
    has_stopped: bool,
}

/// A waker that is to be called at some time. Dropping this calls it off.
pub(super) struct Alarm {
    clock: Arc<Clock>,
    key: Key,
}

impl Alarm {
    /// # Panics
    /// If a goroutine is needed and cannot start.
    pub(super) fn set(due: Time, waker: TaskWaker) -> Alarm {
        let audience = Audience::of_caller();
        loop {
            let running = CLOCKS.lock(&Section::enter()).iter().find(|clock| clock.audience == audience).cloned();
            let Some(clock) = running else { return Clock::start(audience, due, waker) };
            let mut state = clock.lock();
            if state.has_stopped {
                continue;
            }
            let key = state.insert(due, waker);
            let is_earliest = due < state.looks_at;
            state.looks_at = state.looks_at.min(due);
            drop(state);
            if is_earliest {
                clock.nudge();
            }
            return Alarm { clock, key };
        }
    }

    /// Calls the waker now, unless it has been called already.
    pub(super) fn ring(self) {
        if let Some(waker) = self.take_waker() {
            waker.wake();
        }
    }

    fn take_waker(&self) -> Option<TaskWaker> {
        let mut state = self.clock.lock();
        let waker = state.alarms.remove(&self.key);
        let was_last = waker.is_some() && state.alarms.is_empty();
        drop(state);
        if was_last {
            self.clock.nudge();
        }
        waker
    }

    pub(super) fn due(&self) -> Time {
        self.key.0
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.take_waker();
    }
}

impl State {
    fn insert(&mut self, due: Time, waker: TaskWaker) -> Key {
        self.set_so_far += 1;
        self.alarms.insert((due, self.set_so_far), waker);
        (due, self.set_so_far)
    }
}

impl Clock {
    /// Starts a clock with its first alarm.
    fn start(audience: Audience, due: Time, waker: TaskWaker) -> Alarm {
        let (nudge, nudged) = chan::bounded(1);
        let mut state = State::default();
        let key = state.insert(due, waker);
        let clock = Arc::new(Clock { audience, state: Mutex::new(state), nudge });
        let own = clock.clone();
        expect_spawned(Builder::new().name("timers").priority(audience.priority).go(move || own.run(&nudged)));
        let state = clock.lock();
        if !state.has_stopped {
            CLOCKS.lock(&Section::enter()).push(clock.clone());
        }
        drop(state);
        Alarm { clock, key }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn nudge(&self) {
        // If the channel is full, a look is on its way.
        let _ = self.nudge.try_send(());
    }

    fn run(self: &Arc<Clock>, nudged: &Receiver<()>) {
        let mut due = Vec::new();
        loop {
            let now = Time::now();
            let mut state = self.lock();
            while due.len() < BATCH
                && let Some(first) = state.alarms.first_entry().filter(|first| first.key().0 <= now)
            {
                due.push(first.remove());
            }
            let next = state.alarms.first_key_value().map(|(key, _)| key.0);
            match next {
                Some(next) => state.looks_at = next,
                // Those that are about to be woken may well set another alarm.
                None if !due.is_empty() => state.looks_at = Time::ZERO,
                None => {
                    state.has_stopped = true;
                    return CLOCKS.lock(&Section::enter()).retain(|clock| !Arc::ptr_eq(clock, self));
                }
            }
            drop(state);
            for waker in due.drain(..) {
                waker.wake();
            }
            match next {
                Some(next) if next > now => drop(nudged.recv_deadline(next.to_instant())),
                _ => crate::yield_now(),
            }
        }
    }
}
