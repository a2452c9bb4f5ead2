//! Locks, contexts and deadlock detection.

#[path = "../support/mod.rs"]
mod support;

mod context;
