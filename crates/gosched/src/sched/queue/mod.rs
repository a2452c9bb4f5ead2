//! Where runnable goroutines wait. Each priority has its own queues, on every P and globally.
//!
//! | File | Job |
//! |---|---|
//! | `runnable` | What a queue holds: a goroutine to resume, or one to start |
//! | `local`, `spawns` | One P's `next` and ring, and its stack of new goroutines |
//! | `global` | The queues that belong to no P |

mod global;
mod local;
mod runnable;
mod spawns;

pub(super) use global::{Fifo, GlobalQueue};
pub(super) use local::{LocalQueue, from_ring};
pub(super) use runnable::{Runnable, Unstarted};

pub(super) const RING_CELLS: usize = 256;

/// The most goroutines that move between queues at once.
pub(super) const BATCH: usize = RING_CELLS / 2;
