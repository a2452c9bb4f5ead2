//! Waiting for a descriptor's next event with any waker.
//!
//! The poller may run no user's code, so it calls only stackless goroutines' wakers. For any other, such a goroutine
//! waits in its place, and relays the wake-up.

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::Builder;
use crate::contain::TaskWaker;
use crate::fd::{Place, Want, Watch};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One task's wait after another. Dropping it calls the last one off.
#[derive(Default)]
pub(super) struct Waiting {
    place: Place,
    relay: Option<Relay>,
}

impl Waiting {
    /// As [`Place::wait`], for any waker. It may call the waker for no reason.
    #[inline]
    pub(super) fn wait(&mut self, watch: &Watch, want: Want, seen: u32, waker: &Waker) -> Poll<io::Result<()>> {
        if Place::accepts(waker) {
            self.relay = None;
            self.place.wait(watch, want, seen, waker)
        } else {
            self.place.leave();
            self.wait_through_relay(watch, want, seen, waker)
        }
    }

    fn wait_through_relay(&mut self, watch: &Watch, want: Want, seen: u32, waker: &Waker) -> Poll<io::Result<()>> {
        let waker = TaskWaker::clone_of(waker);
        if let Some(relay) = &self.relay {
            let mut state = lock(&relay.0);
            if let Some(error) = state.error.take() {
                return Poll::Ready(Err(error));
            }
            if let Some(target) = &mut state.target {
                // The relay has yet to pass on anything that has come since it began.
                let earlier = std::mem::replace(target, waker);
                drop((state, earlier));
                return Poll::Pending;
            }
        }
        self.relay = Some(Relay::start(*watch, want, seen, waker)?);
        Poll::Pending
    }
}

/// A goroutine that passes on one wake-up, and ends. Dropping this ends it early.
struct Relay(Arc<Mutex<RelayState>>);

struct RelayState {
    /// None once it has been called, or is no longer wanted.
    target: Option<TaskWaker>,
    /// The goroutine's own, once it waits.
    waker: Option<Waker>,
    error: Option<io::Error>,
}

impl Relay {
    fn start(watch: Watch, want: Want, seen: u32, target: TaskWaker) -> io::Result<Relay> {
        let shared = Arc::new(Mutex::new(RelayState { target: Some(target), waker: None, error: None }));
        let relay = Relay(shared.clone());
        let mut place = Place::default();
        Builder::new().go_async(poll_fn(move |context| {
            // The owner of the descriptor needs this lock before it can close that.
            let mut state = lock(&shared);
            if state.target.is_some() && state.waker.is_none() {
                state.waker = Some(context.waker().clone());
                state.error = std::task::ready!(place.wait(&watch, want, seen, context.waker())).err();
            }
            let target = state.target.take();
            drop(state);
            if let Some(target) = target {
                target.wake();
            }
            Poll::Ready(())
        }))?;
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        let target = state.target.take();
        let waker = state.waker.take();
        drop((state, target));
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
