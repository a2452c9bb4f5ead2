//! Locks that know their owners, and the rest of Go's `sync`.
//!
//! [`Mutex`], [`RwLock`] and [`Condvar`] have the API and the poisoning of `std::sync`, so porting is a change of
//! import. std's own types work on goroutines too, `Once`, `Barrier` and `mpsc` included. What ours add is that a
//! [deadlock](crate::Deadlock) on them is found, and that a holder runs at the [priority](crate::Priority) of the most
//! urgent goroutine that waits for it.
//!
//! Goroutines of any runtime and plain threads may share everything here.
//!
//! ```
//! use gosched::sync::{Mutex, WaitGroup};
//!
//! static TOTAL: Mutex<u32> = Mutex::new(0);
//!
//! let group = WaitGroup::new();
//! for n in 1..=100 {
//!     group.go(move || *TOTAL.lock().unwrap() += n);
//! }
//! group.wait();
//! assert_eq!(*TOTAL.lock().unwrap(), 5050);
//! ```

// Each public type has a file of its name. `raw_mutex` and `raw_rwlock` are the locks without their values, `poison`
// remembers a holder's panic, and `policy/` has the heuristics. Owners, readers and queues are kept in `waitgraph/`.

/// Implements `Debug` and `Display` for a guard, as its value does.
macro_rules! format_as_target {
    ($guard:ident) => {
        format_as_target!($guard, Debug);
        format_as_target!($guard, Display);
    };
    ($guard:ident, $format:ident) => {
        impl<T: ?Sized + std::fmt::$format> std::fmt::$format for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

/// Implements what [`Mutex`] and [`RwLock`] have in common: all that needs no waiting.
macro_rules! poisonable_cell {
    ($lock:ident, $try_lock:ident) => {
        impl<T> $lock<T> {
            /// Gives the value back, inside an error if the lock is poisoned.
            pub fn into_inner(self) -> LockResult<T> {
                self.poison.check(self.value.into_inner())
            }
        }

        impl<T: ?Sized> $lock<T> {
            /// Reaches the value without locking, which the exclusive borrow makes safe.
            pub fn get_mut(&mut self) -> LockResult<&mut T> {
                self.poison.check(self.value.get_mut())
            }

            /// Whether a holder has panicked, or been ended by the deadlock detector, while it could change the value.
            pub fn is_poisoned(&self) -> bool {
                self.poison.is_set()
            }

            /// Declares the value sound again.
            pub fn clear_poison(&self) {
                self.poison.clear();
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                $lock::new(T::default())
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                $lock::new(value)
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut fields = f.debug_struct(stringify!($lock));
                match self.$try_lock() {
                    Ok(guard) => fields.field("data", &guard),
                    Err(TryLockError::Poisoned(error)) => fields.field("data", error.get_ref()),
                    Err(TryLockError::WouldBlock) => fields.field("data", &format_args!("<locked>")),
                };
                fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
            }
        }

        // Poisoning tells whoever comes after a panic.
        impl<T: ?Sized> std::panic::UnwindSafe for $lock<T> {}
        impl<T: ?Sized> std::panic::RefUnwindSafe for $lock<T> {}
    };
}

mod condvar;
mod group;
mod mutex;
mod poison;
mod policy;
mod pool;
mod raw_mutex;
mod raw_rwlock;
mod rwlock;
mod scoped_group;
mod semaphore;
mod single_flight;
mod wait_group;

#[doc(no_inline)]
pub use std::sync::{LockResult, PoisonError, TryLockError, TryLockResult};

pub use condvar::{Condvar, WaitTimeoutResult};
pub use group::Group;
pub use mutex::{Mutex, MutexGuard};
pub(crate) use pool::is_trimming;
pub use pool::{Pool, Pooled};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use scoped_group::ScopedGroup;
pub use semaphore::{AcquireError, OwnedPermit, Permit, Semaphore};
pub use single_flight::SingleFlight;
pub use wait_group::WaitGroup;
