//! A limit on how many may do something at once.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::sched::{Lock, Outcome, Section, Wait, WaitList, WaitReason, wait_in_list};
use crate::sys::clock::Time;

/// Lets a fixed number of holders in at once, first come, first served.
///
/// A permit may be passed to anybody, so a wait for one is never taken for part of a deadlock.
///
/// ```
/// let connections = gosched::sync::Semaphore::new(1);
/// let permit = connections.acquire();
/// assert!(connections.try_acquire().is_none());
/// drop(permit);
/// assert_eq!(connections.available_permits(), 1);
/// ```
#[doc(alias = "Weighted")]
pub struct Semaphore(Lock<State>);

/// A permit is free only while nobody waits.
struct State {
    free: usize,
    waiters: WaitList<()>,
}

/// How a wait for a permit ended.
enum Attempt {
    Taken,
    TimedOut,
}

/// One of a [`Semaphore`]'s places. Dropping it gives the place to the oldest waiter.
#[derive(Debug)]
#[must_use = "the permit is given back when this is dropped"]
#[doc(alias = "Release")]
pub struct Permit<'a>(&'a Semaphore);

/// A [`Permit`] that keeps its semaphore alive instead of borrowing it, so that it can move into any goroutine.
///
/// ```
/// use gosched::sync::Semaphore;
/// use std::sync::Arc;
///
/// let downloads = Arc::new(Semaphore::new(4));
/// let permit = downloads.acquire_owned();
/// gosched::go(move || drop(permit)).join().unwrap();
/// assert_eq!(downloads.available_permits(), 4);
/// ```
#[derive(Debug)]
#[must_use = "the permit is given back when this is dropped"]
pub struct OwnedPermit(Arc<Semaphore>);

impl Semaphore {
    /// A semaphore with this many permits, all free.
    pub const fn new(permits: usize) -> Semaphore {
        Semaphore(Lock::new(State { free: permits, waiters: WaitList::new() }))
    }

    /// Waits for a permit.
    #[track_caller]
    pub fn acquire(&self) -> Permit<'_> {
        self.take_by(Time::NEVER);
        Permit(self)
    }

    /// Waits for a permit, for at most `timeout`.
    #[track_caller]
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<Permit<'_>> {
        match self.take_by(Time::after(timeout)) {
            Attempt::Taken => Some(Permit(self)),
            Attempt::TimedOut => None,
        }
    }

    /// Takes a permit if one is free.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        if self.try_take() { Some(Permit(self)) } else { None }
    }

    /// As [`acquire`](Self::acquire), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedPermit {
        self.take_by(Time::NEVER);
        OwnedPermit(self.clone())
    }

    /// As [`acquire_timeout`](Self::acquire_timeout), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned_timeout(self: &Arc<Self>, timeout: Duration) -> Option<OwnedPermit> {
        match self.take_by(Time::after(timeout)) {
            Attempt::Taken => Some(OwnedPermit(self.clone())),
            Attempt::TimedOut => None,
        }
    }

    /// As [`try_acquire`](Self::try_acquire), for a permit that borrows nothing.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        if self.try_take() { Some(OwnedPermit(self.clone())) } else { None }
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        let section = Section::enter();
        let state = self.0.lock(&section);
        state.free
    }

    #[inline]
    #[track_caller]
    fn take_by(&self, deadline: Time) -> Attempt {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        if state.free > 0 {
            state.free -= 1;
            return Attempt::Taken;
        }
        let wait = Wait::new(WaitReason::Semaphore, deadline);
        // SAFETY: it is this lock's guard, and its only list.
        let (outcome, ()) = unsafe { wait_in_list(&section, &self.0, state, |state| &mut state.waiters, wait, ()) };
        match outcome {
            Outcome::Woken(_) => Attempt::Taken,
            Outcome::TimedOut => Attempt::TimedOut,
        }
    }

    fn try_take(&self) -> bool {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        if state.free == 0 {
            return false;
        }
        state.free -= 1;
        true
    }

    /// Gives a permit to the oldest waiter, or else frees it.
    fn release(&self) {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        let next = state.waiters.claim_first();
        state.free += usize::from(next.is_none());
        drop(state);
        if let Some((next, _)) = next {
            next.wake(&section);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available_permits", &self.available_permits()).finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Semaphore {}
impl std::panic::RefUnwindSafe for Semaphore {}
