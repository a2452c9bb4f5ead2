//! Keeping a runtime alive from outside, and running one of its goroutines on a plain thread.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::{G, Runtime, Section, Task, task};
use crate::sys::pointer::Ref;

/// The right to spawn on a runtime from outside. When the last one and the last goroutine have gone, the runtime
/// shuts down.
pub(crate) struct Hold(pub(super) Arc<Runtime>);

impl Runtime {
    /// A pointer for the runtime's own Ps, Ms and slots, none of which outlives it.
    pub(super) fn as_ref(&self) -> Ref<Runtime> {
        // SAFETY: as above. It is always inside an `Arc`, and so never moves.
        unsafe { Ref::new(NonNull::from(self)) }
    }

    /// Another hold, for a caller that has one or is one of the runtime's goroutines.
    pub(crate) fn hold(&self) -> Hold {
        self.holds.fetch_add(1, Relaxed);
        // SAFETY: a runtime is only ever made inside an `Arc`, which `self` shows to be alive.
        unsafe {
            Arc::increment_strong_count(self);
            Hold(Arc::from_raw(self))
        }
    }

    /// Gives an id to a goroutine that is spawned by a thread with no P, and counts it.
    pub(crate) fn admit(&self, task: &Task) {
        task.set_id(task::reserve_ids(1));
        self.spawned_outside.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_thread_ended(&self) {
        // Release pairs with the fence in `goroutines`.
        self.ended_outside.fetch_add(1, Release);
    }
}

impl Hold {
    /// Runs an admitted goroutine on the calling plain thread.
    ///
    /// # Safety
    /// The task must stay valid until its body has ended it, and must not be run in any other way.
    pub(crate) unsafe fn run_on_this_thread(self, task: Ref<Task>) {
        let g = G::current();
        g.runtime.set(Some(Runtime::as_ref(&self)));
        g.set_task(Some(task));
        super::registry::start_thread_backed(&task);
        // SAFETY: as the caller promises.
        unsafe { (task.body)(task.as_ptr(), &Section::enter()) };
        g.runtime.set(None);
    }
}

impl Deref for Hold {
    type Target = Runtime;

    #[inline]
    fn deref(&self) -> &Runtime {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Release pairs with the acquire with which the monitor shuts the runtime down.
        if self.holds.fetch_sub(1, AcqRel) == 1 {
            self.let_go();
        }
    }
}
