//! The one way to block.
//!
//! A caller makes a [`Waiter`], publishes it where a waker will look, and parks. A waker claims it, which only one
//! can do, fills in whatever the caller is waiting for, and spends the resulting [`Wakeup`]. The waiter's memory stays
//! valid from the claim until the wake-up, and may be gone the instant after.

use std::cell::Cell;
use std::panic::Location;
use std::ptr::NonNull;

#[cfg(goroutines)]
use super::probe::{self, Topic};
use super::protocol::claim::{Claim, Latch, block_thread};
#[cfg(goroutines)]
use super::timers::Timer;
use super::{G, GState, Section, registry};
use crate::contain::TaskWaker;
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;
use crate::sys::spin::{Courtesy, spin_until};
use crate::sys::{cpus, heap};

/// What a waiter is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitReason {
    ChanReceive,
    ChanSend,
    Select,
    Sleep,
    Join,
    Scope,
    Futex,
    Future,
    Mutex,
    RwLockRead,
    RwLockWrite,
    Condvar,
    WaitGroup,
    Semaphore,
    /// For a descriptor to become readable, or writable.
    IoRead,
    IoWrite,
    /// In `poll` or `select`.
    IoPoll,
    Epoll,
    /// For a child process, or a plain thread, to end.
    Child,
    Thread,
    /// For another thread to look a name up.
    Lookup,
}

impl WaitReason {
    /// What dumps and profiles call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            WaitReason::ChanReceive => "chan receive",
            WaitReason::ChanSend => "chan send",
            WaitReason::Select => "select",
            WaitReason::Sleep => "sleep",
            WaitReason::Join => "join",
            WaitReason::Scope => "scope",
            WaitReason::Futex => "futex",
            WaitReason::Future => "future",
            WaitReason::Mutex => "mutex",
            WaitReason::RwLockRead => "rwlock read",
            WaitReason::RwLockWrite => "rwlock write",
            WaitReason::Condvar => "condvar",
            WaitReason::WaitGroup => "wait group",
            WaitReason::Semaphore => "semaphore",
            WaitReason::IoRead => "io read",
            WaitReason::IoWrite => "io write",
            WaitReason::IoPoll => "io poll",
            WaitReason::Epoll => "epoll",
            WaitReason::Child => "child process",
            WaitReason::Thread => "thread join",
            WaitReason::Lookup => "name lookup",
        }
    }
}

/// Why, where and until when a caller blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) reason: WaitReason,
    /// The low half of the id of a goroutine that might end it, or zero.
    pub(crate) peer: u32,
    pub(crate) site: &'static Location<'static>,
    pub(crate) deadline: Time,
}

impl Wait {
    #[inline]
    #[track_caller]
    pub(crate) fn new(reason: WaitReason, deadline: Time) -> Wait {
        Wait { reason, peer: 0, site: Location::caller(), deadline }
    }
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A waker claimed it with this token.
    Woken(usize),
    /// Its deadline came first, or it was withdrawn.
    TimedOut,
}

const THREAD_SPIN: std::time::Duration = std::time::Duration::from_micros(3);

pub(super) const TIMED_OUT: usize = usize::MAX - 1;

enum Owner {
    Goroutine(Ref<G>),
    Thread(Latch),
    Task(Cell<Option<TaskWaker>>),
}

/// One wait by a goroutine, a plain thread or an async task.
pub(crate) struct Waiter {
    claim: Claim,
    /// Whether two wakers can race for it.
    contested: bool,
    owner: Owner,
    pub(super) wait: Wait,
    /// Roughly when a goroutine parked.
    since: AtomicTime,
}

impl Waiter {
    /// A waiter for the caller, which any number of wakers may race for.
    ///
    /// Once it is published, the caller must stay inside `section` until it has parked or withdrawn.
    #[inline]
    pub(crate) fn new(section: &Section, wait: Wait) -> Waiter {
        let owner = if section.is_goroutine() {
            // Now and not on parking, by when a waker may have made it runnable.
            section.g().set_state(GState::Waiting);
            Owner::Goroutine(section.g())
        } else {
            Owner::Thread(Latch::new())
        };
        Waiter { claim: Claim::new(), contested: true, owner, wait, since: AtomicTime::default() }
    }

