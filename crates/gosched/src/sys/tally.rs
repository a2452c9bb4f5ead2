//! Counts of the system calls that the kernel makes one at a time, or that interrupt every CPU.
//!
//! Each count is one word for the whole process. Adding to it costs little beside the call.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

/// `metrics::SharedOperations` says what each is.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Poll,
    PollerChange,
    Fence,
    ProcRead,
    PageRelease,
}

static COUNTS: [CachePadded<AtomicU64>; Call::PageRelease as usize + 1] =
    [const { CachePadded::new(AtomicU64::new(0)) }; _];

impl Call {
    #[cfg(goroutines)]
    pub(crate) fn count(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn total(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}
