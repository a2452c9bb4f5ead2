//! One wait between two tries, for a goroutine or a plain thread, which the caller's context may cut short.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::failure;
use super::waiters::queues::{self, Behind, Lead};
use super::waiters::{self, Interest, WaitEnd};
use crate::context::Interrupt;
use crate::sched::{G, Wait, WaitReason, handing_off, keeping_errno};
use crate::sys::clock::Time;
use crate::sys::heap;

/// The intervals between checks of something that sends no event. They grow with the time that has been spent.
#[derive(Clone, Copy)]
pub(super) struct Intervals {
    pub(super) least: Duration,
    pub(super) most: Duration,
}

impl Intervals {
    /// For what never sends an event.
    pub(super) const NO_EVENT: Intervals = Intervals { least: Duration::from_micros(50), most: Duration::from_secs(1) };
    /// For what sends an event for all but a rare ending.
    pub(super) const RARE_ENDING: Intervals =
        Intervals { least: Duration::from_millis(10), most: Duration::from_secs(1) };
    /// For a context whose cancellation cannot wake the thread that waits.
    pub(super) const CONTEXT: Intervals =
        Intervals { least: Duration::from_millis(5), most: Duration::from_millis(100) };

    pub(super) fn next_check(self, started: Time, now: Time) -> Time {
        now + ((now - started) / 8).clamp(self.least, self.most)
    }
}

/// Whether the end of one of the caller's contexts ends a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruptible {
    No,
    Yes,
}

/// Waits for an event on any of the descriptors. A goroutine parks, and a plain thread calls the kernel's `poll`.
#[inline]
pub(super) fn wait_for_event(
    interests: &[Interest],
    reason: WaitReason,
    deadline: Time,
    interruptible: Interruptible,
) -> Result<WaitEnd, c_int> {
    match interruptible {
        Interruptible::Yes => wait_under_context(interests, reason, deadline),
        Interruptible::No if G::current().can_park() => Ok(waiters::park(interests, reason, deadline, None)),
        Interruptible::No => block_thread(interests, NO_DESCRIPTOR, deadline),
    }
}

#[inline(never)]
fn wait_under_context(interests: &[Interest], reason: WaitReason, deadline: Time) -> Result<WaitEnd, c_int> {
    keeping_errno(|| {
        Interrupt::with_current(|interrupt| {
            // A signal handler has forked, and the child has left the contexts. The caller will look again.
            let Some(interrupt) = interrupt else { return Ok(WaitEnd::Event) };
            let flag = interrupt.cancel_flag();
            let deadline = deadline.min(interrupt.deadline());
            if G::current().can_park() {
                return Ok(waiters::park(interests, reason, deadline, Some(flag)));
            }
            if let Some(flag) = flag.descriptor() {
                return block_thread(interests, flag.as_raw_fd(), deadline);
            }
            let started = Time::now();
            loop {
                let next_check = Intervals::CONTEXT.next_check(started, Time::now());
                let end = block_thread(interests, NO_DESCRIPTOR, deadline.min(next_check))?;
                if end != WaitEnd::Deadline || deadline.has_passed() || interrupt.error().is_some() {
                    return Ok(end);
                }
            }
        })
    })
}

/// Parks a goroutine that no event is to wake: see [`queues::park`].
pub(super) fn wait_in_queue(
    interest: &Interest,
    behind: Option<Behind>,
    reason: WaitReason,
    deadline: Time,
    interruptible: Interruptible,
) -> (WaitEnd, Option<Lead>) {
    keeping_errno(|| {
        Interrupt::with_current(|interrupt| {
            let interrupt = interrupt.filter(|_| interruptible == Interruptible::Yes);
            let deadline = deadline.min(interrupt.map_or(Time::NEVER, Interrupt::deadline));
            queues::park(interest, behind, Wait::new(reason, deadline), interrupt.map(Interrupt::cancel_flag))
        })
    })
}

/// As [`wait_for_event`], but even a goroutine waits in the kernel's `poll`, and without a P.
#[cold]
pub(super) fn wait_in_kernel(
    interests: &[Interest],
    reason: WaitReason,
    deadline: Time,
    interruptible: Interruptible,
) -> Result<WaitEnd, c_int> {
    handing_off(|| wait_for_event(interests, reason, deadline, interruptible))
}

/// An entry that `poll` ignores.
const NO_DESCRIPTOR: c_int = -1;

#[inline(never)]
fn block_thread(interests: &[Interest], cancel_flag: c_int, deadline: Time) -> Result<WaitEnd, c_int> {
    let mut entries = heap::vec();
    let wanted =
        interests.iter().map(|interest| (interest.fd(), interest.events())).chain([(cancel_flag, libc::POLLIN)]);
    entries.extend(wanted.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 }));
    let mut left = (Time::ZERO + (deadline - Time::now())).to_timespec();
    // SAFETY: the entries and the time are ours.
    match unsafe { kernel!(SYS_ppoll, entries.as_mut_ptr(), entries.len(), &raw mut left) } {
        0 => Ok(WaitEnd::Deadline),
        error if error < 0 && error != failure(libc::EINTR) => Err(-error as c_int),
        _ => Ok(WaitEnd::Event),
    }
}
