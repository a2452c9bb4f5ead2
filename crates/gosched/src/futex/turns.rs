//! Handing the P to a waiter that keeps losing.
//!
//! A futex lock is released before its waiter is woken, and goes to whoever asks first. A woken thread asks within
//! microseconds, on another CPU. A woken goroutine runs only once its waker parks, and a waker that parks only while it
//! holds the lock would keep it for ever.
//!
//! We cannot see locks, but we can see a goroutine wait again as soon as it is woken. Once that has gone on for
//! [`PATIENCE`], it is *owed* a turn: its next waker parks, it runs at once, and it wakes the waker to run after it.
//! That serves any lock, condition variable or pool that is built on futexes. To the waker it is only a preemption.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

use super::std_hints;
use crate::sched::priority::inherit::callers_priority;
use crate::sched::{G, Priority, Section, Waiter, Wakeup};
use crate::sys::clock::Time;

/// How long a waiter may be overtaken. It is also the least time between two turns on one word, so that a crowd, in
/// which all wait long, still lets the goroutine that is running keep the lock busy.
pub(super) const PATIENCE: Duration = Duration::from_micros(250);

/// A wait that begins this soon after the last has ended shows that the wake-up was in vain.
const RETRY: Duration = Duration::from_micros(100);

/// The caller's latest run of waits, each of which followed the last at once.
#[derive(Clone, Copy)]
struct Streak {
    /// When it began, or was last made up for.
    since: Time,
    last_woken: Time,
    /// Turns come in pairs, because one that is woken from a condition variable may need a second to get the mutex.
    has_had_one_turn: bool,
}

thread_local! {
    static STREAK: Cell<Streak> =
        const { Cell::new(Streak { since: Time::ZERO, last_woken: Time::ZERO, has_had_one_turn: false }) };
}

/// A sleeper's right to a turn.
pub(super) struct Ticket {
    pub(super) owed_at: Time,
    /// The number of its scheduler, and its priority. A waker waits for it only if its own are the same.
    rank: Rank,
    /// The waker that has handed it the turn writes this, between claiming it and waking it.
    waker: Cell<Option<Wakeup>>,
}

type Rank = (Option<u32>, Priority);

fn callers_rank() -> Rank {
    (G::current().scheduler().map(|scheduler| scheduler.number()), callers_priority())
}

/// Whether a sleeper was handed a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Handed,
    NotHanded,
}

impl Ticket {
    /// For a wait that the caller is beginning.
    #[inline(never)]
    pub(super) fn new(expected: u32, deadline: Time) -> Ticket {
        let now = Time::now();
        let is_retry = now - STREAK.get().last_woken < RETRY;
        if !is_retry {
            STREAK.set(Streak { since: now, last_woken: Time::ZERO, has_had_one_turn: false });
        }
        // A first wait is most often for work, which takes nothing from its waker. One for a mutex has already lost.
        let has_lost = is_retry || std_hints::may_be_for_mutex(expected, deadline);
        let owed_at = if has_lost { STREAK.get().since + PATIENCE } else { Time::NEVER };
        Ticket { owed_at, rank: callers_rank(), waker: Cell::new(None) }
    }

    /// Whether the caller may wait for this sleeper to run.
    pub(super) fn is_of_callers_rank(&self) -> bool {
        self.rank == callers_rank()
    }

    /// Leaves the sleeper, which the caller has claimed, the duty to end the caller's wait.
    pub(super) fn leave_waker(&self, waiter: &Waiter) {
        self.waker.set(waiter.claim(0));
    }

    /// The sleeper calls this as soon as it has been woken.
    #[inline]
    pub(super) fn release_waker(&self, section: &Section) -> Turn {
        let Some(waker) = self.waker.take() else { return Turn::NotHanded };
        waker.wake(section);
        Turn::Handed
    }
}

/// Notes that the caller is about to return from its wait, to try again.
#[inline(never)]
pub(super) fn note_woken(turn: Turn) {
    let mut streak = STREAK.get();
    streak.last_woken = Time::now();
    if turn == Turn::Handed {
        if streak.has_had_one_turn {
            streak.since = streak.last_woken;
        }
        streak.has_had_one_turn = !streak.has_had_one_turn;
    }
    STREAK.set(streak);
}
