//! The lock-free parts. As in the scheduler, they reach the machine only through `env`, so that `tests/loom` compiles
//! these very files. Their fields are visible because loom's atomics have no `const` constructors.

pub(crate) mod ownership;
pub(crate) mod readers;

mod env {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::compiler_fence;
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

    pub(super) use crate::sys::fence::{heavy as heavy_fence, light as light_fence};

    /// A heavy fence interrupts every CPU, and a program may contend for any number of new mutexes. After this many,
    /// the rationed pair becomes two ordinary fences for good.
    const RATION: u32 = 1 << 16;

    static SPENT: AtomicU32 = AtomicU32::new(0);
    static ALL_KNOW_IT_IS_SPENT: AtomicBool = AtomicBool::new(false);

    #[inline(always)]
    pub(super) fn rationed_light_fence() {
        // The heavy fence that follows the last addition publishes it. One that interrupts us after we have read the
        // count must find our earlier stores made.
        compiler_fence(SeqCst);
        if SPENT.load(Relaxed) >= RATION { full_fence() } else { light_fence() }
    }

    #[cold]
    #[inline]
    fn full_fence() {
        fence(SeqCst);
    }

    pub(super) fn rationed_heavy_fence() -> bool {
        // The fence that follows pairs with the heavy one that came before the flag was set.
        if ALL_KNOW_IT_IS_SPENT.load(Relaxed) {
            full_fence();
            return true;
        }
        let (is_spent, fenced) = (SPENT.fetch_add(1, Relaxed) + 1 >= RATION, heavy_fence());
        if is_spent && fenced {
            ALL_KNOW_IT_IS_SPENT.store(true, Relaxed);
        }
        fenced
    }
}
