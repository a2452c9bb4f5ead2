//! Recovering after a library has run out of ids for threads, as `sharded-slab` does at 4,096.
//!
//! Such a library keeps an id in a thread-local, and takes it back in that thread-local's destructor. It also hands out
//! ids that it cannot use. Reusing slots would keep a program failing after its crowd of goroutines has gone, so:
//!
//! - A slot that is older than the last shortage retires when its goroutine ends, which gives its id back at once.
//! - A slot with an unusable id is set aside. Retiring it would only pass that id to the next slot to ask for one.

use std::cell::Cell;

use crate::sched::G;
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::memory;

/// Whoever meets a shortage writes it. It orders nothing: a slot that reads an old value retires a goroutine later.
static LAST: AtomicTime = AtomicTime::new(Time::ZERO);

thread_local!(static HAS_UNUSABLE_ID: Cell<bool> = const { Cell::new(false) });

/// Notes that the caller could not get an id that works.
pub(crate) fn note() {
    LAST.set(Time::real());
}

/// Keeps the caller's slot from running another goroutine, and from running its destructors while others run.
pub(crate) fn note_unusable_id() {
    HAS_UNUSABLE_ID.set(true);
    note();
}

/// When the last shortage was, or zero.
#[inline(always)]
pub(in crate::sched) fn last() -> Time {
    LAST.get()
}

pub(in crate::sched) fn caller_has_unusable_id() -> bool {
    HAS_UNUSABLE_ID.get()
}

/// Gives back the pages of the calling slot's stack that lie below its frames. A panic has touched many.
#[inline(never)]
pub(in crate::sched) fn discard_unused_stack() {
    let page = memory::page_size();
    let here = std::hint::black_box(&raw const page).addr();
    // A page is ample for the frames of the call below.
    let unused = G::current().stack().start..(here - page) / page * page;
    if !unused.is_empty() {
        // SAFETY: the range is in the caller's own stack, and no live frame is in it.
        let _ = unsafe { memory::discard(unused) };
    }
}
