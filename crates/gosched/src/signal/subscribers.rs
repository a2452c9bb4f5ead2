//! Who wants which signal, and the thread that tells them.
//!
//! The thread lives while there are subscribers. It is not listed among the runtime's helpers, so that the searches for
//! deadlocks take it for one of the program's own, which may yet wake somebody.

#![forbid(unsafe_code)]

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::catcher::{self, Catcher};
use super::number::SIGNALS;
use super::{Signal, bell};
use crate::sched::{as_thread, sim};
use crate::sys::thread::spawn_background;

/// Async tasks' wakers run on the thread.
const STACK_BYTES: usize = 1 << 20;

/// The signals that have been caught and not yet delivered. The bell orders the handler's write with the thread's read.
static PENDING: [AtomicBool; SIGNALS] = [const { AtomicBool::new(false) }; _];

static TABLE: Mutex<Table> = Mutex::new(Table { caught: BTreeMap::new(), thread_is_in: None });

/// What a subscriber made of a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Taken,
    /// Its time had run out before the signal came, which nobody had noticed.
    Expired,
}

type Deliver = Arc<dyn Fn(Signal) -> Delivery + Send + Sync>;

struct Table {
    caught: BTreeMap<Signal, Caught>,
    /// The process in which the thread is running.
    thread_is_in: Option<u32>,
}

struct Caught {
    _catcher: Catcher,
    /// Keyed by [`Subscription::key`], and never empty.
    subscribers: BTreeMap<usize, Deliver>,
}

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has signals caught until it is dropped.
pub(crate) struct Subscription {
    deliver: Deliver,
    /// Those that it is in the table for.
    signals: Vec<Signal>,
}

impl Subscription {
    /// `deliver` is called on the thread, with no lock held. One last call may come after the subscription has gone.
    pub(crate) fn new(
        signals: BTreeSet<Signal>,
        deliver: impl Fn(Signal) -> Delivery + Send + Sync + 'static,
    ) -> io::Result<Subscription> {
        if signals.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "cannot subscribe to an empty list of signals"));
        }
        signals.iter().try_for_each(|signal| signal.check())?;
        let mut subscription = Subscription { deliver: Arc::new(deliver), signals: Vec::new() };
        if !sim::is_active() {
            subscription.enter(signals)?;
        }
        Ok(subscription)
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.deliver).addr()
    }

    fn enter(&mut self, signals: BTreeSet<Signal>) -> io::Result<()> {
        let mut table = table();
        bell::prepare()?;
        for signal in signals {
            let caught = match table.caught.entry(signal) {
                Entry::Occupied(caught) => caught.into_mut(),
                Entry::Vacant(place) => {
                    PENDING[signal.number() as usize].store(false, Relaxed);
                    place.insert(Caught { _catcher: Catcher::install(signal)?, subscribers: BTreeMap::new() })
                }
            };
            caught.subscribers.insert(self.key(), self.deliver.clone());
            self.signals.push(signal);
        }
        if table.thread_is_in != Some(std::process::id()) {
            as_thread(|| spawn_background(c"gosched-signals", STACK_BYTES, deliver_while_wanted))?;
            table.thread_is_in = Some(std::process::id());
        }
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.signals.is_empty() {
            return;
        }
        let mut table = table();
        for signal in &self.signals {
            if let Entry::Occupied(mut caught) = table.caught.entry(*signal) {
                caught.get_mut().subscribers.remove(&self.key());
                if caught.get().subscribers.is_empty() {
                    caught.remove();
                }
            }
        }
        if table.caught.is_empty() {
            bell::ring();
        }
    }
}

/// For the signal handler.
pub(super) fn note_caught(signal: Signal) {
    PENDING[signal.number() as usize].store(true, Relaxed);
    bell::ring();
}

fn deliver_while_wanted() {
    loop {
        bell::wait();
        let mut table = table();
        if table.caught.is_empty() {
            table.thread_is_in = None;
            return;
        }
        let pending = table.caught.iter().filter(|(signal, _)| PENDING[signal.number() as usize].swap(false, Relaxed));
        let due = pending.map(|(&signal, caught)| (signal, Vec::from_iter(caught.subscribers.values().cloned())));
        let due = Vec::from_iter(due);
        drop(table);
        for (signal, subscribers) in due {
            let takers = subscribers.iter().filter(|deliver| deliver(signal) == Delivery::Taken).count();
            if takers == 0 {
                catcher::act_by_default(signal);
            }
        }
    }
}