    /// As [`new`](Self::new), for a waiter that is published in one place, which its waker empties, and is never
    /// withdrawn. Unless it has a deadline, claiming it needs no atomic operation.
    #[inline]
    pub(crate) fn sole(section: &Section, wait: Wait) -> Waiter {
        Waiter { contested: wait.deadline != Time::NEVER, ..Waiter::new(section, wait) }
    }

    /// A waiter for an async task. It never parks and has no deadline. A claim moves the waker out, so the task may
    /// drop the waiter as soon as it has held the lock under which claims are made; it must drop it outside a section.
    pub(crate) fn for_task(waker: TaskWaker, wait: Wait) -> Waiter {
        Waiter {
            claim: Claim::new(),
            contested: true,
            owner: Owner::Task(Cell::new(Some(waker))),
            wait,
            since: AtomicTime::default(),
        }
    }

    /// Tries to win the right to end this wait. `token` is any number below `usize::MAX - 1`, and tells the waiter
    /// who won.
    #[inline]
    pub(crate) fn claim(&self, token: usize) -> Option<Wakeup> {
        // A simulation that fails takes the claims of all its waiters.
        if !self.contested && !self.is_simulated() {
            self.claim.take_unopposed(token);
        } else if !self.claim.take(token) {
            return None;
        }
        match &self.owner {
            Owner::Goroutine(g) => Some(Wakeup(Target::Goroutine(*g))),
            Owner::Thread(latch) => Some(Wakeup(Target::Thread(NonNull::from(latch)))),
            Owner::Task(waker) => waker.take().map(|waker| Wakeup(Target::Task(waker))),
        }
    }

    /// Whether it is a goroutine's in a simulation, which nothing that happens in real time may wake.
    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        cfg!(feature = "sim")
            && matches!(&self.owner, Owner::Goroutine(g) if g.runtime().is_some_and(|r| r.is_simulated()))
    }

    /// Ends a published wait without parking. If this fails a waker has won, and the caller must park to meet it.
    #[inline]
    #[must_use]
    pub(crate) fn withdraw(&self) -> bool {
        let won = self.claim.take(TIMED_OUT);
        if let (true, Owner::Goroutine(g)) = (won, &self.owner) {
            g.set_state(GState::Running);
        }
        won
    }

    /// How the wait ended, or is about to end if the winner has yet to wake it.
    #[inline]
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.claim.winner().map(|token| if token == TIMED_OUT { Outcome::TimedOut } else { Outcome::Woken(token) })
    }

    /// Blocks until the winner's wake-up or the deadline, never spuriously. Call it once, holding no lock.
    #[cfg(goroutines)]
    #[inline]
    pub(crate) fn park(&self, section: &Section) -> Outcome {
        #[cfg(feature = "sim")]
        if self.is_simulated() {
            self.goroutine_worker(section);
            self.since.set(Time::now());
            section.simulate_park(&self.claim, self.wait.deadline);
            return self.outcome().unwrap_or(Outcome::TimedOut);
        }
        let park = move || {
            if self.wait.deadline == Time::NEVER {
                self.park_until_woken(section)
            } else {
                self.park_with_deadline(section)
            }
        };
        if Topic::Waits.is_heard() {
            probe::time_wait(&self.wait, park)
        } else {
            park()
        }
        self.outcome().unwrap_or(Outcome::TimedOut)
    }

    /// The same, where every caller is a thread.
    #[cfg(not(goroutines))]
    pub(crate) fn park(&self, _: &Section) -> Outcome {
        self.block_thread();
        self.outcome().unwrap_or(Outcome::TimedOut)
    }

    /// What a parked goroutine waits for, and roughly since when.
    pub(super) fn blockage(&self) -> (Wait, Time) {
        (self.wait, self.since.get())
    }

    #[cfg(goroutines)]
    #[inline(never)]
    fn park_until_woken(&self, section: &Section) {
        match self.goroutine_worker(section) {
            Some(worker) => section.switch_away(worker),
            None => self.block_thread(),
        }
    }

    #[cfg(goroutines)]
    #[inline(never)]
    fn park_with_deadline(&self, section: &Section) {
        let Some(worker) = self.goroutine_worker(section) else { return self.block_thread() };
        let (p, g) = (worker.p, section.g());
        let claim = self.contested.then(|| NonNull::from(&self.claim));
        // SAFETY: we return only after the timer has won the claim or been cancelled.
        let key = unsafe { p.timers.set(self.wait.deadline, Timer { g, claim }) };
        section.switch_away(worker);
        if matches!(self.outcome(), Some(Outcome::Woken(_))) {
            p.timers.cancel(key, g);
        }
    }

    /// The caller's worker, if this is a goroutine's wait.
    #[cfg(goroutines)]
    #[inline(always)]
    fn goroutine_worker(&self, section: &Section) -> Option<super::Worker> {
        let Owner::Goroutine(g) = &self.owner else { return None };
        g.waiter.store(std::ptr::from_ref(self).cast_mut(), std::sync::atomic::Ordering::Relaxed);
        section.worker().inspect(|worker| self.since.set(worker.p.rough_time()))
    }

    #[inline(never)]
    fn block_thread(&self) {
        let Owner::Thread(latch) = &self.owner else { unreachable!("only a thread blocks") };
        // A goroutine often answers sooner than a thread can fall asleep.
        if cpus::are_several() {
            spin_until(Time::real() + THREAD_SPIN, || latch.is_set());
        } else if !latch.is_set() {
            thread_local!(static COURTESY: Courtesy = const { Courtesy::new() });
            COURTESY.with(|courtesy| courtesy.offer(|| latch.is_set().into()));
        }
        if !latch.is_set() {
            registry::show_blocked(self.wait, || block_thread(&self.claim, latch, self.wait.deadline, TIMED_OUT));
        }
    }
}

