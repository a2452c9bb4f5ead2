//! What the scheduler shows those who watch it. Nothing here decides anything.
//!
//! | File | Job |
//! |---|---|
//! | `counters`, `latency`, `events` | Counts, samples of how long goroutines wait for a P, and events for traces |
//! | `gauges` | The states of Ps and Ms, read without disturbing them |
//! | `view`, `walk` | One goroutine as a dump sees it, and a visit to all of a scheduler's |
//! | `quiescence` | Whether a scheduler has anything left to do |
//! | `gdb` | Where a debugger finds goroutines |

pub(crate) mod counters;
pub(crate) mod gauges;
pub(crate) mod latency;
pub(crate) mod view;

#[cfg(goroutines)]
pub(crate) mod events;
#[cfg(goroutines)]
pub(super) mod gdb;
#[cfg(goroutines)]
pub(crate) mod quiescence;
#[cfg(goroutines)]
pub(crate) mod walk;
