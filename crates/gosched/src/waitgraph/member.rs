//! What a report may say about each wait in a deadlock.

#![forbid(unsafe_code)]

use std::panic::Location;

use super::{Target, Waiting};
use crate::sched::{Task, WaitReason};
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::thread::Tid;

/// One wait of a [`Cycle`](super::Cycle).
pub(crate) struct Member {
    pub(crate) who: Who,
    pub(crate) need: Need,
    pub(crate) site: &'static Location<'static>,
    /// Some of the members that hold what this one needs. There is at least one.
    pub(crate) holders: heap::Vec<Who>,
    pub(crate) fate: Fate,
}

/// What becomes of a member.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Unwinds,
    /// The runtime's `OnDeadlock`, or the kind of wait, keeps it waiting.
    Waits,
    /// It keeps waiting, because a frame on its stack would turn the panic into an abort.
    CannotUnwind,
}

/// Names the goroutine or thread of a wait. Unlike a [`Who`], it may outlive the wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub(crate) goroutine: Option<u64>,
    pub(crate) thread: Option<i32>,
}

impl Caller {
    pub(super) fn of(waiting: &Waiting) -> Caller {
        Caller { goroutine: waiting.task().map(Task::id), thread: waiting.local.thread().map(|thread| thread.0) }
    }
}

/// A goroutine, or else a thread.
#[derive(Clone, Copy)]
pub(crate) struct Who {
    /// Valid until [`Cycle::unwind`](super::Cycle::unwind) is first called, on any cycle.
    pub(crate) task: Option<Ref<Task>>,
    pub(crate) thread: Option<Tid>,
}

impl Who {
    pub(super) fn of(waiting: &Waiting) -> Who {
        Who { task: waiting.g.task(), thread: waiting.local.thread() }
    }
}

/// What a member waits for.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// A mutex, with where its owner locked it.
    Mutex(&'static Location<'static>),
    /// An `RwLock`, which a writer holds or is next to hold.
    Writer {
        locked_at: &'static Location<'static>,
        to_read: bool,
    },
    Readers,
    WaitGroup,
    Join,
    Scope,
}

impl Need {
    pub(super) fn of(waiting: &Waiting) -> Need {
        if let Some(lock) = waiting.lock() {
            return match waiting.reason {
                WaitReason::Mutex => Need::Mutex(lock.locked_at()),
                reason => Need::Writer { locked_at: lock.locked_at(), to_read: reason == WaitReason::RwLockRead },
            };
        }
        match (waiting.target(), waiting.reason) {
            (Target::Readers(_), _) => Need::Readers,
            (Target::Members(_), _) => Need::WaitGroup,
            (_, WaitReason::Scope) => Need::Scope,
            _ => Need::Join,
        }
    }
}
