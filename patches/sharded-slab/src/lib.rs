//! A stand-in for the part of the `sharded-slab` crate in which `tracing-subscriber` keeps its spans.
//!
//! The original gives every thread a shard of several kilobytes, and panics past 4,096 of them. Each goroutine counts
//! as a thread, so here all threads share one table, and a thread costs nothing. Select it in the `Cargo.toml` at the
//! root of your workspace:
//!
//! ```toml
//! [patch.crates-io]
//! sharded-slab = { path = "path/to/gosched/patches/sharded-slab" }
//! ```
//!
//! It has [`Pool`] and [`Clear`], with the methods that `tracing-subscriber` calls. It has no `Slab` and no `Config`.

pub mod pool;
mod state;

pub use pool::Pool;

use std::sync::atomic;

/// A value that can be emptied for reuse, keeping its allocations.
pub trait Clear {
    /// Empties it.
    fn clear(&mut self);
}
