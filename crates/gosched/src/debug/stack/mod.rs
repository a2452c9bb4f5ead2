//! Reading stacks, from the unwind tables that every ordinary build has.
//!
//! | Whose stack | Where its registers come from |
//! |---|---|
//! | A suspended goroutine's | Its saved context |
//! | A thread's that is asleep in the kernel | `/proc`, in `asleep` |
//! | A sleeping thread's, in a process that is not dumpable | What is on the stack, in `inference` |
//! | A running thread's | A signal that cannot interrupt a system call, in `sampler` |
//!
//! A stack is a list of addresses, innermost first, each just past the instruction that it stands for, as a return
//! address is. Walking one neither allocates nor locks. Naming the addresses does both, and comes afterwards.
//!
//! | Files | Job |
//! |---|---|
//! | `walker`, `tables`, `memory` | From registers to addresses |
//! | `symbols`, `lookup`, `objects`, `symbol_file` | From addresses to names |
//! | `mentions` | Which addresses a stack, or its code, refers to |
//! | `unwinding` | Whether a panic could unwind a stack |

#[cfg(goroutines)]
mod asleep;
#[cfg(goroutines)]
mod inference;
#[cfg(goroutines)]
mod lookup;
#[cfg(goroutines)]
mod memory;
#[cfg(goroutines)]
mod mentions;
#[cfg(goroutines)]
mod objects;
#[cfg(goroutines)]
mod sampler;
#[cfg(goroutines)]
mod symbol_file;
mod symbols;
#[cfg(goroutines)]
mod tables;
#[cfg(goroutines)]
mod unwinding;
#[cfg(goroutines)]
mod walker;

#[cfg(goroutines)]
pub(super) use asleep::{HiddenSleep, Sleep, switches};
#[cfg(goroutines)]
pub(super) use mentions::Mentions;
#[cfg(all(feature = "inspect", goroutines))]
pub(super) use objects::LoadedObject;
#[cfg(all(feature = "inspect", goroutines))]
pub(super) use sampler::{MAX_SAMPLERS, Sample};
#[cfg(goroutines)]
pub(super) use sampler::{Sampler, Timer};
pub use symbols::Frame;
pub(super) use symbols::{Symbols, is_our_source};
#[cfg(goroutines)]
pub(super) use unwinding::can_unwind;
#[cfg(goroutines)]
pub(super) use walker::Walker;

/// A deeper stack loses its outer frames.
const MAX_DEPTH: usize = 256;

/// Ends the addresses of a stack that was worked out without registers.
const INFERRED: usize = usize::MAX;
