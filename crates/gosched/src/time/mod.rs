//! Timers that hold no stack.
//!
//! | File | Job |
//! |---|---|
//! | `clock` | The goroutine that waits for the earliest of many, and calls their wakers |
//! | `sleep` | A future that is ready at a deadline |
//! | `after_func` | Calling a function later |

#![forbid(unsafe_code)]

mod after_func;
mod clock;
mod sleep;

pub use after_func::{Timer, after_func};
pub use sleep::Sleep;
