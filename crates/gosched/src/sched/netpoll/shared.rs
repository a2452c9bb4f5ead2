//! The poller for futures that no scheduler runs, as on the thread back end. It has a thread of its own.

#![forbid(unsafe_code)]

use std::io;
use std::sync::{Mutex, PoisonError};

use super::{Events, Handler, Poller};
use crate::sched::os_thread::helpers;
use crate::sched::{Lock, Section, process_id};
use crate::sys::clock::Time;

/// Stands where a scheduler's number would.
pub(crate) fn number() -> u32 {
    u32::MAX - process_id()
}

/// With the [`number`] under which it was started. A forked child needs another.
static STARTED: Lock<Option<(u32, &'static Poller)>> = Lock::new(None);

/// None until it has been started.
pub(crate) fn get() -> Option<&'static Poller> {
    let started = *STARTED.lock(&Section::enter());
    started.filter(|&(started_under, _)| started_under == number()).map(|(_, poller)| poller)
}

/// The poller, whose events go to `handler`.
pub(crate) fn get_or_start(handler: Handler) -> io::Result<&'static Poller> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(poller) = get() {
        return Ok(poller);
    }
    let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(poller) = get() {
        return Ok(poller);
    }
    let poller = Poller::new();
    poller.open(&Section::enter(), handler)?;
    let poller = &*Box::leak(Box::new(poller));
    helpers::spawn(c"gosched-poller", move || {
        let mut events = Events::new();
        loop {
            poller.wait(Time::NEVER, &mut events);
            poller.dispatch(&mut events, &Section::enter());
        }
    })?;
    *STARTED.lock(&Section::enter()) = Some((number(), poller));
    Ok(poller)
}
