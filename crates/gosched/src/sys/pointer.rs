//! Copyable pointers to the scheduler's long-lived objects, whose lifetimes no borrow can express.

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A shared reference whose validity is a rule of the scheduler: a P or an M lives as long as its runtime, a G until
/// its slot is released, and a task until its goroutine ends.
#[repr(transparent)]
pub(crate) struct Ref<T>(NonNull<T>);

// SAFETY: it stands for a `&T`.
unsafe impl<T: Sync> Send for Ref<T> {}
// SAFETY: it stands for a `&T`.
unsafe impl<T: Sync> Sync for Ref<T> {}

impl<T> Ref<T> {
    /// # Safety
    /// `pointer` must stay valid for as long as any copy is dereferenced.
    #[inline]
    pub(crate) const unsafe fn new(pointer: NonNull<T>) -> Ref<T> {
        Ref(pointer)
    }

    #[inline]
    pub(crate) fn as_ptr(self) -> NonNull<T> {
        self.0
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.0.as_ptr() as usize
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: promised to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> PartialEq for Ref<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// An `Option<Ref<T>>` that other threads may read.
pub(crate) struct AtomicRef<T>(AtomicPtr<T>);

impl<T> AtomicRef<T> {
    pub(crate) const fn none() -> Self {
        AtomicRef(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Ref<T>> {
        // Acquire pairs with the release in `set`.
        NonNull::new(self.0.load(Ordering::Acquire)).map(Ref)
    }

    pub(crate) fn take(&self) -> Option<Ref<T>> {
        // Acquire pairs with the release in `set`.
        NonNull::new(self.0.swap(null_mut(), Ordering::AcqRel)).map(Ref)
    }

    #[inline]
    pub(crate) fn set(&self, value: Option<Ref<T>>) {
        // Release pairs with the acquire in `get`.
        self.0.store(value.map_or(null_mut(), |value| value.0.as_ptr()), Ordering::Release);
    }
}
