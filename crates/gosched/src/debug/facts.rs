//! What is known of one goroutine, before its stack has names.

#![forbid(unsafe_code)]

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::sched::observe::view::{GoroutineView, OnThread, Place};
use crate::sched::{GState, Priority, Wait};
use crate::sys::thread::Tid;

/// A copy of what a [`GoroutineView`] shows, apart from the name and the stack.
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
        Facts {
            id: seen.task.id(),
            parent: seen.task.parent,
            runtime: seen.runtime_id,
            site: seen.task.site,
            priority: seen.task.priority.current(),
            state: seen.state,
            wait: seen.wait,
            pinned: seen.pinned,
            started: !matches!(seen.place, Place::Unstarted),
            tid: seen.tid,
            thread: if let Place::OnThread(on_thread) = seen.place { Some(on_thread) } else { None },
        }
    }
}

/// One goroutine that `gather` has found.
pub(super) struct Found {
    pub(super) facts: Facts,
    pub(super) name: Option<String>,
    /// The addresses on its stack. Equal stacks are one allocation.
    pub(super) stack: Option<Arc<[usize]>>,
}
