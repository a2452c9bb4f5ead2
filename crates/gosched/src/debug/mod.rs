//! Seeing inside a running program.

mod dump;
mod gather;
mod stack;

pub use dump::{Dump, Goroutine, State, dump};
pub use stack::Frame;
