//! Seeing inside a running program, in the formats that existing tools read.
//!
//! | To see | Use | Needs the feature |
//! |---|---|---|
//! | What every goroutine is doing | [`dump`], or SIGQUIT (`Ctrl-\`) | |
//! | Long waits, leaks and deadlocks on std's locks, by cause | [`stuck`] | |
//! | The scheduler's queues, as they change | `GOSCHED_SCHEDTRACE=1000`, or [`metrics`](crate::metrics) | |
//! | Where time goes, and which calls hold threads | `Profiler` | `inspect` |
//! | Every run, wake-up, steal and preemption | `Tracer`, or `GOSCHED_TRACE=file` | `inspect` |
//! | All of that over HTTP | `serve`, or `GOSCHED_DEBUG_ADDR=6060` | `inspect` |
//! | Spans that follow a `go` | `in_current_span` | `tracing` |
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
// | `subject`, `holders` | The lock or descriptor that each waits on, and a guess at who holds that lock |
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
#[cfg(goroutines)]
mod holders;
mod panics;
#[cfg(feature = "inspect")]
mod profile;
#[cfg(goroutines)]
mod quit;
mod schedtrace;
#[cfg(feature = "inspect")]
#[cfg_attr(not(goroutines), path = "server/portable.rs")]
mod server;
#[cfg(feature = "tracing")]
mod spans;
mod stack;
pub(crate) mod subject;
mod test_wait;
#[cfg(feature = "inspect")]
#[cfg_attr(not(goroutines), path = "trace/portable.rs")]
mod trace;

pub use crate::sched::OnDeadlock;
pub use deadlock::{Cause, Deadlock, Stuck, StuckGroup, Suspect, Suspects, stuck, suspects};
pub use dump::{Dump, Goroutine, State, dump};
pub(crate) use environment::start;
pub(crate) use panics::name_panics_in_tests;
pub use panics::whoami;
#[cfg(feature = "inspect")]
#[cfg_attr(docsrs, doc(cfg(feature = "inspect")))]
pub use profile::{Profile, ProfileKind, Profiler};
#[cfg(feature = "inspect")]
#[cfg_attr(docsrs, doc(cfg(feature = "inspect")))]
pub use server::{ListenAddr, Server, serve};
#[cfg(feature = "tracing")]
#[cfg_attr(docsrs, doc(cfg(feature = "tracing")))]
pub use spans::in_current_span;
pub use stack::Frame;
pub(crate) use test_wait::{wait_for_body, wait_until_settled};
#[cfg(feature = "inspect")]
#[cfg_attr(docsrs, doc(cfg(feature = "inspect")))]
pub use trace::Tracer;

/// The error of a tool that this build lacks.
#[cfg(all(feature = "inspect", not(goroutines)))]
fn unsupported(tool: &str) -> std::io::Error {
    let message = format!("{tool} needs a build with goroutines, but {}", env!("GOSCHED_OBSTACLE"));
    std::io::Error::new(std::io::ErrorKind::Unsupported, message)
}
