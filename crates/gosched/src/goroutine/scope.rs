//! Goroutines that borrow.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::{fmt, io, thread};

use super::runtime::current;
use super::spawn::expect_spawned;
use super::{Builder, GoroutineId, JoinHandle};
use crate::contain::discard;
use crate::sched::{Section, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::join::ScopeCount;

/// Runs `f`, which may start goroutines that borrow local data, and waits for them all before it returns.
///
/// ```
/// let text = "borrowed, not moved";
/// let mut words = 0;
/// let mut bytes = 0;
/// gosched::scope(|s| {
///     s.go(|| words = text.split(' ').count());
///     s.go(|| bytes = text.len());
/// });
/// assert_eq!((words, bytes), (3, 19));
/// ```
///
/// # Panics
/// Once all have ended, if `f` panicked, or if one of the goroutines did and was not joined.
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let scope = Scope { count: ScopeCount::default(), scope: PhantomData, env: PhantomData };
    let result = catch_unwind(AssertUnwindSafe(|| f(&scope)));
    scope.count.wait_until_empty(Wait::new(WaitReason::Scope, Time::NEVER));
    match result {
        Err(panic) => resume_unwind(panic),
        Ok(value) if scope.count.has_unjoined_panics() => {
            discard(value);
            panic!("a scoped goroutine panicked")
        }
        Ok(value) => value,
    }
}

/// Starts goroutines that may borrow anything that outlives the call to [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    count: ScopeCount,
    /// Both are invariant, so that neither can be shortened to let a shorter borrow in.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'scope> Scope<'scope, '_> {
    /// Starts `f` as [`go`](crate::go) does, but `f` may borrow.
    #[inline]
    #[track_caller]
    #[doc(alias = "spawn")]
    pub fn go<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        expect_spawned(Builder::new().go_scoped(self, f))
    }
}

impl Builder {
    /// Starts `f` as [`Builder::go`] does, but in a [`scope`].
    #[inline]
    #[track_caller]
    pub fn go_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        /// Takes the count back unless the goroutine starts, even if dropping its closure then panics.
        struct Reservation(Ref<ScopeCount>);
        impl Drop for Reservation {
            fn drop(&mut self) {
                // SAFETY: a reservation stands for one call of `enter`, for a goroutine that has not started.
                unsafe { ScopeCount::leave(self.0, &Section::enter(), false) };
            }
        }
        let runtime = current()?;
        let count = &scope.count;
        count.enter();
        // SAFETY: `scope` does not return, and so 'scope does not end, until everything counted has left.
        let handle = unsafe {
            let reservation = Reservation(Ref::new(NonNull::from(count)));
            let handle = self.spawn(runtime, Some(reservation.0), f)?;
            std::mem::forget(reservation);
            handle
        };
        Ok(ScopedJoinHandle { handle, count })
    }
}

/// The right to wait for a goroutine of a [`scope`] and take its result.
pub struct ScopedJoinHandle<'scope, T> {
    handle: JoinHandle<T>,
    count: &'scope ScopeCount,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits as [`JoinHandle::join`] does. A panic that is returned here no longer makes the scope panic.
    #[inline]
    #[track_caller]
    pub fn join(self) -> thread::Result<T> {
        let result = self.handle.join();
        if result.is_err() {
            self.count.note_panic_joined();
        }
        result
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// What [`id`](crate::id) returns inside the goroutine.
    pub fn id(&self) -> GoroutineId {
        self.handle.id()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.count.running();
        f.debug_struct("Scope").field("running", &running).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}
