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
pub(super) use local::{LocalQueue, shrink_rings};
pub(super) use runnable::{Runnable, Unstarted, Woken};

/// The size of a ring at first, and how many sizes it has. The last has more cells than there can be goroutines.
pub(super) const RING_CELLS: usize = 256;
pub(super) const RING_SIZES: usize = 24;
