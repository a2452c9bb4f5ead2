//! Reading stacks, from the unwind tables that every ordinary build has.
//!
//! | Whose stack | Where its registers come from |
//! |---|---|
//! | A suspended goroutine's | Its saved context |
//! | A thread's that is asleep in the kernel | `/proc`, in `asleep` |
//! | A running thread's | A signal that cannot interrupt a system call, in `sampler` |
//!
//! A stack is a list of addresses, innermost first, each just past the instruction that it stands for, as a return
//! address is. Walking one neither allocates nor locks. Naming the addresses does both, and comes afterwards.

mod asleep;
mod memory;
mod sampler;
mod symbols;
mod tables;
mod walker;

pub(super) use asleep::Sleep;
#[cfg(feature = "inspect")]
pub(super) use sampler::{MAX_SAMPLERS, Sample};
pub(super) use sampler::{Sampler, Timer};
pub use symbols::Frame;
pub(super) use symbols::{Symbols, is_our_source};
pub(super) use walker::Walker;
