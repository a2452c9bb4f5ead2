//! One goroutine, as a dump sees it.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::time::Duration;

use crate::sched::{G, GState, Task, Wait};
use crate::sys::arch::Registers;
use crate::sys::pointer::Stable;
use crate::sys::thread::Tid;

/// A goroutine that cannot end while it is being looked at.
pub(crate) struct GoroutineView<'a> {
    pub(crate) task: &'a Task,
    pub(crate) runtime_id: u32,
    pub(crate) state: GState,
    /// What it waits for, and roughly how long it has.
    pub(crate) wait: Option<(Wait, Duration)>,
    pub(crate) pinned: bool,
    /// The thread that it is on, if any.
    pub(crate) tid: Option<Tid>,
    pub(crate) place: Place,
}

/// Where a goroutine's registers are.
pub(crate) enum Place {
    Unstarted,
    /// It is between two polls of its future, and has no stack.
    InFuture,
    /// Its stack, whose bounds may be unknown, stays as it is while it is being looked at.
    Suspended {
        registers: Registers,
        stack: Range<usize>,
    },
    OnThread(OnThread),
}

/// The thread that a goroutine was seen on.
#[derive(Clone, Copy)]
pub(crate) struct OnThread {
    pub(crate) tid: Tid,
    /// An address a little above the goroutine's stack: that of one of its thread-locals.
    pub(crate) stack_top: usize,
    /// None for a goroutine that has the thread to itself.
    pub(in crate::sched) slot: Option<Stable<G>>,
}

impl<'a> GoroutineView<'a> {
    /// False for one that is between two polls.
    pub(crate) fn has_stack(&self) -> bool {
        !matches!(self.place, Place::InFuture)
    }

    pub(in crate::sched) fn unstarted(task: &'a Task, runtime_id: u32) -> GoroutineView<'a> {
        let state = GState::Runnable;
        GoroutineView { task, runtime_id, state, wait: None, pinned: false, tid: None, place: Place::Unstarted }
    }
}
