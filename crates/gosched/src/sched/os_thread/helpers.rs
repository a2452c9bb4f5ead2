//! Our own threads that run no goroutines, such as the debug server's.

#![forbid(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sched::as_thread;
use crate::sys::heap;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{self, Tid};

/// Reading debug information recurses deeply.
const STACK_BYTES: usize = 2 << 20;

static HELPERS: SpinLock<heap::Vec<Tid>> = SpinLock::new(heap::vec());

/// Runs `f` on a plain thread of our own, which gets none of the application's signals. If it can wake a goroutine,
/// the check for a process that is all asleep must know of it. It does not call the global allocator to start.
/// `name` begins with `gosched-`, and has at most 15 bytes.
pub(crate) fn spawn(name: &'static CStr, f: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let body = move || {
        let own = Tid::current();
        HELPERS.lock().push(own);
        // A panic has been printed, and must not unwind into libc.
        drop(catch_unwind(AssertUnwindSafe(f)));
        HELPERS.lock().retain(|&helper| helper != own);
    };
    as_thread(|| thread::spawn_background(name, STACK_BYTES, body))
}

/// The threads of [`spawn`]. It may leave out one that is starting or exiting.
pub(crate) fn threads() -> heap::Vec<Tid> {
    HELPERS.lock().clone()
}
