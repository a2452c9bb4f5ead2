//! A server's list of its connections: for counting them, telling them of a shutdown, and waiting for them.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;
use std::time::Duration;

use gosched::context::{Cancel, Context};
use slab::Slab;

use crate::lock;
use crate::memory::Buffers;
use crate::settings::Settings;

/// How many connections past the limit may be open at once, in order to be told so.
const MAX_TURNED_AWAY: usize = 64;

/// How long a shutdown waits for handlers after it has ended their contexts. It cannot stop one that takes no notice.
const TIME_TO_UNWIND: Duration = Duration::from_secs(1);

/// How far a server has got with shutting down.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Serving,
    /// Requests may finish.
    Draining,
    /// The grace period is over.
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Served,
    /// It is past the limit, and gets a refusal.
    TurnedAway,
}

pub(crate) struct Roster {
    pub(crate) settings: Settings,
    /// The parent of the connections' contexts.
    pub(crate) context: Context,
    pub(crate) buffers: Arc<Buffers>,
    cancel: Cancel,
    limit: usize,
    /// Written before `members` is locked to wake them. So a member is woken, or enlists later and sees the new phase.
    phase: AtomicU8,
    members: Mutex<Members>,
    emptied: Condvar,
}

#[derive(Default)]
struct Members {
    wakers: Slab<Waker>,
    turned_away: usize,
}

impl Roster {
    pub(crate) fn new(settings: Settings, values: &Context, limit: usize) -> Arc<Roster> {
        let (context, cancel) = values.without_cancel().with_cancel();
        let phase = AtomicU8::new(Phase::Serving as u8);
        Arc::new(Roster {
            settings,
            context,
            buffers: Arc::default(),
            cancel,
            limit,
            phase,
            members: Mutex::default(),
            emptied: Condvar::new(),
        })
    }

    /// A place for a new connection, unless there is no room even to refuse it.
    pub(crate) fn admit(self: &Arc<Roster>) -> Option<Place> {
        let mut members = lock(&self.members);
        let admission = if members.wakers.len() - members.turned_away < self.limit {
            Admission::Served
        } else if members.turned_away < MAX_TURNED_AWAY {
            members.turned_away += 1;
            Admission::TurnedAway
        } else {
            return None;
        };
        let key = members.wakers.insert(Waker::noop().clone());
        Some(Place { roster: self.clone(), key, admission })
    }

    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) >= phase as u8
    }

    /// Lets requests finish within the grace period, and then ends the rest.
    pub(crate) fn shut_down(&self) {
        self.enter(Phase::Draining);
        self.wait_until_empty(self.settings.grace_period);
        self.enter(Phase::Closed);
        self.cancel.cancel_with_cause("the server has shut down");
        self.wait_until_empty(TIME_TO_UNWIND);
    }

    fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        let wakers = Vec::from_iter(lock(&self.members).wakers.iter().map(|(_, waker)| waker.clone()));
        wakers.into_iter().for_each(Waker::wake);
    }

    fn wait_until_empty(&self, limit: Duration) {
        drop(self.emptied.wait_timeout_while(lock(&self.members), limit, |members| !members.wakers.is_empty()));
    }
}

/// A connection's entry in the roster. Dropping it makes room for another.
pub(crate) struct Place {
    pub(crate) roster: Arc<Roster>,
    pub(crate) admission: Admission,
    key: usize,
}

impl Place {
    /// Has `waker` woken at each later change of phase.
    pub(crate) fn enlist(&self, waker: Waker) {
        lock(&self.roster.members).wakers[self.key] = waker;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut members = lock(&self.roster.members);
        members.wakers.remove(self.key);
        if self.admission == Admission::TurnedAway {
            members.turned_away -= 1;
        }
        if members.wakers.is_empty() && self.roster.has_reached(Phase::Draining) {
            self.roster.emptied.notify_all();
        }
    }
}
