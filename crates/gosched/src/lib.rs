//! Goroutines for Rust.

mod sched;
mod sys;
