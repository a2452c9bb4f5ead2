//! An asymmetric fence: a [`light`] one and a [`heavy`] one order memory as two `SeqCst` fences would, but the light
//! side costs nothing, because the heavy side has the kernel interrupt every running thread of the process.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

use rustix::thread::{MembarrierCommand, membarrier};

use super::tally::Call;

/// Whether the kernel provides the heavy fence. [`initialize`] sets it, and a failed [`heavy`] clears it.
static ASYMMETRIC: AtomicBool = AtomicBool::new(false);

/// Registers with the kernel, which must be done before either fence is used. Where
/// the kernel refuses, both are ordinary fences.
pub(crate) fn initialize() {
    let works = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
    ASYMMETRIC.store(works, Relaxed);
}

#[inline(always)]
pub(crate) fn light() {
    if !ASYMMETRIC.load(Relaxed) {
        symmetric();
    }
    compiler_fence(SeqCst);
}

#[cold]
#[inline]
fn symmetric() {
    fence(SeqCst);
}

/// The costly side of the fence. Returns false if it could not order anything: a seccomp filter may forbid the call
/// after start-up. The light side then becomes a full fence, so that a later attempt succeeds.
#[must_use]
pub(crate) fn heavy() -> bool {
    Call::Fence.count();
    fence(SeqCst);
    if ASYMMETRIC.load(Relaxed) && membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        ASYMMETRIC.store(false, Relaxed);
        // Long enough for every store that was issued under a light fence to have left its processor.
        super::futex::sleep_until(super::clock::Time::real() + std::time::Duration::from_millis(10));
        return false;
    }
    true
}
