//! Mutual exclusion.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::poison::{PanicCheck, Poison};
use super::raw_mutex::RawMutex;
use crate::sched::WaitReason;

/// A value that one goroutine or thread at a time may use, as in [`std::sync::Mutex`].
///
/// Waiters are served most urgent first, and then oldest first. A newcomer may overtake them, but not one that has
/// waited for a millisecond and already lost once. The guard may be held across any blocking call.
///
/// ```
/// let names = gosched::sync::Mutex::new(Vec::new());
/// gosched::scope(|s| {
///     s.go(|| names.lock().unwrap().push("one"));
///     s.go(|| names.lock().unwrap().push("two"));
/// });
/// assert_eq!(names.into_inner().unwrap().len(), 2);
/// ```
pub struct Mutex<T: ?Sized> {
    pub(super) raw: RawMutex,
    pub(super) poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lends the value to one caller at a time.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

poisonable_cell!(Mutex, try_lock);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    #[inline]
    pub const fn new(value: T) -> Mutex<T> {
        Mutex { raw: RawMutex::new(), poison: Poison::new(), value: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. The guard comes inside an error if the lock is poisoned.
    ///
    /// # Panics
    /// With a [`Deadlock`](crate::Deadlock), if the wait could never end, as when the caller holds the lock already.
    #[inline]
    #[track_caller]
    #[doc(alias = "Lock")]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.raw.lock(WaitReason::Mutex, true);
        self.guard()
    }

    /// Takes the lock if it is free.
    #[inline]
    #[track_caller]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        if self.raw.try_lock() { Ok(self.guard()?) } else { Err(TryLockError::WouldBlock) }
    }

    /// For a caller that has just taken the lock.
    #[inline(always)]
    fn guard(&self) -> LockResult<MutexGuard<'_, T>> {
        self.poison.check(MutexGuard {
            mutex: self,
            panic_check: PanicCheck::begin(),
            _stays_with_its_owner: PhantomData,
        })
    }
}

/// Access to a [`Mutex`]'s value. Dropping it unlocks.
///
/// It stays with the goroutine that locked, which is how the mutex knows its owner:
///
/// ```compile_fail,E0277
/// static LOCK: gosched::sync::Mutex<()> = gosched::sync::Mutex::new(());
/// let guard = LOCK.lock().unwrap();
/// gosched::go(move || drop(guard));
/// ```
#[must_use = "the mutex is unlocked when this is dropped"]
#[clippy::has_significant_drop]
#[doc(alias = "Unlock")]
pub struct MutexGuard<'a, T: ?Sized + 'a> {
    pub(super) mutex: &'a Mutex<T>,
    panic_check: PanicCheck,
    _stays_with_its_owner: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives only a shared reference.
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

format_as_target!(MutexGuard);

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.panic_check.end(&self.mutex.poison);
        // SAFETY: the guard holds the lock.
        unsafe { self.mutex.raw.unlock() };
    }
}
