//! `poll`, `select` and `epoll_wait`, in all their forms.
//!
//! A form that is given a signal mask is waiting for a signal, which only a thread can receive. It is left to libc.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use super::fortified;
use crate::fd::calls::poll::{epoll_until, poll_until, select_counting_down, select_until};
use crate::hooks::sleep::duration;
use crate::sched::sim;
use crate::sys::clock::Time;

hooks! {
    #[simulated(SYS_ppoll, entries, count)]
    fn poll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int = poll_until(entries, count, in_ms(timeout)?);
    #[simulated(SYS_ppoll, entries, count, timeout)]
    fn ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int =
        poll_until(entries, count, after(timeout, mask)?);
    #[simulated(SYS_ppoll, entries, fitting(count, room))]
    fn __poll_chk(entries: *mut pollfd, count: nfds_t, timeout: c_int, room: usize) -> c_int =
        poll_until(entries, fitting(count, room), in_ms(timeout)?);
    #[simulated(SYS_ppoll, entries, fitting(count, room), timeout)]
    fn __ppoll_chk(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t, room: usize)
        -> c_int = poll_until(entries, fitting(count, room), after(timeout, mask)?);

    #[simulated(SYS_pselect6, count, read, write, urgent, timeout)]
    fn select(count: c_int, read: *mut fd_set, write: *mut fd_set, urgent: *mut fd_set, timeout: *mut timeval) -> c_int =
        select_counting_down(count, [read, write, urgent], timeout);
    #[simulated(SYS_pselect6, count, read, write, urgent, timeout)]
    fn pselect(
        count: c_int, read: *mut fd_set, write: *mut fd_set, urgent: *mut fd_set, timeout: *const timespec,
        mask: *const sigset_t
    ) -> c_int = select_until(count, [read, write, urgent], after(timeout, mask)?);

    #[simulated(SYS_epoll_pwait, fd, events, most)]
    fn epoll_wait(fd: c_int, events: *mut c_void, most: c_int, timeout: c_int) -> c_int =
        epoll_until(fd, events, most, in_ms(timeout)?);
    #[simulated(SYS_epoll_pwait, fd, events, most)]
    fn epoll_pwait(fd: c_int, events: *mut c_void, most: c_int, timeout: c_int, mask: *const sigset_t) -> c_int =
        epoll_until(fd, events, most, in_ms(timeout).filter(|_| !awaits_signal(mask))?);
}

fn fitting(count: nfds_t, room: usize) -> nfds_t {
    fortified(count as usize, room / size_of::<pollfd>()) as nfds_t
}

/// No signal comes to a simulation.
fn awaits_signal(mask: *const sigset_t) -> bool {
    !mask.is_null() && !sim::is_active()
}

/// The deadline for a timeout in milliseconds. None for a call that does not wait.
fn in_ms(timeout: c_int) -> Option<Time> {
    match timeout {
        ..0 => Some(Time::NEVER),
        0 => None,
        _ => Some(Time::after(Duration::from_millis(timeout as u64))),
    }
}

/// The deadline for a timeout. None for a call that does not wait, that the kernel will refuse, or that has a mask.
unsafe fn after(timeout: *const timespec, mask: *const sigset_t) -> Option<Time> {
    match (timeout.is_null(), awaits_signal(mask)) {
        (_, true) => None,
        (true, _) => Some(Time::NEVER),
        // SAFETY: it is the caller's timeout.
        _ => unsafe { duration(timeout) }.filter(|timeout| !timeout.is_zero()).map(Time::after),
    }
}
