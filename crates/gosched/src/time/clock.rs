//! The goroutine that waits for the earliest of many alarms, and calls their wakers.
//!
//! A waker is users' code, which the scheduler's own timers may not run. And since this is an ordinary goroutine in an
//! ordinary timed wait, simulations, the thread back end and the search for deadlocks need to know nothing of it.
//! It lives only while it has an alarm.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::chan::{self, Receiver, Sender};
use crate::goroutine::{Builder, expect_spawned};
use crate::sched::stackless::AlarmWaker;
use crate::sched::{self, G, Lock, Priority, Section, as_thread, sim};
use crate::sys::clock::Time;
use crate::sys::heap;

/// The most wakers that are taken out under one hold of the lock.
const BATCH: usize = 64;

/// The clocks that are running. A forked child has a list of its own, since its parent's may be locked for ever.
fn clocks() -> &'static Lock<heap::Vec<Arc<Clock>>> {
    static ORIGINAL: Lock<heap::Vec<Arc<Clock>>> = Lock::new(heap::vec());
    static FORKED: Lock<heap::Vec<Arc<Clock>>> = Lock::new(heap::vec());
    if sched::is_forked() { &FORKED } else { &ORIGINAL }
}

/// Callers share a clock if they agree in all of this.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Audience {
    /// The number of their scheduler, or else of their runtime. Zero for plain threads.
    number: u32,
    priority: Priority,
    /// A fork leaves clocks behind that no longer run.
    process: u32,
    /// So does a simulation that fails, or in which a host crashes.
    run_and_place: (u64, u32),
}

impl Audience {
    fn of_caller() -> Audience {
        let g = G::current();
        let number = g.scheduler().map(|scheduler| scheduler.number()).or(g.runtime().map(|runtime| runtime.id()));
        let priority = G::with_own_task(|task| task.priority.own()).unwrap_or(Priority::Normal);
        Audience {
            number: number.unwrap_or(0),
            priority,
            process: sched::process_id(),
            run_and_place: sim::run_and_place(),
        }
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
    alarms: BTreeMap<Key, AlarmWaker>,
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
    pub(super) fn set(due: Time, mut waker: AlarmWaker) -> Alarm {
        let audience = Audience::of_caller();
        loop {
            let running = clocks().lock(&Section::enter()).iter().find(|clock| clock.audience == audience).cloned();
            let Some(clock) = running else { return Clock::start(audience, due, waker) };
            let inserted = clock.with_state(|state| {
                if state.has_stopped {
                    return Err(waker);
                }
                let is_earliest = due < state.looks_at;
                state.looks_at = state.looks_at.min(due);
                Ok((state.insert(due, waker), is_earliest))
            });
            match inserted {
                Err(refused) => waker = refused,
                Ok((key, is_earliest)) => {
                    if is_earliest {
                        clock.nudge();
                    }
                    return Alarm { clock, key };
                }
            }
        }
    }

    /// Calls the waker now, unless it has been called already.
    pub(super) fn ring(self) {
        if let Some(waker) = self.take_waker() {
            waker.wake();
        }
    }

    fn take_waker(&self) -> Option<AlarmWaker> {
        // A clock that a fork has left behind may be locked, or be waiting on a stack that another thread now has.
        if self.clock.audience.process != sched::process_id() {
            return None;
        }
        let (waker, is_empty) =
            self.clock.with_state(|state| (state.alarms.remove(&self.key), state.alarms.is_empty()));
        if waker.is_some() && is_empty {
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
    fn insert(&mut self, due: Time, waker: AlarmWaker) -> Key {
        self.set_so_far += 1;
        self.alarms.insert((due, self.set_so_far), waker);
        (due, self.set_so_far)
    }
}

impl Clock {
    /// Starts a clock with its first alarm.
    fn start(audience: Audience, due: Time, waker: AlarmWaker) -> Alarm {
        let (nudge, nudged) = chan::bounded(1);
        let mut state = State::default();
        let key = state.insert(due, waker);
        let clock = Arc::new(Clock { audience, state: Mutex::new(state), nudge });
        let own = clock.clone();
        expect_spawned(Builder::new().name("timers").priority(audience.priority).go(move || own.run(&nudged)));
        clock.with_state(|state| {
            if !state.has_stopped {
                clocks().lock(&Section::enter()).push(clock.clone());
            }
        });
        Alarm { clock, key }
    }

    /// If the holder of the lock were preempted, every future that came for it meanwhile would park with a stack.
    fn with_state<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        as_thread(|| f(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn nudge(&self) {
        // If the channel is full, a look is on its way.
        let _ = self.nudge.try_send(());
    }

    fn run(self: &Arc<Clock>, nudged: &Receiver<()>) {
        let mut due = Vec::new();
        loop {
            let now = Time::now();
            let next = self.with_state(|state| {
                while due.len() < BATCH
                    && let Some(first) = state.alarms.first_entry().filter(|first| first.key().0 <= now)
                {
                    due.push(first.remove());
                }
                let next = state.alarms.first_key_value().map(|(key, _)| key.0);
                // Those that are about to be woken may well set another alarm, so after them it looks again at once.
                state.looks_at = next.unwrap_or(Time::ZERO);
                if next.is_none() && due.is_empty() {
                    state.has_stopped = true;
                    clocks().lock(&Section::enter()).retain(|clock| !Arc::ptr_eq(clock, self));
                }
                next
            });
            if next.is_none() && due.is_empty() {
                return;
            }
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
