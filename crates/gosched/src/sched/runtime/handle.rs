//! Keeping a runtime alive from outside.

#![forbid(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Runtime, registry};

/// The right to spawn on a runtime from outside. When the last handle and the last goroutine have gone, the runtime
/// shuts down.
pub(crate) struct RuntimeHandle(Arc<Runtime>);

/// Any thread may write these.
#[derive(Default)]
pub(super) struct HandleCounts {
    living: AtomicUsize,
    /// How often `living` has risen from zero, as it does when a goroutine of a dropped runtime takes a handle.
    revivals: AtomicUsize,
}

impl Runtime {
    /// Another handle, for a caller that has one or is one of the runtime's goroutines.
    pub(crate) fn handle(&self) -> RuntimeHandle {
        if self.handles.living.fetch_add(1, Relaxed) == 0 {
            // Release pairs with the first acquire in `has_no_handles_while`.
            self.handles.revivals.fetch_add(1, Release);
        }
        RuntimeHandle(self.to_arc())
    }

    /// Whether `has_no_goroutines` is true, and the runtime had no handle at any time during that call. A goroutine
    /// can make a handle and a handle can make a goroutine, so two separate answers could miss both.
    pub(super) fn has_no_handles_while(&self, has_no_goroutines: impl FnOnce() -> bool) -> bool {
        // Acquire pairs with the release in `handle`.
        let revivals = self.handles.revivals.load(Acquire);
        // Acquire pairs with the release in `RuntimeHandle::drop`.
        self.handles.living.load(Acquire) == 0 && has_no_goroutines() && self.handles.revivals.load(Relaxed) == revivals
    }
}

impl Clone for RuntimeHandle {
    fn clone(&self) -> RuntimeHandle {
        self.handle()
    }
}

impl Deref for RuntimeHandle {
    type Target = Runtime;

    #[inline]
    fn deref(&self) -> &Runtime {
        &self.0
    }
}

impl Drop for RuntimeHandle {
    fn drop(&mut self) {
        // Release pairs with the acquire in `has_no_handles_while`, and with that of whoever drops the last one.
        if self.handles.living.fetch_sub(1, AcqRel) > 1 {
            return;
        }
        match self.schedulers() {
            // Its monitor has it shut down once the goroutines have ended.
            Some(schedulers) => schedulers.wake_monitor(),
            // A goroutine with a thread of its own has a handle, so none is left.
            None => registry::remove(self),
        }
    }
}
