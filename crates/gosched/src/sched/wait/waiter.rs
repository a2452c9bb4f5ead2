//! One wait, by a goroutine, a plain thread or an async task.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

use super::wakeup::{Target, Wakeup};
use crate::contain::TaskWaker;
use crate::sched::os_thread::dedicated;
use crate::sched::policy::thread_spin;
use crate::sched::protocol::claim::{self, Claim, Latch};
use crate::sched::{G, GState, Section, Wait, park_goroutine, sim};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Stable;

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A waker claimed it with this token.
    Woken(usize),
    /// Its deadline came first, or it was withdrawn.
    TimedOut,
}

/// The token with which a timer claims a wait.
pub(crate) const TIMED_OUT: usize = usize::MAX - 1;

enum Owner {
    Goroutine(Stable<G>),
    Thread(Latch),
    Task(Cell<Option<TaskWaker>>),
}

pub(crate) struct Waiter {
    claim: Claim,
    /// Whether two wakers can race for it.
    is_contested: bool,
    owner: Owner,
    pub(in crate::sched) wait: Wait,
    /// Roughly when a goroutine parked. The goroutine writes it, and dumps read it.
    since: AtomicTime,
}

impl Waiter {
    /// A waiter for the caller, which any number of wakers may race for.
    ///
    /// Once it is published, the caller must stay inside `section` until it has parked or withdrawn.
    #[inline]
    pub(crate) fn new(section: &Section, wait: Wait) -> Waiter {
        let owner = if section.is_goroutine() {
            // The state is set now, because by the time of parking a waker may have made the goroutine runnable.
            G::current().set_state(GState::Waiting);
            Owner::Goroutine(G::current())
        } else {
            Owner::Thread(Latch::new())
        };
        Waiter::with_owner(owner, wait)
    }

    /// As [`new`](Self::new), for a waiter that is published in one place, which its waker empties, and is never
    /// withdrawn. Unless it has a deadline, claiming it needs no atomic operation.
    #[inline]
    pub(crate) fn sole(section: &Section, wait: Wait) -> Waiter {
        Waiter { is_contested: wait.deadline != Time::NEVER, ..Waiter::new(section, wait) }
    }

    /// A waiter for an async task. It never parks and has no deadline. A claim moves the waker out, so the task may
    /// drop the waiter as soon as it has held the lock under which claims are made; it must drop it outside a section.
    pub(crate) fn for_task(waker: TaskWaker, wait: Wait) -> Waiter {
        Waiter::with_owner(Owner::Task(Cell::new(Some(waker))), wait)
    }

    #[inline]
    fn with_owner(owner: Owner, wait: Wait) -> Waiter {
        Waiter { claim: Claim::new(), is_contested: true, owner, wait, since: AtomicTime::default() }
    }

    /// Tries to win the right to end this wait. `token` is any number below `usize::MAX - 1`, and tells the waiter
    /// who won.
    #[inline]
    pub(crate) fn claim(&self, token: usize) -> Option<Wakeup> {
        // A simulation that fails takes the claims of all its waiters.
        if !self.is_contested && !self.is_simulated() {
            self.claim.take_unopposed(token);
        } else if !self.claim.take(token) {
            return None;
        }
        let target = match &self.owner {
            Owner::Goroutine(g) => Target::Goroutine(*g),
            Owner::Thread(latch) => Target::Thread(NonNull::from(latch)),
            Owner::Task(waker) => Target::Task(waker.take()?),
        };
        Some(Wakeup(target))
    }

    /// Whether it is a goroutine's in a simulation, which nothing that happens in real time may wake.
    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        sim::IS_BUILT && matches!(&self.owner, Owner::Goroutine(g) if g.runtime().is_some_and(|r| r.is_simulated()))
    }

    /// The slot whose goroutine waits, if it is not a thread or a task that does.
    pub(crate) fn goroutine(&self) -> Option<Stable<G>> {
        if let Owner::Goroutine(g) = self.owner { Some(g) } else { None }
    }

    /// Ends a published wait without parking. If this fails a waker has won, and the caller must park to meet it.
    #[inline]
    #[must_use]
    pub(crate) fn withdraw(&self) -> bool {
        let has_won = self.claim.take(TIMED_OUT);
        if has_won && let Owner::Goroutine(g) = &self.owner {
            g.set_state(GState::Running);
        }
        has_won
    }

    /// How the wait ended, or is about to end if the winner has yet to wake it.
    #[inline]
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.claim.winner().map(|token| if token == TIMED_OUT { Outcome::TimedOut } else { Outcome::Woken(token) })
    }

    /// Blocks until the winner's wake-up or the deadline, never spuriously. Call it once, holding no lock.
    #[inline]
    pub(crate) fn park(&self, section: &Section) -> Outcome {
        park_goroutine(section, self);
        self.outcome().unwrap_or(Outcome::TimedOut)
    }

    /// How a plain thread parks.
    #[inline(never)]
    pub(in crate::sched) fn block_thread(&self) {
        let Owner::Thread(latch) = &self.owner else { unreachable!("only a thread blocks") };
        thread_spin::wait_briefly(|| latch.is_set());
        if !latch.is_set() {
            dedicated::show_blocked(self.wait, || {
                claim::block_thread(&self.claim, latch, self.wait.deadline, TIMED_OUT)
            });
        }
    }

    #[inline(always)]
    pub(in crate::sched) fn is_for_goroutine(&self) -> bool {
        matches!(self.owner, Owner::Goroutine(_))
    }

    #[inline(always)]
    pub(in crate::sched) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// What a timer must win in order to end the wait.
    #[inline(always)]
    pub(in crate::sched) fn claim_to_win(&self) -> &Claim {
        &self.claim
    }

    #[inline(always)]
    pub(in crate::sched) fn wait(&self) -> &Wait {
        &self.wait
    }

    pub(in crate::sched) fn since(&self) -> Time {
        self.since.get()
    }

    #[inline(always)]
    pub(in crate::sched) fn set_since(&self, time: Time) {
        self.since.set(time);
    }
}

/// Blocks the caller until `wait`'s deadline, which nothing can cut short.
#[inline]
pub(crate) fn sleep(wait: Wait) {
    let section = Section::enter();
    Waiter { is_contested: false, ..Waiter::new(&section, wait) }.park(&section);
}
