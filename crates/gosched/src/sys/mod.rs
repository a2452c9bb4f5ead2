//! The lowest layer: system calls, clocks and memory. Nothing here knows about goroutines, calls the global
//! allocator, or goes through a function that [`crate::hooks`] replaces.
//!
//! | Files | Job |
//! |---|---|
//! | `raw`, `arch` | System calls without libc, and what differs between processors |
//! | `clock`, `sim` | Time, and the seam for a simulation's virtual time |
//! | `thread`, `signal`, `cpus`, `seccomp` | OS threads, their signals, and what they may use |
//! | `futex`, `spin`, `fence` | Sleeping, spinning and ordering |
//! | `memory`, `heap`, `pointer` | Mappings, collections on `malloc`, and pointers without lifetimes |
//! | `loader`, `imports` | The loaded objects, and their calls of one another |
//! | `text`, `uring` | Small files and standard error, and batches of socket calls |
//! | `tally` | Counts of the calls that limit scaling |
//! | `portable` | The stand-in for all of this where only the thread back end is built |

pub(crate) mod arch;
pub(crate) mod clock;
pub(crate) mod cpus;
pub(crate) mod errno;
pub(crate) mod fence;
pub(crate) mod futex;
pub(crate) mod heap;
pub(crate) mod imports;
pub(crate) mod loader;
pub(crate) mod memory;
pub(crate) mod pointer;
pub(crate) mod raw;
pub(crate) mod real;
pub(crate) mod seccomp;
pub(crate) mod signal;
pub(crate) mod spin;
pub(crate) mod tally;
pub(crate) mod text;
pub(crate) mod thread;
pub(crate) mod uring;
pub(crate) mod userfault;
