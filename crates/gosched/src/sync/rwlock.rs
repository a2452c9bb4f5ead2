//! Many readers, or one writer.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::poison::{PanicCheck, Poison};
use super::raw_rwlock::{RawRwLock, Reading};

/// A value that many may read or one may change, as in [`std::sync::RwLock`].
///
/// Readers and writers take turns: a waiting writer shuts new readers out, and when it is done, all that came meanwhile
/// go before the next writer. So a reader that locks again can deadlock behind a writer, and that is reported. While
/// nobody writes, readers stop touching shared memory, and scale with the CPUs.
///
/// ```
/// let config = gosched::sync::RwLock::new(String::from("quiet"));
/// {
///     let first = config.read().unwrap();
///     let second = config.try_read().unwrap();
///     assert_eq!(*first, *second);
/// }
/// config.write().unwrap().push_str(" please");
/// ```
#[doc(alias = "RWMutex")]
pub struct RwLock<T: ?Sized> {
    raw: RawRwLock,
    poison: Poison,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lends the value to one writer or to many readers.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

poisonable_cell!(RwLock, try_read);

impl<T> RwLock<T> {
    /// An unlocked lock.
    #[inline]
    pub const fn new(value: T) -> RwLock<T> {
        RwLock { raw: RawRwLock::new(), poison: Poison::new(), value: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until no writer holds the lock or is next in line. The guard comes inside an error if the lock is
    /// poisoned.
    ///
    /// # Panics
    /// With a [`Deadlock`](crate::Deadlock), if the wait could never end.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "RLock")]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        let reading = self.raw.read();
        self.poison.check(self.read_guard(reading))
    }

    /// As [`read`](Self::read), unless that would wait.
    #[inline]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        let reading = self.raw.try_read().ok_or(TryLockError::WouldBlock)?;
        Ok(self.poison.check(self.read_guard(reading))?)
    }

    /// Waits until nobody else holds the lock. The guard comes inside an error if the lock is poisoned.
    ///
    /// # Panics
    /// With a [`Deadlock`](crate::Deadlock), if the wait could never end.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.raw.write();
        self.write_guard()
    }

    /// As [`write`](Self::write), unless that would wait.
    #[inline]
    #[track_caller]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        if self.raw.try_write() { Ok(self.write_guard()?) } else { Err(TryLockError::WouldBlock) }
    }

    #[inline(always)]
    fn read_guard(&self, reading: Reading) -> RwLockReadGuard<'_, T> {
        // SAFETY: it points into `self`.
        RwLockReadGuard { value: unsafe { NonNull::new_unchecked(self.value.get()) }, raw: &self.raw, reading }
    }

    #[inline(always)]
    fn write_guard(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.poison.check(RwLockWriteGuard {
            lock: self,
            panic_check: PanicCheck::begin(),
            _stays_with_its_owner: PhantomData,
        })
    }
}

/// Shared access to an [`RwLock`]'s value. Dropping it unlocks.
#[must_use = "the lock is released when this is dropped"]
#[clippy::has_significant_drop]
#[doc(alias = "RUnlock")]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    /// Not a reference, which would have to stay valid after the drop has unlocked. It also keeps the guard with its
    /// owner.
    value: NonNull<T>,
    raw: &'a RawRwLock,
    reading: Reading,
}

/// Exclusive access to an [`RwLock`]'s value. Dropping it unlocks.
#[must_use = "the lock is released when this is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized + 'a> {
    lock: &'a RwLock<T>,
    panic_check: PanicCheck,
    _stays_with_its_owner: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives only a shared reference.
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for RwLockWriteGuard<'_, T> {}

impl<T: ?Sized + RefUnwindSafe> UnwindSafe for RwLockReadGuard<'_, T> {}
impl<T: ?Sized + RefUnwindSafe> RefUnwindSafe for RwLockReadGuard<'_, T> {}

format_as_target!(RwLockReadGuard);
format_as_target!(RwLockWriteGuard);

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Keeps the lock for reading only, with no chance for another writer in between.
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        let lock = ManuallyDrop::new(guard).lock;
        // SAFETY: the guard held the lock for writing, and will not release it.
        lock.read_guard(unsafe { lock.raw.downgrade() })
    }
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock for reading.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock for writing.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock for writing.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock for reading.
        unsafe { self.raw.unlock_read(self.reading) };
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.panic_check.end(&self.lock.poison);
        // SAFETY: the guard holds the lock for writing.
        unsafe { self.lock.raw.unlock_write() };
    }
}
