//! Waking a waiter that has been claimed.

use std::ptr::NonNull;

use crate::contain::TaskWaker;
use crate::sched::protocol::claim::Latch;
use crate::sched::stackless::Rouser;
use crate::sched::{G, Section, note_thread_woken, wake_goroutine};
use crate::sys::heap;
use crate::sys::pointer::Stable;

pub(super) enum Target {
    Goroutine(Stable<G>),
    Thread(NonNull<Latch>),
    Task(TaskWaker),
}

/// The duty to wake a claimed waiter. It may be kept for any time, inside or outside a section; if it is forgotten,
/// the waiter sleeps for ever.
#[must_use]
pub(crate) struct Wakeup(pub(super) Target);

// SAFETY: the waiter that it points to stays put until it is woken, and any thread may wake it.
unsafe impl Send for Wakeup {}

impl Wakeup {
    /// For a task that waits with nothing but its waker.
    pub(crate) fn of_task(waker: TaskWaker) -> Wakeup {
        Wakeup(Target::Task(waker))
    }

    /// Wakes the waiter, and publishes to it all that the caller wrote. Hold no lock: an async waker is user code,
    /// and runs outside the section. This never unwinds.
    #[inline]
    pub(crate) fn wake(self, section: &Section) {
        match self.0 {
            Target::Goroutine(g) => wake_goroutine(section, g),
            Target::Thread(latch) => wake_thread(section, latch),
            Target::Task(waker) => wake_task(section, waker),
        }
    }
}

#[inline(never)]
fn wake_task(section: &Section, waker: TaskWaker) {
    match Rouser::recognise(waker) {
        Ok(rouser) => rouser.wake(section),
        Err(waker) => section.outside(|| waker.wake()),
    }
}

#[inline(never)]
fn wake_thread(section: &Section, latch: NonNull<Latch>) {
    note_thread_woken(section);
    // SAFETY: the claimed thread keeps its latch until it is set.
    unsafe { Latch::set(latch.as_ptr()) };
}

/// Wake-ups that are gathered under a lock, to be spent after it is released.
#[must_use]
pub(crate) struct Wakeups {
    /// Most often there is only one, and then nothing is allocated.
    first: Option<Wakeup>,
    rest: heap::Vec<Wakeup>,
}

impl Wakeups {
    #[inline]
    pub(crate) const fn new() -> Wakeups {
        Wakeups { first: None, rest: heap::vec() }
    }

    #[inline]
    pub(crate) fn push(&mut self, wakeup: Wakeup) {
        match self.first {
            None => self.first = Some(wakeup),
            Some(_) => self.rest.push(wakeup),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    #[inline]
    pub(crate) fn wake(self, section: &Section) {
        let Some(first) = self.first else { return };
        first.wake(section);
        for wakeup in self.rest {
            wakeup.wake(section);
        }
    }

    /// Has the one at `index` change places with the first.
    #[cfg(goroutines)]
    pub(crate) fn put_first(&mut self, index: usize) {
        if let (Some(first), Some(index)) = (&mut self.first, index.checked_sub(1)) {
            std::mem::swap(first, &mut self.rest[index]);
        }
    }

    /// As [`wake`](Self::wake), and goes ahead of whichever goroutine of `priority` was to run next.
    #[cfg(goroutines)]
    pub(crate) fn wake_ahead(self, section: &Section, priority: crate::sched::Priority) {
        let Some(worker) = section.worker() else { return self.wake(section) };
        let displaced = worker.take_next(priority);
        self.wake(section);
        if let Some(g) = displaced {
            crate::sched::run::submit::push_next(&worker, g, priority);
        }
    }
}
