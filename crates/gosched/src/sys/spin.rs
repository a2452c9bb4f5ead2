//! The lock that guards the runtime's own short critical sections.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::clock::Time;
use super::{futex, raw};

/// Waits for another thread to finish a few instructions: spins, then gives the CPU up in case that thread needs it.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    /// Where a wait for a lock begins. Looking sooner would take the cache line from a holder that could otherwise get
    /// through a run of operations without a miss.
    const FIRST_LOCK_ROUND: u32 = 4;
    /// The round at which spinning gives way to yielding.
    const SPIN_ROUNDS: u32 = 8;
    /// The round at which yielding gives way to sleeping.
    pub(super) const YIELD_ROUNDS: u32 = 24;

    /// For a caller that has just found a lock taken.
    pub(crate) fn for_lock() -> Backoff {
        Backoff(Backoff::FIRST_LOCK_ROUND)
    }

    pub(crate) fn wait(&mut self) {
        if self.0 < Self::SPIN_ROUNDS {
            for _ in 0..2 << self.0 {
                std::hint::spin_loop();
            }
        } else if self.0 < Self::YIELD_ROUNDS {
            raw::yield_cpu();
        } else {
            // Yielding never lets a thread of lower kernel priority run.
            futex::sleep_until(Time::real() + Duration::from_micros(50));
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// Spins until `done` or `deadline`, and returns the time.
pub(crate) fn spin_until(deadline: Time, done: impl Fn() -> bool) -> Time {
    loop {
        for _ in 0..4 {
            std::hint::spin_loop();
        }
        let now = Time::real();
        if now >= deadline || done() {
            return now;
        }
    }
}

/// A lock that costs one atomic operation, because nobody sleeps on it and so unlocking is a plain store.
///
/// A goroutine must not be switched out while it holds one: above the scheduler, use `sched::Lock`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct SpinLock<T> {
    /// Set and cleared by the holder.
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lends the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        SpinLock { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_after_waiting())
    }

    /// Takes the lock, for a caller that has just found it taken.
    #[inline]
    pub(crate) fn lock_after_waiting(&self) -> SpinGuard<'_, T> {
        lock_contended(&self.locked);
        SpinGuard(self, std::marker::PhantomData)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        // Acquire pairs with the release in the guard's drop.
        if self.locked.swap(true, Acquire) { None } else { Some(SpinGuard(self, std::marker::PhantomData)) }
    }
}

#[cold]
fn lock_contended(locked: &AtomicBool) {
    let mut backoff = Backoff::for_lock();
    loop {
        backoff.wait();
        // Acquire pairs with the release in the guard's drop.
        if !locked.load(Relaxed) && !locked.swap(true, Acquire) {
            return;
        }
    }
}

pub(crate) struct SpinGuard<'a, T>(&'a SpinLock<T>, std::marker::PhantomData<&'a mut T>);

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the next holder's acquire.
        self.0.locked.store(false, Release);
    }
}
