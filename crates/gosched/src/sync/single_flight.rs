//! One call on behalf of all who want the same thing at the same time.

#![forbid(unsafe_code)]

use std::borrow::Borrow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, PoisonError};

use super::{Mutex, MutexGuard, WaitGroup};
use crate::contain::panic_text;
use crate::context::{self, Cancel, Context};

/// Merges calls that have the same key and overlap in time, so that a missing cache entry is fetched once, and not by
/// every request. It remembers nothing: a call that comes after the answer runs again. Clones share their calls.
///
/// Every caller gets a clone of the value. To share an error that cannot be cloned, put it in an `Arc`.
///
/// ```
/// use gosched::sync::SingleFlight;
///
/// # fn load_from_database(id: u32) -> String { format!("user {id}") }
/// let users = SingleFlight::new();
/// gosched::scope(|s| {
///     for _ in 0..100 {
///         s.go(|| assert_eq!(users.run(7, || load_from_database(7)), "user 7"));
///     }
/// });
/// ```
#[doc(alias = "singleflight")]
pub struct SingleFlight<K, V>(Arc<Mutex<HashMap<K, Listed<V>>>>);

/// A call that may still be joined.
struct Listed<V> {
    flight: Arc<Flight<V>>,
    /// How many have joined it and not given up.
    callers: usize,
}

struct Flight<V> {
    /// The value, or the text of the panic. It is there once `landed` is at zero.
    outcome: Mutex<Option<Result<V, String>>>,
    landed: WaitGroup,
    /// Ends the function's context. Each caller that waits has a share in it, so it goes with the last of them.
    interest: std::sync::Weak<Cancel>,
}

/// One caller's part in a flight.
struct Seat<V> {
    flight: Arc<Flight<V>>,
    _interest: Option<Arc<Cancel>>,
    /// For the first caller, which is to have the function called: its context.
    to_lead: Option<Context>,
}

impl<K, V> SingleFlight<K, V> {
    /// One with no calls in progress.
    pub fn new() -> SingleFlight<K, V> {
        SingleFlight(Arc::default())
    }

    fn flights(&self) -> MutexGuard<'_, HashMap<K, Listed<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Eq + Hash + Clone, V: Clone> SingleFlight<K, V> {
    /// Calls `f`, unless a call for `key` is in progress. Then it waits for that one's value instead. `f` must not ask
    /// for its own key, or it waits for itself.
    ///
    /// # Panics
    /// If the function does. The caller that ran it gets its payload, and the others a panic with its message.
    #[track_caller]
    #[doc(alias = "Do")]
    pub fn run(&self, key: K, f: impl FnOnce() -> V) -> V {
        let seat = self.join(&Context::background(), key.clone());
        if seat.to_lead.is_some() {
            self.lead(&key, &seat.flight, f);
        }
        seat.flight.landed.wait();
        seat.flight.value()
    }

    /// As [`run`](Self::run), but the caller gives up when `ctx` ends, and the call goes on for the others. So `f` runs
    /// on a goroutine of its own. Its context has the values of `ctx`, and ends once every caller has given up. The next
    /// caller then starts afresh.
    ///
    /// ```
    /// use gosched::context::{Context, Error};
    /// use std::time::Duration;
    ///
    /// let lookups = gosched::sync::SingleFlight::new();
    /// let (request, _cancel) = Context::background().with_timeout(Duration::from_millis(5));
    /// let answer = lookups.run_context(&request, "slow", |ctx| ctx.sleep(Duration::from_secs(3600)).is_ok());
    /// assert_eq!(answer, Err(Error::DeadlineExceeded));
    /// ```
    ///
    /// # Panics
    /// If the function does, with its message.
    #[track_caller]
    #[doc(alias = "DoChan")]
    pub fn run_context<F>(&self, ctx: &Context, key: K, f: F) -> Result<V, context::Error>
    where
        F: FnOnce(Context) -> V + Send + 'static,
        K: Send + 'static,
        V: Send + 'static,
    {
        ctx.check()?;
        let mut seat = self.join(ctx, key.clone());
        if let Some(own_context) = seat.to_lead.take() {
            let flights = self.clone();
            let flight = seat.flight.clone();
            let own_key = key.clone();
            if let Err(error) = crate::Builder::new().go(move || flights.lead(&own_key, &flight, || f(own_context))) {
                self.lead(&key, &seat.flight, || panic!("gosched: cannot start a goroutine: {error}"));
            }
        }
        if let Err(error) = seat.flight.landed.wait_context(ctx) {
            self.unlist_if(&key, &seat.flight, |listed| {
                listed.callers -= 1;
                listed.callers == 0
            });
            return Err(error);
        }
        Ok(seat.flight.value())
    }

    /// Makes the next call for `key` run its own function, as when the data has changed since the one in progress began.
    /// Those who already wait for that one still get its value.
    pub fn forget<Q: Eq + Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        let _forgotten = self.flights().remove_entry(key);
    }

    fn join(&self, ctx: &Context, key: K) -> Seat<V> {
        match self.flights().entry(key) {
            Entry::Occupied(mut listed) => {
                listed.get_mut().callers += 1;
                let flight = listed.get().flight.clone();
                Seat { _interest: flight.interest.upgrade(), flight, to_lead: None }
            }
            Entry::Vacant(place) => {
                let (own_context, cancel) = ctx.without_cancel().with_cancel();
                let interest = Arc::new(cancel);
                let landed = WaitGroup::new();
                landed.add(1);
                let flight =
                    Arc::new(Flight { outcome: Mutex::new(None), landed, interest: Arc::downgrade(&interest) });
                place.insert(Listed { flight: flight.clone(), callers: 1 });
                Seat { flight, _interest: Some(interest), to_lead: Some(own_context) }
            }
        }
    }

    /// Calls `f`, and tells the flight's callers what came of it. A panic then goes on.
    fn lead(&self, key: &K, flight: &Arc<Flight<V>>, f: impl FnOnce() -> V) {
        let (outcome, panic) = match catch_unwind(AssertUnwindSafe(f)) {
            Ok(value) => (Ok(value), None),
            Err(payload) => (Err(panic_text(&*payload).to_owned()), Some(payload)),
        };
        *flight.outcome() = Some(outcome);
        self.unlist_if(key, flight, |_| true);
        flight.landed.done();
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }

    /// Shows `is_over` the flight's entry if it still has one, and removes that if told to.
    fn unlist_if(&self, key: &K, flight: &Arc<Flight<V>>, is_over: impl FnOnce(&mut Listed<V>) -> bool) {
        let mut flights = self.flights();
        if flights.get_mut(key).filter(|listed| Arc::ptr_eq(&listed.flight, flight)).is_some_and(is_over) {
            flights.remove(key);
        }
    }
}

impl<V: Clone> Flight<V> {
    fn outcome(&self) -> MutexGuard<'_, Option<Result<V, String>>> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    fn value(&self) -> V {
        let outcome = self.outcome().clone();
        match outcome.expect("the flight has landed") {
            Ok(value) => value,
            Err(text) => panic!("the call that a SingleFlight shared has panicked: {text}"),
        }
    }
}

impl<K, V> Clone for SingleFlight<K, V> {
    fn clone(&self) -> Self {
        SingleFlight(self.0.clone())
    }
}

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        SingleFlight::new()
    }
}

impl<K, V> fmt::Debug for SingleFlight<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_progress = self.flights().len();
        f.debug_struct("SingleFlight").field("in_progress", &in_progress).finish()
    }
}
