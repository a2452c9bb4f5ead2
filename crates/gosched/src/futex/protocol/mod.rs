//! The lock-free part of the futex table. It reaches atomics only through `env`, so that `tests/loom` compiles this
//! very file against loom's primitives. Its fields are visible because loom's atomics have no `const` constructors.

#![forbid(unsafe_code)]

pub(super) mod notices;

mod env {
    pub(super) use std::sync::atomic::{AtomicU32, AtomicUsize, fence};
}
