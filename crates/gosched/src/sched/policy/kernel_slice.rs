//! `kernel_slice`: the monitor asks the kernel for a short slice, and for a long one for each M that computes.
//!
//! Since Linux 6.12 a thread that wakes preempts one whose slice is longer than its own, where otherwise it may wait for
//! a tick. So the monitor, and an M with a timer, get a CPU at once. Shares of the CPU stay the same. Threads and
//! processes that a computing goroutine starts inherit the long slice.
//!
//! Gain: 2.0 on `hog`, and 1.09 on `heartbeat`. Both vary widely from run to run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Policy;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{KernelSlice, Tid};

fn set(thread: Tid, slice: KernelSlice) {
    if Policy::KernelSlice.is_on() {
        Policy::KernelSlice.count();
        thread.set_kernel_slice(slice);
    }
}

/// For the monitor.
pub(in crate::sched) fn shorten_own() {
    set(Tid::current(), KernelSlice::Short);
}

/// What one M's thread has been given. The M and the monitor both write it.
#[derive(Default)]
pub(in crate::sched) struct SliceHint {
    /// Whether it has run a long computation since it last slept.
    is_computing: AtomicBool,
    /// Whether its goroutine is changing the thread's nice value or policy. Setting a slice writes both back, and so
    /// must not overlap that.
    is_suspended: SpinLock<bool>,
}

impl SliceHint {
    /// For a new thread, which may have inherited a long slice.
    pub(in crate::sched) fn reset(&self, thread: Tid) {
        self.is_computing.store(false, Relaxed);
        set(thread, KernelSlice::Usual);
    }

    pub(in crate::sched) fn set_computing(&self, thread: Tid, is_computing: bool) {
        if self.is_computing.load(Relaxed) != is_computing
            && let Some(is_suspended) = self.is_suspended.try_lock()
            && !*is_suspended
        {
            self.is_computing.store(is_computing, Relaxed);
            set(thread, if is_computing { KernelSlice::Long } else { KernelSlice::Usual });
        }
    }

    /// Calls `change`, during which the slice is left alone.
    pub(in crate::sched) fn suspend_for<R>(&self, change: impl FnOnce() -> R) -> R {
        *self.is_suspended.lock() = true;
        let result = change();
        *self.is_suspended.lock() = false;
        result
    }
}
