//! One wait between two tries, for a goroutine or a plain thread, which the caller's context may cut short.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::retry::Gaps;
use super::waiters::{self, News, Watch};
use crate::context::Interrupt;
use crate::sched::handing_off;
use crate::sched::keeping_errno;
use crate::sched::{G, WaitReason};
use crate::sys::clock::Time;
use crate::sys::heap;

/// How often a thread looks at its context if it cannot listen to the bell.
pub(super) const DEAF: Gaps = Gaps { least: Duration::from_millis(5), most: Duration::from_millis(100) };

/// Waits for news of the descriptors, or for one of the contexts of `interrupt` to end.
#[inline]
pub(super) fn pause(
    watches: &[Watch],
    reason: WaitReason,
    deadline: Time,
    interrupt: Option<&Interrupt>,
) -> Result<News, c_int> {
    match interrupt {
        Some(interrupt) => pause_under(interrupt, watches, reason, deadline),
        None if G::current().can_park() => Ok(waiters::park(watches, reason, deadline, None)),
        None => block_thread(watches, -1, deadline),
    }
}

#[inline(never)]
fn pause_under(interrupt: &Interrupt, watches: &[Watch], reason: WaitReason, deadline: Time) -> Result<News, c_int> {
    keeping_errno(|| {
        let (bell, deadline) = (interrupt.bell(), deadline.min(interrupt.deadline()));
        if G::current().can_park() {
            return Ok(waiters::park(watches, reason, deadline, Some(bell)));
        }
        if let Some(bell) = bell.descriptor() {
            return block_thread(watches, bell.as_raw_fd(), deadline);
        }
        let started = Time::now();
        loop {
            let news = block_thread(watches, -1, deadline.min(DEAF.next_look(started, Time::now())))?;
            if news != News::Deadline || deadline.has_passed() || interrupt.error().is_some() {
                return Ok(news);
            }
        }
    })
}

/// The same, in the kernel's `poll` and without a P.
#[cold]
pub(super) fn pause_on_thread(
    watches: &[Watch],
    reason: WaitReason,
    deadline: Time,
    interrupt: Option<&Interrupt>,
) -> Result<News, c_int> {
    handing_off(|| pause(watches, reason, deadline, interrupt))
}

#[inline(never)]
fn block_thread(watches: &[Watch], bell: c_int, deadline: Time) -> Result<News, c_int> {
    let mut entries = heap::vec();
    let wanted = watches.iter().map(|watch| (watch.fd, watch.events())).chain([(bell, libc::POLLIN)]);
    entries.extend(wanted.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 }));
    let mut left = (Time::ZERO + (deadline - Time::now())).to_timespec();
    // SAFETY: the entries and the time are ours.
    match unsafe { kernel!(SYS_ppoll, entries.as_mut_ptr(), entries.len(), &raw mut left) } {
        0 => Ok(News::Deadline),
        error if error < 0 && error != super::failure(libc::EINTR) => Err(-error as c_int),
        _ => Ok(News::Event),
    }
}
