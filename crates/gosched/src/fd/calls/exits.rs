//! Waiting for a child process or a plain thread to end. A pidfd says when, if the kernel has one for it and there are
//! not too many already. Since it does not tell of everything, such as a traced child's stop, we also look now and then.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::{WNOHANG, id_t, idtype_t, pid_t, pthread_t, rusage, siginfo_t};

use crate::context::InternalFd;
use crate::fd::class::Class;
use crate::fd::line::Line;
use crate::fd::wait::Intervals;
use crate::fd::waiters::{self, Interest};
use crate::sched::handing_off;
use crate::sched::{G, WaitReason};
use crate::sys::clock::Time;

/// Repeats `ask` until it has an answer. `open` gives the arguments for pidfd_open(2).
fn until_exit(
    reason: WaitReason,
    open: impl FnOnce() -> (pid_t, c_uint),
    mut ask: impl FnMut() -> Option<isize>,
) -> isize {
    if let Some(answer) = ask() {
        return answer;
    }
    let (pid, flags) = open();
    let started = Time::now();
    let pidfd = InternalFd::open(|| {
        // SAFETY: the call touches no memory, and a descriptor that it returns is ours.
        unsafe {
            let fd = kernel!(SYS_pidfd_open, pid, flags) as c_int;
            if fd >= 0 { Some(OwnedFd::from_raw_fd(fd)) } else { None }
        }
    });
    let mut interest = pidfd.as_ref().and_then(register);
    let intervals = if interest.is_some() { Intervals::RARE_ENDING } else { WITHOUT_PIDFD };
    loop {
        if let Some(interest) = &mut interest {
            interest.note_event_count();
        }
        if let Some(answer) = ask() {
            return answer;
        }
        waiters::park(interest.as_slice(), reason, intervals.next_check(started, Time::now()), None);
    }
}

/// None if the poller cannot take the pidfd.
fn register(pidfd: &InternalFd) -> Option<Interest> {
    let interest = Interest::new(pidfd.as_fd().as_raw_fd(), libc::POLLIN, Line::of_poll(libc::POLLIN))?;
    interest.descriptor().set_class(Class::Notifier);
    interest.register().ok()?;
    Some(interest)
}

const WITHOUT_PIDFD: Intervals = Intervals { least: Duration::from_micros(50), most: Duration::from_millis(100) };

/// A pinned goroutine has a thread to itself anyway, and may be a tracer, whose child's stops no pidfd announces.
fn parks_for_child() -> bool {
    !G::current().is_pinned()
}

pub(crate) unsafe fn wait_for_child(
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> Option<isize> {
    // SAFETY: they are the caller's arguments.
    let wait = |more: c_int| unsafe { kernel!(SYS_wait4, pid, status, options | more, usage) };
    let ask = || Some(wait(WNOHANG)).filter(|&answer| answer != 0);
    match options {
        _ if options & WNOHANG != 0 || !G::current().can_park() => None,
        0 if pid > 0 && parks_for_child() => Some(until_exit(WaitReason::Child, || (pid, 0), ask)),
        _ => ask().or_else(|| Some(handing_off(|| wait(0)))),
    }
}

pub(crate) unsafe fn wait_by_id(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> Option<isize> {
    // SAFETY: they are the caller's arguments, and `info` can be read once the kernel has filled it in.
    unsafe {
        let wait = |more: c_int| kernel!(SYS_waitid, kind, id, info, options | more);
        let ask = || Some(wait(WNOHANG)).filter(|&answer| answer != 0 || (*info).si_pid() != 0);
        match options & !libc::WNOWAIT {
            _ if options & WNOHANG != 0 || info.is_null() || !G::current().can_park() => None,
            libc::WEXITED if kind == libc::P_PID && parks_for_child() => {
                Some(until_exit(WaitReason::Child, || (id as pid_t, 0), ask))
            }
            _ => ask().or_else(|| Some(handing_off(|| wait(0)))),
        }
    }
}

pub(crate) unsafe fn join_thread(thread: pthread_t, value: *mut *mut c_void) -> Option<isize> {
    /// Since Linux 6.9.
    const PIDFD_THREAD: c_uint = libc::O_EXCL as c_uint;
    // SAFETY: they are the caller's arguments.
    unsafe {
        let open = || {
            // A thread's clock is named after its id, and nothing else in libc gives that away.
            let mut clock = !0;
            libc::pthread_getcpuclockid(thread, &mut clock);
            (!(clock >> 3), PIDFD_THREAD)
        };
        let ask =
            || Some(libc::pthread_tryjoin_np(thread, value)).filter(|&error| error != libc::EBUSY).map(|e| e as isize);
        if !G::current().can_park() || thread == libc::pthread_self() {
            return None;
        }
        Some(until_exit(WaitReason::Thread, open, ask))
    }
}
