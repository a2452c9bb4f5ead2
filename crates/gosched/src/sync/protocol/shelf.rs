//! Access to something that one owner uses all the time with no atomic operation, and one visitor now and then.
//!
//! The owner sets `busy` and then reads `wanted`. The visitor sets `wanted`, makes a heavy fence, and reads `busy`.
//! Whoever sees the other stays out, and neither waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::env::{AtomicBool, heavy_fence, light_fence};

#[derive(Default)]
pub(crate) struct Access {
    busy: AtomicBool,
    wanted: AtomicBool,
}

impl Access {
    /// Calls `f` unless the visitor is there. Calls must not overlap.
    #[inline(always)]
    pub(crate) fn as_owner<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        self.busy.store(true, Relaxed);
        light_fence();
        // Acquire pairs with the visitor's release.
        let result = (!self.wanted.load(Acquire)).then(f);
        // Release pairs with the visitor's acquire.
        self.busy.store(false, Release);
        result
    }

    /// Calls `visit` with each of `all` whose owner is not there, for the price of one fence. Says whether that was
    /// every one. Calls must not overlap.
    pub(crate) fn as_visitor<T>(all: &[T], access: impl Fn(&T) -> &Access, mut visit: impl FnMut(&T)) -> bool {
        all.iter().for_each(|item| access(item).wanted.store(true, Relaxed));
        while !heavy_fence() {}
        let mut visited_all = true;
        for item in all {
            if access(item).busy.load(Acquire) {
                visited_all = false
            } else {
                visit(item)
            }
            access(item).wanted.store(false, Release);
        }
        visited_all
    }
}
