//! What the queues hold.

use std::ops::Deref;

use crate::sched::{G, Priority, Task};
use crate::sys::pointer::{Ref, Stable};

/// A goroutine that is waiting for a P. It cannot run, and so cannot end, until whoever has this lets it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Runnable {
    /// A goroutine that has a slot.
    Resume(Stable<G>),
    Start(Unstarted),
}

/// A goroutine that has been spawned, and has no slot yet. Whoever starts it must not use any copy afterwards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Unstarted(Ref<Task>);

impl Unstarted {
    /// # Safety
    /// The task must be new, and stay valid until its body has ended it.
    #[inline]
    pub(crate) unsafe fn new(task: Ref<Task>) -> Unstarted {
        Unstarted(task)
    }

    #[inline]
    pub(crate) fn pointer(self) -> Ref<Task> {
        self.0
    }
}

impl Deref for Unstarted {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        // SAFETY: as promised to `new`, since its body has yet to run.
        unsafe { self.0.get() }
    }
}

impl Runnable {
    /// None for a free slot that is to run its destructors.
    #[inline(always)]
    pub(crate) fn task(&self) -> Option<&Task> {
        match self {
            // SAFETY: the goroutine cannot end while we have it.
            Runnable::Resume(g) => g.task().map(|task| unsafe { task.get() }),
            Runnable::Start(task) => Some(task),
        }
    }

    #[inline(always)]
    pub(crate) fn priority(&self) -> Priority {
        self.task().map_or(Priority::Normal, |task| task.priority.current())
    }
}
