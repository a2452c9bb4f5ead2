//! The lock-free parts. As in the scheduler, they reach the machine only through `env`, so that `tests/loom` compiles
//! these very files. Their fields are visible because loom's atomics have no `const` constructors.
//!
//! `ownership` is the mutex, and `readers` is the reader-writer lock.

#![forbid(unsafe_code)]

pub(crate) mod ownership;
pub(crate) mod readers;

mod env {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::compiler_fence;
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

    pub(super) use crate::sys::fence::{heavy as heavy_fence, light as light_fence};

    /// The rationed pair lets a mutex be released by a plain store, with no fence (row `mutex`). It has no switch,
    /// because every releaser must agree with every waiter on which pair is in use.
    ///
    /// A heavy fence interrupts every CPU, and a program may contend for any number of new mutexes. After this many,
    /// the rationed pair becomes two ordinary fences for good.
    const MOST_HEAVY_FENCES: u32 = 1 << 16;

    /// The first waiters of each mutex write both of these, and every release reads the count.
    static HEAVY_FENCES: AtomicU32 = AtomicU32::new(0);
    static ALL_USE_FULL_FENCES: AtomicBool = AtomicBool::new(false);

    #[inline(always)]
    pub(super) fn rationed_light_fence() {
        // The heavy fence that follows the last addition publishes it. One that interrupts us after we have read the
        // count must find our earlier stores made.
        compiler_fence(SeqCst);
        if HEAVY_FENCES.load(Relaxed) >= MOST_HEAVY_FENCES { full_fence() } else { light_fence() }
    }

    #[cold]
    #[inline]
    fn full_fence() {
        fence(SeqCst);
    }

    pub(super) fn rationed_heavy_fence() -> bool {
        // The fence that follows pairs with the heavy one that came before the flag was set.
        if ALL_USE_FULL_FENCES.load(Relaxed) {
            full_fence();
            return true;
        }
        let is_last = HEAVY_FENCES.fetch_add(1, Relaxed) + 1 >= MOST_HEAVY_FENCES;
        let fenced = heavy_fence();
        if is_last && fenced {
            ALL_USE_FULL_FENCES.store(true, Relaxed);
        }
        fenced
    }
}
