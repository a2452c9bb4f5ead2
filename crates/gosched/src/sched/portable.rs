//! Stands for `mod.rs` in a build that has only the thread back end. Waiting, tasks and the lists that dumps read are
//! the same files, and `threads_only` takes the place of all that schedules.

pub(crate) mod census;
mod config;
mod g;
mod hold;
mod links;
mod lock;
mod on_deadlock;
mod protocol;
pub(crate) mod registry;
mod states;
mod tally;
mod task;
mod threads_only;
mod wait_list;
mod waiter;

pub(crate) use config::{Config, MAX_PROCS, MAX_STACK_BYTES, MIN_STACK_BYTES, StackClass};
pub(crate) use g::G;
pub(crate) use hold::Hold;
pub(crate) use lock::{Guard, Lock};
pub use on_deadlock::OnDeadlock;
pub use states::Priority;
pub(crate) use states::{GState, MState, PState};
pub(crate) use task::{Options, Task};
pub(crate) use threads_only::*;
pub(crate) use wait_list::{WaitList, WaitNode, wait_in_list};
pub(crate) use waiter::{Outcome, Wait, WaitReason, Waiter, Wakeup, Wakeups, sleep};
