//! What is known of one goroutine, before its stack has names.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::sched::observe::view::{GoroutineView, OnThread, Place};
use crate::sched::{GState, Priority, Wait};
use crate::sys::thread::Tid;

/// What a sighting tells, apart from the name and the stack.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub(super) id: u64,
    pub(super) parent: u64,
    pub(super) runtime: u32,
    pub(super) site: &'static Location<'static>,
    pub(super) priority: Priority,
    pub(super) state: GState,
    pub(super) wait: Option<(Wait, Duration)>,
    pub(super) pinned: bool,
    pub(super) started: bool,
    pub(super) tid: Option<Tid>,
    pub(super) thread: Option<OnThread>,
}

impl Facts {
    pub(super) fn of(seen: &GoroutineView<'_>) -> Facts {
        let &GoroutineView { task, runtime_id: runtime, state, wait, pinned, tid, ref place } = seen;
        let (id, parent, site, priority) = (task.id(), task.parent, task.site, task.priority.current());
        let started = !matches!(place, Place::Unstarted);
        let thread = if let Place::OnThread(whereabouts) = place { Some(*whereabouts) } else { None };
        Facts { id, parent, runtime, site, priority, state, wait, pinned, started, tid, thread }
    }
}

pub(super) struct Found {
    pub(super) facts: Facts,
    pub(super) name: Option<String>,
    /// Equal stacks are one allocation.
    pub(super) stack: Option<Arc<[usize]>>,
}
