//! Waiting for a condition on a mutex's value.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::MutexGuard;
use super::raw_mutex::RawMutex;
use crate::sched::sim::scheduling_point;
use crate::sched::{Lock, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, Wakeups};
use crate::sys::clock::Time;

/// A condition variable for our [`Mutex`](super::Mutex), as in [`std::sync::Condvar`].
///
/// It wakes the oldest waiter first, and never without a notification or a timeout. The condition may still have
/// changed again by the time that the waiter has the lock back.
///
/// ```
/// use gosched::sync::{Condvar, Mutex};
///
/// let ready = Mutex::new(false);
/// let changed = Condvar::new();
/// gosched::scope(|s| {
///     s.go(|| {
///         *ready.lock().unwrap() = true;
///         changed.notify_one();
///     });
///     assert!(*changed.wait_while(ready.lock().unwrap(), |ready| !*ready).unwrap());
/// });
/// ```
#[derive(Default)]
#[doc(alias = "Cond")]
pub struct Condvar {
    /// Waiters and notifiers write this, under the list's lock. The mutex orders it for a notifier that has changed the
    /// condition.
    may_have_waiters: AtomicBool,
    waiters: Lock<WaitList<()>>,
}

/// Whether a timed wait on a [`Condvar`] ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the wait ran out of time.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

type Timed<'a, T> = LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)>;

impl Condvar {
    /// A condition variable that nobody waits on.
    #[must_use]
    pub const fn new() -> Condvar {
        Condvar { may_have_waiters: AtomicBool::new(false), waiters: Lock::new(WaitList::new()) }
    }

    /// Unlocks the mutex, waits for a notification, and locks it again. The guard comes back inside an error if the
    /// mutex is poisoned.
    #[track_caller]
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        // SAFETY: the guard holds the lock.
        unsafe { self.wait_until(&guard.mutex.raw, Time::NEVER) };
        guard.mutex.poison.check(guard)
    }

    /// Waits for as long as `condition` holds.
    #[track_caller]
    pub fn wait_while<'a, T, F>(&self, mut guard: MutexGuard<'a, T>, mut condition: F) -> LockResult<MutexGuard<'a, T>>
    where
        F: FnMut(&mut T) -> bool,
    {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// As [`wait`](Self::wait), for at most `timeout` and then however long the lock takes.
    #[track_caller]
    pub fn wait_timeout<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Duration) -> Timed<'a, T> {
        self.wait_timed(guard, Time::after(timeout))
    }

    /// Waits for as long as `condition` holds, and at most `timeout`. It has timed out only if the condition still
    /// holds.
    #[track_caller]
    pub fn wait_timeout_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: F,
    ) -> Timed<'a, T>
    where
        F: FnMut(&mut T) -> bool,
    {
        let deadline = Time::after(timeout);
        while condition(&mut guard) {
            if deadline.has_passed() {
                return Ok((guard, WaitTimeoutResult(true)));
            }
            guard = self.wait_timed(guard, deadline)?.0;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// As [`wait_timeout`](Self::wait_timeout). The flag is true unless it timed out.
    #[track_caller]
    #[deprecated(note = "use `wait_timeout`")]
    pub fn wait_timeout_ms<'a, T>(&self, guard: MutexGuard<'a, T>, ms: u32) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let flag = |(guard, result): (_, WaitTimeoutResult)| (guard, !result.0);
        let result = self.wait_timeout(guard, Duration::from_millis(ms.into()));
        result.map(flag).map_err(|poisoned| PoisonError::new(flag(poisoned.into_inner())))
    }

    #[track_caller]
    fn wait_timed<'a, T>(&self, guard: MutexGuard<'a, T>, deadline: Time) -> Timed<'a, T> {
        // SAFETY: the guard holds the lock.
        let result = unsafe { self.wait_until(&guard.mutex.raw, deadline) };
        guard.mutex.poison.check((guard, result))
    }

    /// Unlocks `mutex`, waits, and locks it again. It never unwinds, because the caller's guard would then unlock what
    /// it does not hold.
    ///
    /// # Safety
    /// The caller must hold `mutex`.
    #[track_caller]
    unsafe fn wait_until(&self, mutex: &RawMutex, deadline: Time) -> WaitTimeoutResult {
        let section = Section::enter();
        // `wait_in_list` would not do: the mutex must be unlocked between joining the list and parking.
        let waiter = Waiter::sole(&section, Wait::new(WaitReason::Condvar, deadline));
        let node = WaitNode::new(&waiter, 0, ());
        let mut waiters = self.waiters.lock(&section);
        // SAFETY: the node is new, and we go on only after a notifier or we ourselves have removed it.
        unsafe { waiters.push_back(&node) };
        self.may_have_waiters.store(true, Relaxed);
        drop(waiters);
        // SAFETY: passed on to the caller.
        unsafe { mutex.unlock_within(&section) };
        let timed_out = waiter.park(&section) == Outcome::TimedOut;
        if timed_out {
            let mut waiters = self.waiters.lock(&section);
            // SAFETY: this is the list that the node went into.
            unsafe { waiters.remove(&node) };
        }
        drop(section);
        mutex.lock(WaitReason::Mutex, false);
        WaitTimeoutResult(timed_out)
    }

    /// Wakes the oldest waiter, if there is one.
    #[inline]
    #[doc(alias = "Signal")]
    pub fn notify_one(&self) {
        scheduling_point();
        if self.may_have_waiters.load(Relaxed) {
            self.notify(1);
        }
    }

    /// Wakes every waiter.
    #[inline]
    #[doc(alias = "Broadcast")]
    pub fn notify_all(&self) {
        scheduling_point();
        if self.may_have_waiters.load(Relaxed) {
            self.notify(usize::MAX);
        }
    }

    fn notify(&self, most: usize) {
        let section = Section::enter();
        let mut wakeups = Wakeups::new();
        let mut waiters = self.waiters.lock(&section);
        waiters.claim_many(most, &mut wakeups, |_, _| true);
        self.may_have_waiters.store(!waiters.is_empty(), Relaxed);
        drop(waiters);
        wakeups.wake(&section);
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}

impl std::panic::UnwindSafe for Condvar {}
impl std::panic::RefUnwindSafe for Condvar {}
