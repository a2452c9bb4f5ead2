//! Whether a fiber may be resumed: it must have left its last CPU, and its stack must have a guard.
//!
//! A goroutine can be woken and queued while it is still switching away. The last store of the switch clears `on_cpu`,
//! and so hands the saved registers and the stack to whoever takes the fiber next.
//!
//! Where guards are scarce, they are taken from suspended fibers. That races with resuming:
//!
//! ```text
//! resumer                             taker of guards
//! 1. set `on_cpu`                     1. set `unguarded`
//! 2. light fence                      2. heavy fence
//! 3. run it unless `unguarded`        3. take the guard unless `on_cpu`
//! ```

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicBool, heavy_fence, light_fence};

#[repr(C)]
pub(crate) struct Occupancy {
    /// Set from just before the fiber is resumed until `arch::switch` clears it, with release order.
    pub(crate) on_cpu: AtomicBool,
    /// Set while its stack has no guard, and must not be run.
    pub(crate) unguarded: AtomicBool,
}

impl Occupancy {
    #[inline]
    pub(crate) fn is_on_cpu(&self) -> bool {
        // Acquire pairs with the releases in `arch::switch` and `try_take`.
        self.on_cpu.load(Acquire)
    }

    /// Takes a suspended fiber in order to run it. Fails if it has yet to leave another CPU, or has no guard. Only
    /// whoever took its goroutine from a queue may call it.
    #[inline]
    pub(crate) fn try_take(&self) -> bool {
        if self.is_on_cpu() {
            return false;
        }
        self.on_cpu.store(true, Relaxed);
        // Pairs with the heavy fence in `begin_taking_guards`.
        light_fence();
        if self.is_unguarded() {
            // Release passes on what the acquire in `is_on_cpu` received. The light fence may be no fence at all.
            self.on_cpu.store(false, Release);
            return false;
        }
        true
    }

    #[inline]
    pub(crate) fn is_unguarded(&self) -> bool {
        self.unguarded.load(Relaxed)
    }

    pub(crate) fn set_unguarded(&self, unguarded: bool) {
        self.unguarded.store(unguarded, Relaxed);
    }

    /// Keeps `fibers` from being resumed. If it returns true, each one that is then not on a CPU may lose its guard.
    #[must_use]
    pub(crate) fn begin_taking_guards<'a>(fibers: impl Iterator<Item = &'a Occupancy>) -> bool {
        for fiber in fibers {
            fiber.set_unguarded(true);
        }
        // Pairs with the light fence in `try_take`.
        heavy_fence()
    }
}