/// Blocks the caller until `wait`'s deadline, which nothing can cut short.
#[inline]
pub(crate) fn sleep(wait: Wait) {
    let section = Section::enter();
    Waiter { contested: false, ..Waiter::new(&section, wait) }.park(&section);
}

enum Target {
    Goroutine(Ref<G>),
    Thread(NonNull<Latch>),
    Task(TaskWaker),
}

/// The duty to wake a claimed waiter. It may be kept for any time, inside or outside a section; if it is forgotten,
/// the waiter sleeps for ever.
#[must_use]
pub(crate) struct Wakeup(Target);

// SAFETY: the waiter that it points to stays put until it is woken, and any thread may wake it.
unsafe impl Send for Wakeup {}

impl Wakeup {
    /// Wakes the waiter, and publishes to it all that the caller wrote. Hold no lock: an async waker is user code,
    /// and runs outside the section. This never unwinds.
    #[inline]
    pub(crate) fn wake(self, section: &Section) {
        match self.0 {
            Target::Goroutine(g) => section.wake(g),
            Target::Thread(latch) => wake_thread(section, latch),
            Target::Task(waker) => section.outside(|| waker.wake()),
        }
    }
}

#[inline(never)]
fn wake_thread(section: &Section, latch: NonNull<Latch>) {
    section.worker().inspect(|worker| worker.note_thread_woken());
    // SAFETY: the claimed thread keeps its latch until it is set.
    unsafe { Latch::set(latch.as_ptr()) };
}

/// Wake-ups gathered under a lock, to be spent after it is released.
#[must_use]
pub(crate) struct Wakeups {
    first: Option<Wakeup>,
    rest: heap::Vec<Wakeup>,
}

impl Wakeups {
    #[inline]
    pub(crate) const fn new() -> Wakeups {
        Wakeups { first: None, rest: heap::vec() }
    }

    #[inline]
    pub(crate) fn push(&mut self, wakeup: Wakeup) {
        match self.first {
            None => self.first = Some(wakeup),
            Some(_) => self.rest.push(wakeup),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline]
    pub(crate) fn wake(self, section: &Section) {
        if let Some(first) = self.first {
            first.wake(section);
            self.rest.into_iter().for_each(|wakeup| wakeup.wake(section));
        }
    }
}
