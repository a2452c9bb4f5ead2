//! The lock-free parts. As in the scheduler, they reach the machine only through `env`, so that `tests/loom` compiles
//! these very files. Their fields are visible because loom's atomics have no `const` constructors.

pub(super) mod ownership;
pub(super) mod readers;

mod env {
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

    pub(super) use crate::sys::fence::{heavy as heavy_fence, light as light_fence};

    /// A heavy fence interrupts every CPU, and a program may contend for any number of new mutexes. After this many,
    /// the rationed pair becomes two ordinary fences for good.
    const RATION: u32 = 1 << 16;

    static SPENT: AtomicU32 = AtomicU32::new(0);
    static ALL_KNOW_IT_IS_SPENT: AtomicBool = AtomicBool::new(false);

    #[inline(always)]
    pub(super) fn rationed_light_fence() {
        // The heavy fence that follows the last addition publishes it.
        if SPENT.load(Relaxed) >= RATION { full_fence() } else { light_fence() }
    }

    #[cold]
    #[inline]
    fn full_fence() {
        fence(SeqCst);
    }

    pub(super) fn rationed_heavy_fence() -> bool {
        // Acquire pairs with the release below.
        if ALL_KNOW_IT_IS_SPENT.load(Acquire) {
            full_fence();
            return true;
        }
        let (is_spent, fenced) = (SPENT.fetch_add(1, Relaxed) + 1 >= RATION, heavy_fence());
        if is_spent && fenced {
            ALL_KNOW_IT_IS_SPENT.store(true, Release);
        }
        fenced
    }
}
