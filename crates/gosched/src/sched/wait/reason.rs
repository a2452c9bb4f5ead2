//! What a wait is for, as dumps and profiles show it.

#![forbid(unsafe_code)]

use std::panic::Location;

use crate::sys::clock::Time;

/// What a waiter is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitReason {
    ChanReceive,
    ChanSend,
    Select,
    Sleep,
    Join,
    Scope,
    Futex,
    Future,
    Mutex,
    RwLockRead,
    RwLockWrite,
    Condvar,
    WaitGroup,
    Semaphore,
    /// For a descriptor to become readable, or writable.
    IoRead,
    IoWrite,
    /// In `poll` or `select`.
    IoPoll,
    Epoll,
    /// For a child process, or a plain thread, to end.
    Child,
    Thread,
    /// For another thread to look a name up.
    Lookup,
    /// For every goroutine of another runtime to end.
    Runtime,
}

impl WaitReason {
    /// What dumps and profiles call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            WaitReason::ChanReceive => "chan receive",
            WaitReason::ChanSend => "chan send",
            WaitReason::Select => "select",
            WaitReason::Sleep => "sleep",
            WaitReason::Join => "join",
            WaitReason::Scope => "scope",
            WaitReason::Futex => "futex",
            WaitReason::Future => "future",
            WaitReason::Mutex => "mutex",
            WaitReason::RwLockRead => "rwlock read",
            WaitReason::RwLockWrite => "rwlock write",
            WaitReason::Condvar => "condvar",
            WaitReason::WaitGroup => "wait group",
            WaitReason::Semaphore => "semaphore",
            WaitReason::IoRead => "io read",
            WaitReason::IoWrite => "io write",
            WaitReason::IoPoll => "io poll",
            WaitReason::Epoll => "epoll",
            WaitReason::Child => "child process",
            WaitReason::Thread => "thread join",
            WaitReason::Lookup => "name lookup",
            WaitReason::Runtime => "runtime",
        }
    }
}

/// Why, where and until when a caller blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) reason: WaitReason,
    /// The low half of the id of a goroutine that might end it, or zero. In a wait for a descriptor, see
    /// [`descriptor`](Self::descriptor).
    pub(crate) peer: u32,
    pub(crate) site: &'static Location<'static>,
    pub(crate) deadline: Time,
}

impl Wait {
    #[inline]
    #[track_caller]
    pub(crate) fn new(reason: WaitReason, deadline: Time) -> Wait {
        Wait { reason, peer: 0, site: Location::caller(), deadline }
    }

    /// The same wait, marked as being for this descriptor alone.
    #[inline]
    pub(crate) fn on_descriptor(self, fd: i32) -> Wait {
        Wait { peer: fd as u32 + 1, ..self }
    }

    /// The program's descriptor that the wait is for, if it is for only one.
    pub(crate) fn descriptor(&self) -> Option<i32> {
        use WaitReason::*;
        let is_for_descriptors = matches!(self.reason, IoRead | IoWrite | IoPoll | Epoll);
        if is_for_descriptors { self.peer.checked_sub(1).map(|fd| fd as i32) } else { None }
    }
}
