//! Where runnable goroutines wait. Each priority has its own queues, on every P and globally.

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
