//! The lock-free protocols. They hold no assembly and make no system calls, and they reach the machine only through
//! `env`, so that `tests/loom` compiles these very files against loom's primitives.

pub(crate) mod claim;
#[cfg(goroutines)]
pub(crate) mod duty;
#[cfg(goroutines)]
pub(crate) mod lease;
#[cfg(goroutines)]
pub(crate) mod ring;
#[cfg(goroutines)]
pub(crate) mod searchers;
#[cfg(goroutines)]
pub(crate) mod solo;

mod env {
    pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

    use crate::sched::observe::counters::{self, Count};
    pub(super) use crate::sys::clock::Time;
    pub(super) use crate::sys::fence::{heavy as heavy_fence, light as light_fence};
    pub(super) use crate::sys::futex;

    pub(super) fn count_searcher_update() {
        counters::count(Count::SearcherUpdates);
    }
}
