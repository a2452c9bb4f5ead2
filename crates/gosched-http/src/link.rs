//! What a connection's task shares with its requests: their parent context, and counts of what is going on.
//!
//! The task reads the counts at the end of each poll, to choose its time limit. Whoever changes one from another task
//! then wakes it, and that wake-up orders the two.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use gosched::context::{Cancel, Context};
use hyper::body::Incoming;

use crate::roster::{Phase, Place};
use crate::settings::Settings;
use crate::{Peer, lock};

/// It keeps the connection's place in the roster, so a handler whose client has left still counts against the limit.
pub(crate) struct Link {
    pub(crate) context: Context,
    pub(crate) place: Place,
    cancel: Cancel,
    task: Waker,
    counts: [AtomicUsize; 3],
    pub(crate) is_http2: Flag,
    /// Since the task last looked, bytes have arrived.
    pub(crate) received: Flag,
    /// Since the task last looked, a request has begun.
    pub(crate) began_request: Flag,
    /// Since the task last looked, the client has taken some of what was waiting for it.
    pub(crate) sent: Flag,
    /// The last write found the socket full.
    pub(crate) is_write_blocked: Flag,
    /// The task is in a handler, and may be blocked there.
    pub(crate) is_in_handler: Flag,
    /// The client has closed its side. It may still be reading.
    pub(crate) has_hung_up: Flag,
    /// The client may still be sending a body that nobody will read.
    pub(crate) has_unread_body: Flag,
    /// Whoever had the stream has dropped it.
    pub(crate) is_released: Flag,
    /// What a handler left of a request's body, for the task to discard.
    pub(crate) leftover: Mutex<Option<Incoming>>,
    pub(crate) has_leftover: Flag,
    /// Keeps alive the context of the request that upgraded the connection.
    upgrader: Mutex<Option<Cancel>>,
}

/// What a connection counts.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    /// Reasons why it is not idle: responses and request bodies that have not ended.
    Busy,
    /// Requests for which the application's code is still running, even if nobody waits for the answer.
    Running,
    /// Pieces of responses that hyper has, and has not written.
    Unsent,
}

impl Link {
    pub(crate) fn new(place: Place, task: Waker, peer: Peer) -> Arc<Link> {
        place.enlist(task.clone());
        let (context, cancel) = place.roster.context.with_cancel();
        Arc::new(Link {
            context: context.with_value(peer),
            place,
            cancel,
            task,
            counts: Default::default(),
            is_http2: Flag::default(),
            received: Flag::default(),
            began_request: Flag::default(),
            sent: Flag::default(),
            is_write_blocked: Flag::default(),
            is_in_handler: Flag::default(),
            has_hung_up: Flag::default(),
            has_unread_body: Flag::default(),
            is_released: Flag::default(),
            leftover: Mutex::default(),
            has_leftover: Flag::default(),
            upgrader: Mutex::default(),
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.place.roster.settings
    }

    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.place.roster.has_reached(phase)
    }

    pub(crate) fn wake(&self) {
        self.task.wake_by_ref();
    }

    /// Ends the context of each of its requests, and of those to come.
    pub(crate) fn end_contexts(&self, cause: &'static str) {
        self.cancel.cancel_with_cause(cause);
    }

    pub(crate) fn keep_upgrader(&self, cancel: Option<Cancel>) {
        *lock(&self.upgrader) = cancel;
    }

    pub(crate) fn count(&self, count: Count) -> usize {
        // Acquire pairs with the release in `Hold::drop`, so that flags set before that are seen.
        self.counts[count as usize].load(Acquire)
    }

    pub(crate) fn hold(self: &Arc<Link>, count: Count) -> Hold {
        self.counts[count as usize].fetch_add(1, Relaxed);
        Hold { link: self.clone(), count }
    }
}

/// Adds one to a count for as long as it lives.
pub(crate) struct Hold {
    pub(crate) link: Arc<Link>,
    count: Count,
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Release pairs with the acquire in `Link::count`.
        self.link.counts[self.count as usize].fetch_sub(1, Release);
    }
}

#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    /// Clears it, and says whether it was set. A `set` from another task at the same moment counts as an earlier one.
    pub(crate) fn take(&self) -> bool {
        let was_set = self.get();
        if was_set {
            self.0.store(false, Relaxed);
        }
        was_set
    }
}
