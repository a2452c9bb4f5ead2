//! Goroutines for Rust: Go's G/M/P scheduler as a library.
//!
//! Write plain blocking code and start it with [`go`]. To all other code a goroutine looks like a thread, with its own
//! thread-locals and [`ThreadId`](std::thread::ThreadId). But when it waits, it *parks*: it is set aside, and its OS
//! thread runs another goroutine. That works in a [channel](chan), in `std::sync`, `std::net` and `std::thread::sleep`,
//! and inside crates that know nothing of gosched.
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
//!     let deadline = chan::after(Duration::from_secs(5));
//!     let mut sum = 0;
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
//! # Platform
//!
//! Goroutines need **Linux on x86-64 or aarch64, with a dynamically linked glibc**. There, linking this crate **replaces
//! libc functions** such as `read`, `poll` and `syscall` for the whole program, which is how blocking code comes to park.
//! On a plain thread they do what libc's do. The first runtime also installs a panic hook, and handlers for SIGURG,
//! SIGSEGV and SIGQUIT.
//!
//! On other 64-bit platforms, programs run on the *thread back end*, where each goroutine is an OS thread.
//!
//! # Guides
//!
//! | Guide | For |
//! |---|---|
//! | [Tutorial](guide::tutorial) | From a first goroutine to a server that shuts down cleanly. It assumes no Go |
//! | [Coming from Go](guide::from_go) | Go's idioms beside gosched's; priorities and deadlocks |
//! | [Compatibility](guide::compatibility) | Which crates and calls park; Tokio, allocators and `tracing` |
//! | [Testing](guide::testing) | What fails a test; virtual time and replayable schedules |
//! | [Debugging](guide::debugging) | From a symptom to a command |
//! | [Observability](guide::observability) | Dumps, profiles, traces and metrics, and the features `inspect` and `otel` |
//! | [Limits](guide::limits) | Where a goroutine is not a thread, and what happens when something runs out |
//! | [Platforms](guide::platforms) | The thread back end, what was tested where, and seccomp |
//!
//! # Environment
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `GOSCHED_PROCS`, else `GOMAXPROCS` | The number of *Ps*: how many goroutines run at once | The CPUs that the cgroup quota and the affinity mask of the runtime's threads allow |
//! | `GOSCHED_STACK_SIZE` | The size of each goroutine's stack, such as `64k` or `8MiB` | See [stacks](guide::limits#stacks) |
//! | `GOSCHED_BACKEND` | `goroutines`, or `threads` for one OS thread each | See [`backend`] |
//! | `GOSCHED_GUARDS` | The [kind of guard](guide::limits#memory-mappings) below each stack, to test or measure as on another host: `no-marks`, `userfaultfd`, `gaps` or `moving` | `auto` |
//! | `GOSCHED_DEBUG` | Turns [heuristics](metrics::PolicySnapshot) off, to find the cause of a slowdown: `all=0`, or a list such as `io_batch=0,busy_poll=0` | All are on |
//!
//! Other variables turn on [the debug server and traces](guide::observability#features-and-variables), and
//! [replay a simulation](guide::testing#running-simulations).
//!
//! A [`RuntimeBuilder`] wins over the environment. Spaces and letter case do not matter, and an empty value is unset.
//! A bad value keeps a runtime from starting, except in `GOMAXPROCS`, where it is ignored as it is in Go.
//! A program that is set-user-id, set-group-id or has file capabilities ignores all of gosched's variables.
//!
//! A runtime's threads take their affinity mask from the thread that starts it, so pin that thread only afterwards. To
//! move a running program and have its number of Ps follow, use `taskset --all-tasks`.

// What the layers share has parts that only the full back end uses.
#![cfg_attr(not(goroutines), allow(dead_code, unused_imports))]
// docs.rs sets `docsrs`. Automatic badges would show `cfg(goroutines)`, which users cannot set.
#![cfg_attr(docsrs, feature(doc_cfg), doc(auto_cfg = false))]

#[doc(hidden)]
#[path = "entry.rs"]
pub mod __private;
mod adoption;
mod allocator;
pub mod chan;
#[cfg(doctest)]
mod compile_fail;
mod contain;
pub mod context;
pub mod debug;
#[cfg(goroutines)]
mod fd;
#[cfg(goroutines)]
mod futex;
mod goroutine;
#[cfg(any(doc, doctest))]
pub mod guide;
#[cfg(goroutines)]
mod hooks;
#[cfg(goroutines)]
pub mod io;
#[cfg(goroutines)]
mod lookup;
pub mod metrics;
#[cfg(unix)]
pub mod process;
mod sched;
pub mod signal;
#[cfg(goroutines)]
mod signals;
#[cfg(feature = "sim")]
#[cfg_attr(docsrs, doc(cfg(feature = "sim")))]
pub mod sim;
#[cfg_attr(not(goroutines), path = "slot/portable.rs")]
mod slot;
pub mod sync;
#[cfg_attr(not(goroutines), path = "sys/portable.rs")]
mod sys;
mod time;
mod waitgraph;

pub use adoption::{adopt_threads, with_os_threads};
pub use allocator::PerThread;
pub use debug::Deadlock;
pub use goroutine::{
    Backend, Builder, GoroutineId, JoinHandle, PinGuard, Runtime, RuntimeBuilder, Scope, ScopedJoinHandle, backend,
    block_on, blocking, go, go_async, grow_stack, id, is_simulated, num_goroutines, pin_thread, preempt_point, procs,
    run, scope, set_procs, sleep, yield_now,
};
pub use gosched_macros::{main, test};
pub use sched::{OnDeadlock, OnPanic, Priority};
pub use time::{Sleep, Timer, after_func};
