//! The scheduler, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod goroutines;
