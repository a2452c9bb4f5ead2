//! Copyable pointers to objects whose lifetimes no borrow can express.
//!
//! There are two kinds. A [`Stable`] points at something that outlasts all who can reach it, so following it is safe.
//! A [`Ref`] points at something that goes at a wake-up or at a goroutine's end, so each use must say why it has not.

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

/// Declares a pointer that stands for a `&T`, and an atomic cell for an optional one.
macro_rules! pointer {
    ($(#[$doc:meta])* $name:ident, $atomic:ident) => {
        $(#[$doc])*
        #[repr(transparent)]
        pub(crate) struct $name<T>(NonNull<T>);

        // SAFETY: it stands for a `&T`.
        unsafe impl<T: Sync> Send for $name<T> {}
        // SAFETY: it stands for a `&T`.
        unsafe impl<T: Sync> Sync for $name<T> {}

        impl<T> $name<T> {
            /// # Safety
            /// `pointer` must stay valid for as long as any copy is followed.
            #[inline]
            pub(crate) const unsafe fn new(pointer: NonNull<T>) -> Self {
                $name(pointer)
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

        impl<T> Clone for $name<T> {
            #[inline]
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> PartialEq for $name<T> {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        /// An optional pointer that other threads may read.
        pub(crate) struct $atomic<T>(AtomicPtr<T>);

        impl<T> $atomic<T> {
            pub(crate) const fn none() -> Self {
                $atomic(AtomicPtr::new(null_mut()))
            }

            #[inline]
            pub(crate) fn get(&self) -> Option<$name<T>> {
                // Acquire pairs with the release in `set`.
                NonNull::new(self.0.load(Ordering::Acquire)).map($name)
            }

            #[inline]
            pub(crate) fn set(&self, value: Option<$name<T>>) {
                // Release pairs with the acquires in `get` and `take`.
                self.0.store(value.map_or(null_mut(), |value| value.0.as_ptr()), Ordering::Release);
            }
        }
    };
}

pointer! {
    /// A pointer to a runtime, a scheduler, a P or an M, which last as long as the runtime, or to a G, which lasts until
    /// its slot is released.
    Stable, AtomicStable
}

pointer! {
    /// A pointer to something short-lived, such as a task or a node on a waiter's stack.
    Ref, AtomicRef
}

impl<T> Deref for Stable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: promised to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> AtomicStable<T> {
    pub(crate) fn take(&self) -> Option<Stable<T>> {
        // Acquire pairs with the release in `set`.
        NonNull::new(self.0.swap(null_mut(), Ordering::AcqRel)).map(Stable)
    }
}

impl<T> Ref<T> {
    /// # Safety
    /// What it points at must stay alive for `'a`.
    #[inline]
    pub(crate) unsafe fn get<'a>(self) -> &'a T {
        // SAFETY: as the caller promises.
        unsafe { self.0.as_ref() }
    }
}
