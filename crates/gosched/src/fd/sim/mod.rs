//! A simulation's kernel, which lies beneath the rest of `fd` in place of Linux's.
//!
//! It answers system calls, and never waits. So blocking, timeouts, partial transfers, `poll` and interrupts are the
//! same code in a simulation as outside one. `seam` has a function for each point at which that code meets the kernel,
//! and `seam_off` has an empty twin of it for a build without the feature.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel` | One run's kernel, and the goroutine that delivers its packets |
//! | `numbers` | Which descriptors are simulated |
//! | `calls` | Decoding each system call |
//! | `hooked` | A hook's whole call, which may have to wait |
//! | `waiting` | Waiting for an event, in place of the poller |
//! | `net` | Hosts, packets, sockets, pipes, eventfds and epoll sets |

#[cfg(feature = "sim")]
mod calls;
#[cfg(feature = "sim")]
mod hooked;
#[cfg(feature = "sim")]
pub(crate) mod kernel;
#[cfg(feature = "sim")]
pub(crate) mod net;
#[cfg(feature = "sim")]
mod numbers;
#[cfg_attr(not(feature = "sim"), path = "seam_off.rs")]
mod seam;
#[cfg(feature = "sim")]
mod waiting;

use std::ffi::c_long;

pub(crate) use seam::*;

/// A system call as the program wrote it.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "sim"), expect(dead_code))]
pub(crate) struct SystemCall {
    number: c_long,
    arguments: [usize; 6],
}

impl SystemCall {
    #[inline(always)]
    pub(crate) fn new<const N: usize>(number: c_long, given: [usize; N]) -> SystemCall {
        let mut arguments = [0; 6];
        arguments[..N].copy_from_slice(&given);
        SystemCall { number, arguments }
    }
}
