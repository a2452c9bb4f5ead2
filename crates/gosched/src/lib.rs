//! Goroutines for Rust: Go's G/M/P scheduler as a library.
//!
//! Write plain blocking code and start it with [`go`]. To all other code a goroutine looks like a thread, with its own
//! thread-locals and [`ThreadId`](std::thread::ThreadId). But when it blocks, in a [channel](chan), in `std::sync`,
//! in `std::thread::sleep` or inside a crate that has never heard of us, it parks and its OS thread runs another.
//!
//! ```
//! use gosched::{chan, go, select};
//! use std::time::Duration;
//!
//! #[gosched::main]
//! fn main() {
//!     let (tx, rx) = chan::bounded(0);
//!     for n in 0..1000u64 {
//!         let tx = tx.clone();
//!         go(move || {
//!             std::thread::sleep(Duration::from_millis(10)); // parks
//!             tx.send(n * n).unwrap();
//!         });
//!     }
//!     drop(tx);
//!     let (deadline, mut sum) = (chan::after(Duration::from_secs(5)), 0);
//!     loop {
//!         select! {
//!             recv(rx) -> square => match square { Ok(square) => sum += square, Err(_) => break },
//!             recv(deadline) -> _ => break,
//!         }
//!     }
//!     assert_eq!(sum, 332_833_500);
//! }
//! ```
//!
//! Where `std::thread` or `crossbeam-channel` has the same thing, the names and signatures are theirs. Go's names are
//! search aliases. Every blocking operation also works from a plain thread.
//!
//! # Environment
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `GOSCHED_PROCS`, else `GOMAXPROCS` | How many goroutines run at once | The CPUs that the cgroup quota and the affinity mask of the runtime's threads allow |
//! | `GOSCHED_STACK_SIZE` | Each goroutine's stack, such as `64k` or `8MiB` | 1 MiB, or 2 MiB in a debug build, of which only what is touched takes memory |
//! | `GOSCHED_BACKEND` | `goroutines`, or `threads` for one OS thread each | See [`backend`] |
//! | `GOSCHED_SCHEDTRACE` | Prints the scheduler's state this often, in milliseconds; see [`debug`] | Off |
//! | `GOSCHED_DEBUG_ADDR` | With the feature `inspect`: serves profiles and metrics on this port or address | Off |
//! | `GOSCHED_TRACE` | With the feature `inspect`: writes an execution trace to this file | Off |
//! | `GOSCHED_SEED` | With the feature `sim`, the one seed that `sim::explore` runs | All that it is given |
//!
//! A [`RuntimeBuilder`] wins over the environment. Spaces and letter case do not matter, and an empty value is unset.
//! A program that is set-user-id, set-group-id or has file capabilities ignores all these variables.
//!
//! A runtime's threads take their affinity mask from the thread that starts it, so pin that thread only afterwards. To
//! move a running program and have its number of Ps follow, use `taskset --all-tasks`.

// What the layers share has parts that only the full back end uses.
#![cfg_attr(not(goroutines), allow(dead_code, unused_imports))]

mod allocator;
pub mod chan;
#[cfg(doctest)]
mod compile_fail;
mod contain;
pub mod context;
pub mod debug;
mod goroutine;
#[cfg(goroutines)]
mod hooks;
pub mod metrics;
mod sched;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg_attr(not(goroutines), path = "slot/portable.rs")]
mod slot;
pub mod sync;
#[cfg_attr(not(goroutines), path = "sys/portable.rs")]
mod sys;

pub use allocator::PerThread;
pub use debug::Deadlock;
#[doc(hidden)]
pub use goroutine::entry as __private;
pub use goroutine::{
    Backend, Builder, GoroutineId, JoinHandle, PinGuard, Runtime, RuntimeBuilder, Scope, ScopedJoinHandle, backend,
    block_on, blocking, go, grow_stack, id, num_goroutines, pin_thread, preempt_point, procs, run, scope, set_procs,
    sleep, yield_now,
};
pub use gosched_macros::{main, test};
pub use sched::{OnDeadlock, Priority};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/from-go.md")]
struct ComingFromGo;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
