//! The scheduler's counters, gauges and histograms, for every runtime in the process.
//!
//! ```
//! let before = gosched::metrics::snapshot();
//! gosched::go(|| ()).join().unwrap();
//! assert!(gosched::metrics::snapshot().spawned > before.spawned);
//! ```
//!
//! With the feature `inspect`, `Snapshot::to_prometheus` and the debug server's `/metrics` give them as Prometheus
//! text. With `otel`, `register` gives them to OpenTelemetry, where the names have a dot after `gosched` and end in
//! neither `_total` nor a unit.
//!
//! | Metric | Label | [`Snapshot`]'s field |
//! |---|---|---|
//! | `gosched_goroutines` | `state`: `running`, `runnable`, `waiting`, `blocking` | `goroutines` |
//! | `gosched_procs` | `state`: `running`, `idle`, `unstaffed` | `runtimes[].procs` |
//! | `gosched_threads` | `state`: `running`, `searching`, `idle`, `blocking`, `pinned`, `dedicated` | `threads` |
//! | `gosched_queued_goroutines` | `queue`: `local`, `global` | `runtimes[].procs[].queue`, `runtimes[].global_queue` |
//! | `gosched_stacks` | | `stacks` |
//! | `gosched_stack_bytes` | | `stack_bytes` |
//! | `gosched_guard_moves_total` | | `guard_moves` |
//! | `gosched_spawned_total` | | `spawned` |
//! | `gosched_switches_total` | | `switches` |
//! | `gosched_steals_total` | | `steals` |
//! | `gosched_preemptions_total` | | `preemptions` |
//! | `gosched_hand_offs_total` | | `hand_offs` |
//! | `gosched_deadlocks_total` | | `deadlocks` |
//! | `gosched_panics_total` | | `panics` |
//! | `gosched_world_stops_total` | | `world_stops` |
//! | `gosched_shared_operations_total` | `kind`: the fields of [`SharedOperations`] | `shared` |
//! | `gosched_policy_uses_total` | `policy`: the names that `GOSCHED_DEBUG` takes | `policies` |
//! | `gosched_scheduling_latency_seconds` | a histogram | `scheduling_latency` |

// | File | Job |
// |---|---|
// | `snapshot`, `shared` | Reading the figures |
// | `families` | Their names, help and labels, which both exporters share |
// | `prometheus`, `otel` | The exporters |

#![forbid(unsafe_code)]

#[cfg(any(feature = "inspect", feature = "otel"))]
mod families;
#[cfg(feature = "otel")]
mod otel;
#[cfg(feature = "inspect")]
mod prometheus;
mod shared;
mod snapshot;

#[cfg(feature = "otel")]
#[cfg_attr(docsrs, doc(cfg(feature = "otel")))]
pub use otel::register;
pub use shared::SharedOperations;
pub use snapshot::{
    Goroutines, Histogram, PolicySnapshot, ProcSnapshot, ProcState, RuntimeSnapshot, Snapshot, ThreadSnapshot,
    ThreadState, snapshot,
};
