//! Seeing inside a running program.

pub(crate) mod deadlock;
mod dump;
mod gather;
mod stack;

pub use crate::sched::OnDeadlock;
pub use deadlock::{Deadlock, Suspect, Suspects, suspects};
pub use dump::{Dump, Goroutine, State, dump};
pub use stack::Frame;
