//! The lowest layer: system calls, clocks and memory. Nothing here knows about goroutines, calls the global
//! allocator, or goes through a function that [`crate::hooks`] replaces.

pub(crate) mod clock;
pub(crate) mod futex;
pub(crate) mod heap;
pub(crate) mod raw;
pub(crate) mod spin;
