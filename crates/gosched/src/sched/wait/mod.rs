//! The one way to block.
//!
//! A caller makes a [`Waiter`](waiter::Waiter), publishes it where a waker will look, and parks. A waker claims it,
//! which only one can do, fills in whatever the caller is waiting for, and spends the resulting
//! [`Wakeup`](wakeup::Wakeup). The waiter's memory stays valid from the claim until the wake-up, and may be gone the
//! instant after.
//!
//! Most waiters are published in a [`WaitList`](list::WaitList), behind a [`Lock`](lock::Lock). `reason` names the
//! kinds of wait, and `in_libc` has what a hook needs in order to wait inside a call to libc. `turns` lets
//! a waiter that keeps losing run before its waker.

#[cfg(goroutines)]
pub(super) mod in_libc;
pub(super) mod list;
pub(super) mod lock;
pub(super) mod reason;
#[cfg(goroutines)]
pub(crate) mod turns;
pub(super) mod waiter;
pub(super) mod wakeup;
