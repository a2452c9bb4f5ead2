//! The lowest layer: system calls, clocks and memory. Nothing here knows about goroutines, calls the global
//! allocator, or goes through a function that [`crate::hooks`] replaces.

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
pub(crate) mod text;
pub(crate) mod thread;
pub(crate) mod uring;
