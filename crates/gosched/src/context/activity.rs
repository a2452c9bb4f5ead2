//! What the hooks remember about one call to `interrupt`.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What has been done inside a call to `interrupt`, and inside those that it encloses and that do not shield.
#[derive(Default)]
pub(crate) struct Activity {
    /// Zero until it is first asked for.
    id: Cell<u32>,
    /// Counts its writes, and the reads that answer them.
    steps: Cell<u32>,
    /// The step of its last write to a stream that has since been ended, and that an event loop may have awaited.
    pub(crate) moved_on_at: Cell<u32>,
    pub(crate) has_forked: Cell<bool>,
}

impl Activity {
    /// Tells it from the others of its time. Never zero.
    pub(crate) fn id(&self) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        while self.id.get() == 0 {
            self.id.set(NEXT.fetch_add(1, Relaxed));
        }
        self.id.get()
    }

    /// Never zero.
    pub(crate) fn next_step(&self) -> u32 {
        self.steps.set(self.steps.get().saturating_add(1));
        self.steps.get()
    }

    pub(crate) fn has_written(&self) -> bool {
        self.steps.get() > 0
    }
}
