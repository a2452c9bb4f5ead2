//! Whether a fiber may be resumed: it must have left its last CPU, and nothing may bar it.
//!
//! A goroutine can be woken and queued while it is still switching away. The last store of the switch clears `on_cpu`,
//! and so hands the saved registers and the stack to whoever takes the fiber next.
//!
//! Other threads take guards and unused pages from suspended fibers. That races with resuming:
//!
//! ```text
//! resumer                             taker
//! 1. set `on_cpu`                     1. set a bar
//! 2. light fence                      2. heavy fence
//! 3. run it unless there is a bar     3. take, unless `on_cpu`
//! ```
//!
//! A trimmer bars many fibers for one fence, and a resumer should not wait while it works through them. So that bar
//! is only a wish, which a resumer may refuse, until the trimmer reaches the fiber and turns the wish into a hold.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicBool, AtomicU8, heavy_fence, light_fence};

/// Its stack has no guard.
const UNGUARDED: u8 = 1;
/// A trimmer would like to hold it.
const WISHED: u8 = 2;
/// A trimmer is giving back pages of its stack.
const HELD: u8 = 4;

#[repr(C)]
pub(crate) struct Occupancy {
    /// Set from just before the fiber is resumed until `arch::switch` clears it, with release order.
    pub(crate) on_cpu: AtomicBool,
    /// The reasons why it must not be run.
    pub(crate) bars: AtomicU8,
}

/// Keeps a suspended fiber from being resumed.
pub(crate) struct Hold<'a>(&'a Occupancy);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire of the bars in `try_take`.
        self.0.bars.fetch_and(!HELD, Release);
    }
}

impl Occupancy {
    #[inline]
    pub(crate) fn is_on_cpu(&self) -> bool {
        // Acquire pairs with the releases in `arch::switch` and `try_take`.
        self.on_cpu.load(Acquire)
    }

    /// Takes a suspended fiber in order to run it. Fails if it has yet to leave another CPU, or is barred. Only
    /// whoever took its goroutine from a queue may call it.
    #[inline]
    pub(crate) fn try_take(&self) -> bool {
        if self.is_on_cpu() {
            return false;
        }
        self.on_cpu.store(true, Relaxed);
        // Pairs with the heavy fence in `bar_all`.
        light_fence();
        // Acquire pairs with the release at the end of a hold.
        if self.bars.load(Acquire) != 0 {
            // Release passes on what the acquire in `is_on_cpu` received. The light fence may be no fence at all.
            self.on_cpu.store(false, Release);
            return false;
        }
        true
    }

    #[inline]
    pub(crate) fn is_unguarded(&self) -> bool {
        self.bars.load(Relaxed) & UNGUARDED != 0
    }

    pub(crate) fn set_unguarded(&self, unguarded: bool) {
        if unguarded {
            self.bars.fetch_or(UNGUARDED, Relaxed);
        } else {
            self.bars.fetch_and(!UNGUARDED, Relaxed);
        }
    }

    /// Keeps `fibers` from being resumed. If it returns true, each one that is then not on a CPU may lose its guard.
    #[must_use]
    pub(crate) fn begin_taking_guards<'a>(fibers: impl Iterator<Item = &'a Occupancy>) -> bool {
        Occupancy::bar_all(fibers, UNGUARDED)
    }

    /// If it returns true, the caller may try once to [`hold`](Self::hold) each of `fibers`. A fiber has one trimmer.
    #[must_use]
    pub(crate) fn wish_to_hold<'a>(fibers: impl Iterator<Item = &'a Occupancy>) -> bool {
        Occupancy::bar_all(fibers, WISHED)
    }

    fn bar_all<'a>(fibers: impl Iterator<Item = &'a Occupancy>, bar: u8) -> bool {
        for fiber in fibers {
            fiber.bars.fetch_or(bar, Relaxed);
        }
        // Pairs with the light fence in `try_take`.
        heavy_fence()
    }

    /// None if the fiber is on a CPU, or a resumer has refused the wish.
    pub(crate) fn hold(&self) -> Option<Hold<'_>> {
        let grant_wish = |bars: u8| if bars & WISHED != 0 { Some(bars & !WISHED | HELD) } else { None };
        self.bars.fetch_update(Relaxed, Relaxed, grant_wish).ok()?;
        let hold = Hold(self);
        if self.is_on_cpu() { None } else { Some(hold) }
    }

    pub(crate) fn refuse_wish(&self) {
        self.bars.fetch_and(!WISHED, Relaxed);
    }
}
