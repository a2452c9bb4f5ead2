//! What the queues hold.

use std::ops::Deref;
use std::ptr::NonNull;

use crate::sched::{G, Priority, Task};
use crate::sys::pointer::{Ref, Stable};

/// A goroutine that is waiting for a P. It cannot run, and so cannot end, until whoever has this lets it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Runnable {
    /// A goroutine that has a slot.
    Resume(Stable<G>),
    Start(Unstarted),
}

/// A goroutine that has no slot: a new one, or a stackless one that has been woken. Whoever starts it must not use any copy
/// afterwards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Unstarted(Ref<Task>);

impl Unstarted {
    /// # Safety
    /// The task must be in no queue and on no G, and stay valid until its body has run.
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

/// A [`Runnable`] in one word, as the queues of woken goroutines hold it: the address of a G, or else that of a stackless
/// goroutine's task with the lowest bit set.
#[derive(Clone, Copy)]
pub(crate) struct Woken(NonNull<G>);

// SAFETY: it stands for a `Runnable`.
unsafe impl Send for Woken {}

impl Woken {
    const TASK_TAG: usize = 1;

    /// # Safety
    /// It must have come from [`into_word`](Self::into_word), and its goroutine must not have run since.
    #[inline(always)]
    pub(super) unsafe fn from_word(word: NonNull<G>) -> Woken {
        Woken(word)
    }

    #[inline(always)]
    pub(crate) fn into_word(self) -> NonNull<G> {
        self.0
    }

    /// Whether a word that may have come from [`into_word`](Self::into_word) would be a G's.
    #[inline(always)]
    pub(crate) fn has_stack(word: usize) -> bool {
        word & Woken::TASK_TAG == 0
    }

    #[inline(always)]
    pub(crate) fn runnable(self) -> Runnable {
        // SAFETY: it undoes one of the conversions below, and the goroutine has yet to run.
        unsafe {
            if Woken::has_stack(self.0.addr().get()) {
                Runnable::Resume(Stable::new(self.0))
            } else {
                Runnable::Start(Unstarted::new(Ref::new(self.0.byte_sub(Woken::TASK_TAG).cast())))
            }
        }
    }
}

impl From<Stable<G>> for Woken {
    #[inline(always)]
    fn from(g: Stable<G>) -> Woken {
        Woken(g.as_ptr())
    }
}

impl From<Unstarted> for Woken {
    #[inline(always)]
    fn from(task: Unstarted) -> Woken {
        Woken(task.pointer().as_ptr().map_addr(|address| address | Woken::TASK_TAG).cast())
    }
}
