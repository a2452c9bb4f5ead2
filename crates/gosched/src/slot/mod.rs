//! Slots: what a started goroutine runs in. To glibc and to thread-locals, a slot is a thread.
//!
//! ```text
//!  low addresses                                         thread pointer   page boundary
//!                                                                     v   v
//!  | guard, 64 KiB | stack, growing down      <--- | static TLS       | thread control block |
//! ```
//!
//! The page boundary is placed so that a shallow goroutine touches one page in all: the top of its stack, its
//! thread-locals and the head of the control block. That is x86-64; `layout` draws aarch64 too.

mod arena;
mod check;
mod destructors;
mod donor;
mod fiber;
mod guard;
mod layout;
mod protocol;
mod segment;
mod template;

pub(crate) use arena::{Arena, Slot};
pub(crate) use fiber::Fiber;
pub(crate) use guard::GUARD_BYTES;
pub(crate) use segment::Segment;
pub(crate) use template::Template;
