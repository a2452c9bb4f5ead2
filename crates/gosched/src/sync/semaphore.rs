//! A limit on how many may do something at once.

use std::fmt;

use crate::sched::{Lock, Section, Wait, WaitList, WaitReason, wait_in_list};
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

/// One of a [`Semaphore`]'s places. Dropping it gives the place to the oldest waiter.
#[derive(Debug)]
#[must_use = "the permit is given back when this is dropped"]
#[doc(alias = "Release")]
pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    /// A semaphore with this many permits, all free.
    pub const fn new(permits: usize) -> Semaphore {
        Semaphore(Lock::new(State { free: permits, waiters: WaitList::new() }))
    }

    /// Waits for a permit.
    #[track_caller]
    pub fn acquire(&self) -> Permit<'_> {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        if state.free > 0 {
            state.free -= 1;
        } else {
            let wait = Wait::new(WaitReason::Semaphore, Time::NEVER);
            // SAFETY: it is this lock's guard, and its only list.
            unsafe { wait_in_list(&section, &self.0, state, |state| &mut state.waiters, wait, ()) };
        }
        Permit(self)
    }

    /// Takes a permit if one is free.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        let section = Section::enter();
        let mut state = self.0.lock(&section);
        state.free = state.free.checked_sub(1)?;
        Some(Permit(self))
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        let section = Section::enter();
        let state = self.0.lock(&section);
        state.free
    }

    /// Gives back a permit that was forgotten.
    pub(super) fn release(&self) {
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

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available_permits", &self.available_permits()).finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Semaphore {}
impl std::panic::RefUnwindSafe for Semaphore {}
