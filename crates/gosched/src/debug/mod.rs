//! Seeing inside a running program, in the formats that existing tools read.
//!
//! | To see | Use | Needs the feature |
//! |---|---|---|
//! | What every goroutine is doing | [`dump`], or SIGQUIT (`Ctrl-\`) | |
//! | The scheduler's queues, as they change | `GOSCHED_SCHEDTRACE=1000`, or [`metrics`](crate::metrics) | |
//! | Where time goes, and which calls hold threads | `Profiler` | `inspect` |
//! | Every run, wake-up, steal and preemption | `Tracer`, or `GOSCHED_TRACE=file` | `inspect` |
//! | All of that over HTTP | `serve`, or `GOSCHED_DEBUG_ADDR=6060` | `inspect` |
//! | Spans that follow a `go` | `in_current_span` | `otel` |
//!
//! Nothing here starts a thread until it is asked for. The variables are read when the first runtime starts.
//!
//! # SIGQUIT
//!
//! Unless the program handles or ignores it, SIGQUIT prints a dump to standard error, and then ends the process as it
//! otherwise would.
//!
//! # Panics
//!
//! A goroutine's panic message is preceded by a line with its id, name and spawn site. A program that sets a panic hook
//! of its own prints what it likes, and can get that text from [`whoami`].

// | Module | Job |
// |---|---|
// | `dump`, `gather`, `facts` | Listing every goroutine |
// | `stack` | Reading and naming stacks |
// | `deadlock`, `test_wait` | Reporting deadlocks, and waiting for a test's goroutines |
// | `profile`, `trace`, `helper` | Profiles, traces, and the thread that collects each |
// | `server` | All of those over HTTP |
// | `environment`, `panics`, `quit`, `schedtrace` | What the first runtime sets up |
// | `spans` | `tracing` spans across a `go` |

pub(crate) mod deadlock;
mod dump;
mod environment;
mod facts;
#[cfg_attr(not(goroutines), path = "gather_portable.rs")]
mod gather;
#[cfg(all(feature = "inspect", goroutines))]
mod helper;
mod panics;
#[cfg(all(feature = "inspect", goroutines))]
mod profile;
#[cfg(goroutines)]
mod quit;
mod schedtrace;
#[cfg(all(feature = "inspect", goroutines))]
mod server;
#[cfg(feature = "otel")]
mod spans;
mod stack;
mod test_wait;
#[cfg(all(feature = "inspect", goroutines))]
mod trace;

pub use crate::sched::OnDeadlock;
pub use deadlock::{Deadlock, Suspect, Suspects, suspects};
pub use dump::{Dump, Goroutine, State, dump};
pub(crate) use environment::start;
pub(crate) use panics::name_panics_in_tests;
pub use panics::whoami;
#[cfg(all(feature = "inspect", goroutines))]
pub use profile::{Profile, ProfileKind, Profiler};
#[cfg(all(feature = "inspect", goroutines))]
pub use server::{ListenAddr, Server, serve};
#[cfg(feature = "otel")]
pub use spans::in_current_span;
pub use stack::Frame;
pub(crate) use test_wait::{wait_for_body, wait_until_settled};
#[cfg(all(feature = "inspect", goroutines))]
pub use trace::Tracer;
