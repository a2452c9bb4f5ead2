//! Handing the P to a waiter that keeps losing.
//!
//! A futex lock is released before its waiter is woken, and goes to whoever asks first. A woken thread asks within
//! microseconds, on another CPU. A woken goroutine runs only once its waker parks, and a waker that parks only while it
//! holds the lock would keep it for ever.
//!
//! We cannot see locks, but we can see a goroutine wait again as soon as it is woken. Once that has gone on for
//! [`PATIENCE`], it is *owed* a turn: its next waker parks, it runs at once, and it wakes the waker to run after it.
//! That serves any lock, condition variable or pool that is built on futexes. To the waker it is only a preemption.
//! A descriptor's waiters are handed turns too, by a caller that is about to take what they wait for.
//!
//! A more urgent waker must not wait for a less urgent goroutine to be chosen. It naps for a moment instead, and seldom.
//! So do the more urgent sleepers that the same broadcast wakes.

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::Duration;

use crate::sched::priority::inherit::callers_priority;
use crate::sched::{G, Priority, Section, Wait, WaitReason, Waiter, Wakeup, Wakeups};
use crate::sys::clock::Time;

/// How long a waiter may be overtaken. It is also the least time between two turns on one word, so that a crowd, in
/// which all wait long, still lets the goroutine that is running keep the lock busy.
pub(crate) const PATIENCE: Duration = Duration::from_micros(250);

/// A turn in a broadcast may wake them all into a lock that the waker holds. So the next is put off by this much for each.
pub(crate) const PATIENCE_PER_SLEEPER: Duration = Duration::from_micros(10);

/// A waker may hand over so many turns at once, and then one in each such time. Without this, one that wakes a crowd with
/// a word each, as a channel of std's does, would hand over at every wake-up.
const TURNS_AT_ONCE: u32 = 16;
const TIME_PER_TURN: Duration = Duration::from_micros(50);

/// A sleeper that has been owed a turn for this long gets it whatever its waker has handed over to others.
const LONG_OVERDUE: Duration = Duration::from_millis(50);

/// How much longer a waiter may be overtaken by more urgent goroutines, and how long one of those then stands aside.
pub(crate) const PATIENCE_WHEN_OUTRANKED: Duration = Duration::from_millis(5);
const NAP: Duration = Duration::from_micros(50);

/// How long the more urgent sleepers in a broadcast stand aside: for a pair of the waker's naps, and its work between them.
const NAP_IN_BROADCAST: Duration = Duration::from_micros(250);

/// A wait that begins this soon after the last has ended shows that the wake-up was in vain.
const RETRY: Duration = Duration::from_micros(100);

/// The caller's latest run of waits, each of which followed the last at once.
#[derive(Clone, Copy)]
struct Streak {
    /// When it began, or was last made up for.
    since: Time,
    last_parked: Time,
    last_woken: Time,
    /// Whether the last wait was long enough to be worth reading the clock for. Short ones go by the P's rough time.
    is_exact: bool,
    /// Turns come in pairs, because one that is woken from a condition variable may need a second to get the mutex.
    has_had_one_turn: bool,
}

impl Streak {
    const fn beginning(now: Time) -> Streak {
        Streak { since: now, last_parked: now, last_woken: Time::ZERO, is_exact: false, has_had_one_turn: false }
    }

    #[inline]
    fn now(&self, section: &Section) -> Time {
        if self.is_exact { Time::now() } else { section.rough_time() }
    }
}

thread_local!(static STREAK: Cell<Streak> = const { Cell::new(Streak::beginning(Time::ZERO)) });

// The time by which the caller will have made up for the turns that it has handed over.
thread_local!(static PAID_OFF: Cell<Time> = const { Cell::new(Time::ZERO) });

/// A sleeper's right to a turn.
pub(crate) struct Ticket {
    pub(crate) owed_at: Time,
    scheduler: Option<u32>,
    priority: Priority,
    /// The waker that has handed it the turn writes these, between claiming it and waking it.
    turn: Cell<Turn>,
    waker: Cell<Option<Wakeup>>,
}

fn callers_scheduler() -> Option<u32> {
    G::current().scheduler().map(|scheduler| scheduler.number())
}

/// Whether a sleeper was handed a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Handed,
    NotHanded,
    /// A less urgent sleeper in the same broadcast has it.
    Ceded,
}

