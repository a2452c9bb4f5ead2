//! Running a signal handler, or a call that may run one, as a plain thread would. It may leave by `longjmp`.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::kernel_state::{self, Aspect};
use crate::sched::{G, as_thread};
use crate::sys::signal::Mask;

thread_local! {
    /// Whether [`as_handler`] has taken the caller out of user code.
    static IS_AS_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// As [`as_thread`], for an `f` that may leave by `longjmp`.
pub(crate) fn as_handler<R>(f: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            return_to_user_code();
        }
    }
    let g = G::current();
    if g.is_in_runtime() {
        return f();
    }
    // In this order, a handler that interrupts us and jumps always finds what it must undo.
    IS_AS_HANDLER.set(true);
    compiler_fence(SeqCst);
    g.in_runtime.store(true, Relaxed);
    // Pairs with our own signal handlers, one of which may have come and gone in between.
    compiler_fence(SeqCst);
    IS_AS_HANDLER.set(true);
    let _leave = Leave;
    f()
}

fn return_to_user_code() {
    if IS_AS_HANDLER.get() {
        // Both fences pair with our own signal handlers.
        compiler_fence(SeqCst);
        G::current().in_runtime.store(false, Relaxed);
        compiler_fence(SeqCst);
        IS_AS_HANDLER.set(false);
    }
}

/// Prepares for a `longjmp` that sets the signal mask to `restored`, if any. It is taken to leave every handler.
pub(crate) fn before_jump(restored: Option<Mask>) {
    let g = G::current();
    let changes_mask = restored.is_some() && g.can_park();
    if !IS_AS_HANDLER.get() && !changes_mask {
        return;
    }
    as_thread(|| {
        if let Some(m) = g.m.get() {
            let mask = restored.unwrap_or_else(Mask::current);
            kernel_state::note_change(&m, Aspect::SignalMask, m.scheduler.signals.mask().0, mask.0);
        }
    });
    return_to_user_code();
}
