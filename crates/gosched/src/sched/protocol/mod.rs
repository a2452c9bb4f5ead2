//! The lock-free protocols. They hold no assembly and make no system calls, and they reach the machine only through
//! `env`, so that `tests/loom` compiles these very files against loom's primitives.

pub(crate) mod claim;

mod env {
    pub(super) use std::sync::atomic::{AtomicU32, AtomicUsize};

    pub(super) use crate::sys::clock::Time;
    pub(super) use crate::sys::futex;
}
