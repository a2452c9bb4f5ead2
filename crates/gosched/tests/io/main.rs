//! The hooks and the poller. The oracle for every hook is the same call on a plain thread. With the feature
//! `sim`, which a build of the whole workspace has, it is the oracle for the simulated network too.

#![allow(clippy::undocumented_unsafe_blocks, reason = "they are calls to libc, on buffers that are in plain sight")]

#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod oracle;
#[macro_use]
mod interrupt;

mod boundaries;
mod cache;
mod classes;
mod crowds;
mod fds;
mod futex;
mod hand_off;
mod own_table;
mod pipes;
mod places;
mod policies;
mod poller;
mod random;
mod reach;
mod readiness;
mod shutdown;
mod sockets;
