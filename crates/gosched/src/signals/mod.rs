//! The application's own signal handlers. `hooks::signal` and `hooks::pause` decode libc's calls and come here.
//!
//! All of it may run in a handler or in a forked child, so it takes no lock and never allocates.
//!
//! | File | Job |
//! |---|---|
//! | `actions` | Each signal's handler, and the trampoline that runs it as on a plain thread |
//! | `pause` | Goroutines that wait for a handler to run |

pub(crate) mod actions;
pub(crate) mod pause;
