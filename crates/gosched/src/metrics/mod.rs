//! The scheduler's counters, gauges and histograms, for every runtime in the process.
//!
//! ```
//! let before = gosched::metrics::snapshot();
//! gosched::go(|| ()).join().unwrap();
//! assert!(gosched::metrics::snapshot().spawned > before.spawned);
//! ```

mod snapshot;

pub use snapshot::{
    Goroutines, Histogram, ProcSnapshot, ProcState, RuntimeSnapshot, SharedOperations, Snapshot, ThreadSnapshot,
    ThreadState, snapshot,
};
