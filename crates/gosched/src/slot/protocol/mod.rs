//! The lock-free part of a switch. It reaches the hardware only through `env`, so that `tests/loom` compiles this very
//! file against loom's primitives. Its fields are visible because loom's atomics have no `const` constructors.

#![forbid(unsafe_code)]

pub(super) mod occupancy;

mod env {
    pub(super) use std::sync::atomic::{AtomicBool, AtomicU8};

    pub(super) use crate::sys::fence::{heavy as heavy_fence, light as light_fence};
}
