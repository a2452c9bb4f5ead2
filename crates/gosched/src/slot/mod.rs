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
//!
//! | Files | Job |
//! |---|---|
//! | `donor`, `layout`, `check` | Learning how glibc lays a thread out, and checking what was learned |
//! | `template`, `destructors` | Making a slot look like a new thread, and ending it like one |
//! | `arena`, `runs` | The memory of slots |
//! | `guard`, `choice`, `ledger` | The guards below their stacks, and sharing those out where they cost mappings |
//! | `fiber`, `protocol` | The switch, and when a slot may be resumed |
//! | `held`, `chain` | Giving back the pages below a suspended stack, and proving that nothing there is alive |
//! | `segment` | Extra stack, with no thread-locals |
//! | `portable` | The stand-in where only the thread back end is built |

mod arena;
mod chain;
mod check;
mod choice;
mod destructors;
mod donor;
mod fiber;
mod guard;
mod held;
mod layout;
mod ledger;
mod protocol;
mod runs;
mod segment;
mod template;

pub(crate) use arena::{Arena, Slot};
pub(crate) use chain::{ChainProver, Step};
pub(crate) use choice::GuardChoice;
pub(crate) use fiber::{Fiber, Rest};
pub(crate) use guard::{GUARD_BYTES, choose_guards, guards_may_raise_sigbus};
pub(crate) use ledger::guard_moves;
pub(crate) use segment::Segment;
pub(crate) use template::Template;
