//! Goroutines that fail together, borrow, and return values.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::{Arc, PoisonError};

use super::group::{Shared, new_limit};
use super::{Group, Mutex, Semaphore};
use crate::Scope;
use crate::context::Context;

impl<E: fmt::Display + Send> Group<E> {
    /// Runs `f`, which may start goroutines that borrow local data, and waits for them all. It returns their values in
    /// the order in which they were started, or else the first error.
    ///
    /// That error cancels the group's [context](ScopedGroup::context), whose [`cause`](Context::cause) has its message.
    ///
    /// ```
    /// use gosched::{context::Context, sync::Group};
    ///
    /// let texts = ["1", "2", "3"].map(String::from);
    /// let numbers = Group::scope(&Context::background(), |group| {
    ///     let group = group.limit(2);
    ///     for text in &texts {
    ///         group.go(|| text.parse::<u32>());
    ///     }
    /// });
    /// assert_eq!(numbers, Ok(vec![1, 2, 3]));
    /// ```
    ///
    /// # Panics
    /// Once all have ended, if `f` or one of the goroutines did, with its payload. A panic cancels the context too.
    #[track_caller]
    pub fn scope<'env, T, F>(parent: &Context, f: F) -> Result<Vec<T>, E>
    where
        F: for<'scope> FnOnce(ScopedGroup<'scope, 'env, T, E>),
        T: Send + 'env,
        E: 'env,
    {
        struct CancelOnPanic<'a, E>(Option<&'a Shared<E>>);
        impl<E> Drop for CancelOnPanic<'_, E> {
            fn drop(&mut self) {
                if let Some(shared) = self.0 {
                    shared.cancel.cancel();
                }
            }
        }
        let (context, cancel) = parent.with_cancel();
        let state = Arc::new(State { context, shared: Shared::new(cancel), values: Mutex::new(Vec::new()) });
        crate::scope(|scope| {
            let mut guard = CancelOnPanic(Some(&state.shared));
            f(ScopedGroup { scope, state: state.clone(), limit: None });
            guard.0 = None;
        });
        state.shared.finish()?;
        let values = std::mem::take(&mut *state.values());
        Ok(values.into_iter().flatten().collect())
    }
}

/// Starts the goroutines of a [`Group::scope`]. Give one of them a clone, and it can start more.
pub struct ScopedGroup<'scope, 'env, T, E> {
    scope: &'scope Scope<'scope, 'env>,
    state: Arc<State<T, E>>,
    limit: Option<Arc<Semaphore>>,
}

struct State<T, E> {
    context: Context,
    shared: Shared<E>,
    /// A place for each goroutine that has been started.
    values: Mutex<Vec<Option<T>>>,
}

impl<T, E> State<T, E> {
    fn values(&self) -> super::MutexGuard<'_, Vec<Option<T>>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'scope, T: Send + 'scope, E: fmt::Display + Send + 'scope> ScopedGroup<'scope, '_, T, E> {
    /// Lets at most `most` of the goroutines that the result and its clones start run at once.
    ///
    /// # Panics
    /// If it is zero.
    #[must_use]
    #[track_caller]
    pub fn limit(self, most: usize) -> Self {
        ScopedGroup { limit: Some(new_limit(most)), ..self }
    }

    /// The context that ends when one of the goroutines fails, or when [`Group::scope`] returns.
    pub fn context(&self) -> Context {
        self.state.context.clone()
    }

    /// Starts `f` as a goroutine of the group, first waiting for room under the limit.
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() -> Result<T, E> + Send + 'scope) {
        #[expect(clippy::manual_map, reason = "a closure would hide the caller's line from dumps")]
        let permit = match &self.limit {
            Some(limit) => Some(limit.acquire_owned()),
            None => None,
        };
        let state = self.state.clone();
        let mut values = state.values();
        let place = values.len();
        values.push(None);
        drop(values);
        self.scope.go(move || {
            let _permit = permit;
            state.shared.run(|| match f() {
                Ok(value) => {
                    state.values()[place] = Some(value);
                    Ok(())
                }
                Err(error) => {
                    let cause = error.to_string();
                    Err((error, Some(cause)))
                }
            });
        });
    }
}

impl<T, E> Clone for ScopedGroup<'_, '_, T, E> {
    fn clone(&self) -> Self {
        ScopedGroup { scope: self.scope, state: self.state.clone(), limit: self.limit.clone() }
    }
}

impl<T, E> fmt::Debug for ScopedGroup<'_, '_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedGroup").field("context", &self.state.context).finish_non_exhaustive()
    }
}
