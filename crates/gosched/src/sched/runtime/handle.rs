//! Keeping a runtime alive from outside.

#![forbid(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{Runtime, registry};

/// The right to spawn on a runtime from outside. When the last handle and the last goroutine have gone, the runtime
/// shuts down.
pub(crate) struct RuntimeHandle(Arc<Runtime>);

impl Runtime {
    /// Another handle, for a caller that has one or is one of the runtime's goroutines.
    pub(crate) fn handle(&self) -> RuntimeHandle {
        self.handles.fetch_add(1, Relaxed);
        RuntimeHandle(self.to_arc())
    }

    pub(super) fn has_handles(&self) -> bool {
        // Acquire pairs with the release in `RuntimeHandle::drop`.
        self.handles.load(Acquire) > 0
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
        // Release pairs with the acquire in `has_handles`, and with that of whoever drops the last one.
        if self.handles.fetch_sub(1, AcqRel) > 1 {
            return;
        }
        match self.schedulers() {
            // Its monitor shuts it down once the goroutines have ended.
            Some(schedulers) => schedulers.wake_monitor(),
            // A goroutine with a thread of its own has a handle, so none is left.
            None => registry::remove(self),
        }
    }
}
