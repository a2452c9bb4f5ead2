//! Goroutines that keep one M to themselves.
//!
//! When a pinned goroutine stops, its M gives the P away and sleeps. Whoever later takes the goroutine from a queue
//! passes its own P to that M.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use crate::sched::{G, Section, Worker};

/// Pins the calling goroutine to its thread. Pins are counted.
#[doc(alias = "LockOSThread")]
pub(crate) fn pin(_: &Section) {
    let g = G::current();
    // A signal handler's section has no M, though the goroutine is on one. So this asks the G.
    if let Some(m) = g.m.get()
        && g.is_slot()
    {
        g.pins.set(g.pins.get() + 1);
        g.pinned.store(true, Relaxed);
        m.local().pinned.set(Some(g));
    }
}

pub(crate) fn unpin(_: &Section) {
    let g = G::current();
    let Some(m) = g.m.get() else { return };
    let Some(pins) = g.pins.get().checked_sub(1) else { return };
    g.pins.set(pins);
    if pins == 0 {
        g.pinned.store(false, Relaxed);
        m.local().pinned.set(None);
    }
}

/// Follows the end of a goroutine that is pinned. Its thread may have been changed in any way, so that exits.
#[cold]
pub(in crate::sched) fn end_while_pinned(worker: &Worker) {
    let g = G::current();
    g.pins.set(0);
    g.pinned.store(false, Relaxed);
    worker.m().local().pinned.set(None);
    worker.m().local().must_exit.set(true);
}