impl Ticket {
    /// For a futex wait that the caller is beginning.
    #[inline(never)]
    pub(crate) fn new(section: &Section, may_be_for_mutex: bool) -> Ticket {
        let streak = STREAK.get();
        let now = streak.now(section);
        let is_retry = now - streak.last_woken < RETRY;
        STREAK.set(if is_retry { Streak { last_parked: now, ..streak } } else { Streak::beginning(now) });
        // A first wait is most often for work, which takes nothing from its waker. One for a mutex has already lost.
        Ticket::waiting_since(if is_retry || may_be_for_mutex { STREAK.get().since } else { Time::NEVER })
    }

    /// For a caller that knows when it began to wait.
    #[inline]
    pub(crate) fn waiting_since(since: Time) -> Ticket {
        let owed_at = if since == Time::NEVER { since } else { since + PATIENCE };
        Ticket {
            owed_at,
            scheduler: callers_scheduler(),
            priority: callers_priority(),
            turn: Cell::new(Turn::NotHanded),
            waker: Cell::new(None),
        }
    }

    pub(crate) fn has_lost(&self) -> bool {
        self.owed_at != Time::NEVER
    }

    /// Whether the caller is to wait for this sleeper to run. If so, the turn counts against the caller's allowance.
    fn grant(&self, now: Time) -> bool {
        // A more urgent sleeper runs at once anyway, and so does another scheduler's.
        if self.scheduler != callers_scheduler() || self.priority > callers_priority() {
            return false;
        }
        if self.priority < callers_priority() && !self.is_owed_by_more_urgent(now) {
            return false;
        }
        let is_affordable = PAID_OFF.get() - now < TURNS_AT_ONCE * TIME_PER_TURN;
        if !is_affordable && now - self.owed_at < LONG_OVERDUE {
            return false;
        }
        if is_affordable {
            PAID_OFF.set(PAID_OFF.get().max(now) + TIME_PER_TURN);
        }
        true
    }

    pub(crate) fn priority(&self) -> Priority {
        self.priority
    }

    /// Whether it has waited for long enough that even more urgent goroutines stand aside.
    pub(crate) fn is_owed_by_more_urgent(&self, now: Time) -> bool {
        now - self.owed_at >= PATIENCE_WHEN_OUTRANKED
    }

    /// Has the sleeper, which the caller is claiming, stand aside for a less urgent one.
    pub(crate) fn cede(&self) {
        self.turn.set(Turn::Ceded);
    }

    /// The sleeper calls this as soon as it has been woken.
    #[inline]
    pub(crate) fn release_waker(&self, section: &Section) -> Turn {
        if let Some(waker) = self.waker.take() {
            waker.wake(section);
        }
        self.turn.get()
    }
}

/// Spends `wakeups`, and lets the sleeper with this ticket run before the caller if it may be granted a turn.
///
/// # Safety
/// The ticket must be that of a sleeper whose wake-up is in `wakeups`. The caller must be able to park.
pub(crate) unsafe fn hand_over(
    section: &Section,
    ticket: NonNull<Ticket>,
    wakeups: Wakeups,
    now: Time,
    reason: WaitReason,
) {
    // SAFETY: a claimed sleeper stays put until it is woken, and the reference is not used after that.
    let ticket = unsafe { ticket.as_ref() };
    if !ticket.grant(now) {
        return wakeups.wake(section);
    }
    let priority = ticket.priority;
    let is_outranked = priority < callers_priority();
    let waiter = Waiter::sole(section, Wait::new(reason, if is_outranked { Time::after(NAP) } else { Time::NEVER }));
    ticket.turn.set(Turn::Handed);
    if !is_outranked {
        ticket.waker.set(waiter.claim(0));
    }
    wakeups.wake_ahead(section, priority);
    waiter.park(section);
}

/// What a sleeper does on waking to [`Turn::Ceded`].
#[cold]
pub(crate) fn stand_aside(section: &Section) {
    Waiter::sole(section, Wait::new(WaitReason::Futex, Time::after(NAP_IN_BROADCAST))).park(section);
}

/// Notes that the caller is about to return from its wait, to try again.
#[inline(never)]
pub(crate) fn note_woken(section: &Section, turn: Turn) {
    let mut streak = STREAK.get();
    streak.is_exact = section.rough_time() - streak.last_parked >= RETRY;
    streak.last_woken = streak.now(section);
    if turn == Turn::Handed {
        if streak.has_had_one_turn {
            streak.since = streak.last_woken;
        }
        streak.has_had_one_turn = !streak.has_had_one_turn;
    }
    STREAK.set(streak);
}
