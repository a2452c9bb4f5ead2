//! The scheduler.

mod lock;
mod protocol;
mod section;
mod wait_list;
mod waiter;

pub(crate) use lock::{Guard, Lock};
pub(crate) use section::Section;
pub(crate) use wait_list::{WaitList, WaitNode, wait_in_list};
pub(crate) use waiter::{Outcome, Wait, WaitReason, Waiter, Wakeup, Wakeups};
