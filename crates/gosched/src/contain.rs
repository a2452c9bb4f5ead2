//! Running users' code from which a panic must not escape.
//!
//! A waker belongs to another task than the one that calls it, and a shared or unwanted value is dropped by whoever
//! happens to come last. That caller may still owe others a wake-up, or may be unwinding already. So the panic hook
//! prints such a panic, and it goes no further.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

/// Runs `f`, and stops its panic. Call it outside a section.
// Out of line, so that callers' frames stay small and have no landing pads for it.
#[inline(never)]
pub(crate) fn contain(f: impl FnOnce()) {
    let Err(payload) = catch_unwind(AssertUnwindSafe(f)) else { return };
    // The payload's destructor is users' code too. The payload of its panic is leaked, or this might never end.
    if let Err(next_payload) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(next_payload);
    }
}

/// Drops `value`, and stops its destructor's panic.
#[inline]
pub(crate) fn discard<T>(value: T) {
    if std::mem::needs_drop::<T>() {
        contain(|| drop(value));
    }
}

/// The message of a panic. It runs none of the payload's code.
pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(its payload is not text)")
}

/// An async task's waker, which never panics once it has been made.
pub(crate) struct TaskWaker(ManuallyDrop<Waker>);

impl TaskWaker {
    /// The clone may panic, and that panic is the polling task's own. So make this before changing any state.
    pub(crate) fn clone_of(waker: &Waker) -> TaskWaker {
        TaskWaker(ManuallyDrop::new(waker.clone()))
    }

    pub(crate) fn new(waker: Waker) -> TaskWaker {
        TaskWaker(ManuallyDrop::new(waker))
    }

    pub(crate) fn get(&self) -> &Waker {
        &self.0
    }

    pub(crate) fn will_wake(&self, other: &Waker) -> bool {
        self.0.will_wake(other)
    }

    pub(crate) fn wake(self) {
        // SAFETY: the destructor, which would take the waker too, does not run.
        let waker = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) };
        contain(|| waker.wake());
    }
}

impl Drop for TaskWaker {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        discard(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}
