//! Taking the CPU or the P from a goroutine. It is stopped by the first of these that works:
//!
//! | File | Way |
//! |---|---|
//! | `request` | The monitor leaves a request with the M, which every entry to the runtime sees |
//! | `signal`, `sender` | For a goroutine that never enters, the kernel sends a signal, whose handler enters on its behalf |
//! | `retake` | The monitor takes the P, from a thread that is blocked or that cannot wait for the signal |
//!
//! `slice` decides where a preempted goroutine queues, and `calls` makes it cheap to take a P from a call on a file.

mod calls;
pub(super) mod request;
pub(super) mod retake;
pub(super) mod sender;
pub(super) mod signal;
pub(super) mod slice;

pub(crate) use calls::marking_call;
pub(crate) use sender::leave_sigurg_if_handled;
pub(crate) use signal::is_entering_handler;
