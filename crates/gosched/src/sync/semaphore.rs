//! A limit on how many may do something at once.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::context::{self, Context, Patience, Waited};
use crate::sched::{Lock, Section, WaitList, WaitReason, Wakeups};
use crate::sys::clock::Time;

/// Lets a fixed number of holders in at once, first come, first served. A holder may take
/// [many permits](Self::acquire_many), such as one for each byte.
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
pub struct Semaphore {
    capacity: usize,
    state: Lock<State>,
}

/// While anybody waits, the first waiter wants more than is free, or has given up and is about to leave.
struct State {
    free: usize,
    /// Each with the number of permits that it wants.
    waiters: WaitList<usize>,
}

/// One or more of a [`Semaphore`]'s places. Dropping it gives them to the oldest waiters.
#[derive(Debug)]
#[must_use = "the permit is given back when this is dropped"]
#[doc(alias = "Release")]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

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
pub struct OwnedPermit {
    semaphore: Arc<Semaphore>,
    count: usize,
}

impl Semaphore {
    /// A semaphore with this many permits, all free.
    pub const fn new(permits: usize) -> Semaphore {
        Semaphore { capacity: permits, state: Lock::new(State { free: permits, waiters: WaitList::new() }) }
    }

    /// Waits for a permit.
    #[track_caller]
    pub fn acquire(&self) -> Permit<'_> {
        self.take(1, &Patience::until(Time::NEVER));
        Permit { semaphore: self, count: 1 }
    }

    /// Waits for a permit, for at most `timeout`.
    #[track_caller]
    pub fn acquire_timeout(&self, timeout: Duration) -> Option<Permit<'_>> {
        match self.take(1, &Patience::until(Time::after(timeout))) {
            Waited::Served => Some(Permit { semaphore: self, count: 1 }),
            Waited::GaveUp => None,
        }
    }

    /// Waits for a permit until `ctx` ends. If that has ended, it fails even though a permit may be free.
    #[track_caller]
    pub fn acquire_context(&self, ctx: &Context) -> Result<Permit<'_>, context::Error> {
        self.take_within(ctx, 1)?;
        Ok(Permit { semaphore: self, count: 1 })
    }

    /// Waits for `count` permits at once, until `ctx` ends. Those who come later wait behind it, even if they want fewer,
    /// so a large request is never starved. It fails at once if `count` is more than the semaphore has.
    ///
    /// ```
    /// use gosched::context::Context;
    /// use gosched::sync::{AcquireError, Semaphore};
    ///
    /// let ctx = Context::background();
    /// let megabytes = Semaphore::new(100);
    /// let _upload = megabytes.acquire_many(&ctx, 70)?;
    /// assert_eq!(megabytes.available_permits(), 30);
    /// assert!(matches!(megabytes.acquire_many(&ctx, 101), Err(AcquireError::TooMany { .. })));
    /// # Ok::<(), AcquireError>(())
    /// ```
    #[track_caller]
    #[doc(alias = "Acquire")]
    pub fn acquire_many(&self, ctx: &Context, count: usize) -> Result<Permit<'_>, AcquireError> {
        self.take_many(ctx, count)?;
        Ok(Permit { semaphore: self, count })
    }

    /// Takes `count` permits if so many are free and nobody waits.
    pub fn try_acquire_many(&self, count: usize) -> Option<Permit<'_>> {
        if self.try_take(count) { Some(Permit { semaphore: self, count }) } else { None }
    }

    /// Takes a permit if one is free and nobody waits.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// As [`acquire`](Self::acquire), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned(self: &Arc<Self>) -> OwnedPermit {
        self.take(1, &Patience::until(Time::NEVER));
        OwnedPermit { semaphore: self.clone(), count: 1 }
    }

    /// As [`acquire_timeout`](Self::acquire_timeout), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned_timeout(self: &Arc<Self>, timeout: Duration) -> Option<OwnedPermit> {
        match self.take(1, &Patience::until(Time::after(timeout))) {
            Waited::Served => Some(OwnedPermit { semaphore: self.clone(), count: 1 }),
            Waited::GaveUp => None,
        }
    }

    /// As [`acquire_context`](Self::acquire_context), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_owned_context(self: &Arc<Self>, ctx: &Context) -> Result<OwnedPermit, context::Error> {
        self.take_within(ctx, 1)?;
        Ok(OwnedPermit { semaphore: self.clone(), count: 1 })
    }

    /// As [`acquire_many`](Self::acquire_many), for a permit that borrows nothing.
    #[track_caller]
    pub fn acquire_many_owned(self: &Arc<Self>, ctx: &Context, count: usize) -> Result<OwnedPermit, AcquireError> {
        self.take_many(ctx, count)?;
        Ok(OwnedPermit { semaphore: self.clone(), count })
    }

    /// As [`try_acquire_many`](Self::try_acquire_many), for a permit that borrows nothing.
    pub fn try_acquire_many_owned(self: &Arc<Self>, count: usize) -> Option<OwnedPermit> {
        if self.try_take(count) { Some(OwnedPermit { semaphore: self.clone(), count }) } else { None }
    }

    /// As [`try_acquire`](Self::try_acquire), for a permit that borrows nothing.
    pub fn try_acquire_owned(self: &Arc<Self>) -> Option<OwnedPermit> {
        self.try_acquire_many_owned(1)
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        let section = Section::enter();
        let state = self.state.lock(&section);
        state.free
    }

    #[inline]
    #[track_caller]
    fn take(&self, count: usize, patience: &Patience) -> Waited {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        if state.try_take(count) {
            return Waited::Served;
        }
        let locked = (&self.state, state);
        // SAFETY: it is this lock's guard, and its only list.
        let waited = unsafe {
            patience.wait_in_list(&section, locked, |state| &mut state.waiters, WaitReason::Semaphore, count)
        };
        drop(section);
        if waited == Waited::GaveUp {
            // Those behind us may want fewer.
            self.release(0);
        }
        waited
    }

    #[track_caller]
    fn take_within(&self, ctx: &Context, count: usize) -> Result<(), context::Error> {
        ctx.check()?;
        if self.try_take(count) {
            return Ok(());
        }
        let waited = self.take(count, &ctx.patience());
        ctx.result_of(waited)
    }

    #[track_caller]
    fn take_many(&self, ctx: &Context, count: usize) -> Result<(), AcquireError> {
        if count > self.capacity {
            return Err(AcquireError::TooMany { wanted: count, capacity: self.capacity });
        }
        self.take_within(ctx, count).map_err(AcquireError::Ended)
    }

    fn try_take(&self, count: usize) -> bool {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        state.try_take(count)
    }

    /// Frees `count` permits, and serves the oldest waiters for as long as there are enough.
    fn release(&self, count: usize) {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        let mut served = Wakeups::new();
        state.free += count;
        while let Some(&wanted) = state.waiters.front()
            && wanted <= state.free
        {
            if let Some(wakeup) = state.waiters.claim_front() {
                state.free -= wanted;
                served.push(wakeup);
            }
        }
        drop(state);
        served.wake(&section);
    }
}

impl State {
    #[inline]
    fn try_take(&mut self, count: usize) -> bool {
        let may_take = count <= self.free && (self.waiters.is_empty() || count == 0);
        if may_take {
            self.free -= count;
        }
        may_take
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}

/// Why [`Semaphore::acquire_many`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcquireError {
    /// The semaphore does not have so many permits, even when all are free.
    TooMany {
        /// How many were asked for.
        wanted: usize,
        /// How many it has.
        capacity: usize,
    },
    /// The context has ended.
    Ended(context::Error),
}

impl fmt::Display for AcquireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AcquireError::TooMany { wanted, capacity } => {
                write!(f, "cannot acquire {wanted} permits from a semaphore that has {capacity}")
            }
            AcquireError::Ended(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for AcquireError {}

impl From<AcquireError> for io::Error {
    fn from(error: AcquireError) -> io::Error {
        match error {
            AcquireError::TooMany { .. } => io::Error::new(io::ErrorKind::InvalidInput, error),
            AcquireError::Ended(error) => error.into(),
        }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available_permits", &self.available_permits()).finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Semaphore {}
impl std::panic::RefUnwindSafe for Semaphore {}
