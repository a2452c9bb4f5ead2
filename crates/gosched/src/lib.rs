//! Goroutines for Rust.

pub mod chan;
mod sched;
mod sys;

pub use gosched_macros::{main, test};
