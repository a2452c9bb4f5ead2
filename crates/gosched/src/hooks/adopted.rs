//! The pthread functions that take a thread's handle, for when that is an adopted thread's.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::null_mut;

use libc::{clockid_t, cpu_set_t, pthread_attr_t, pthread_t, sched_param, sigval, size_t, timespec};

use super::real::real;
use super::sleep::{Deadline, duration};
use super::{keeping_errno, sim};
use crate::adoption::thread::{Adopted, Stage};
use crate::fd::calls::exits::join_thread;
use crate::sched::{self, G};
use crate::slot::GUARD_BYTES;
use crate::sys::clock::Time;
use crate::sys::raw;
use crate::sys::thread::{Name, Tid};
use crate::waitgraph::join::Progress;

/// Joins a thread if it finishes by `deadline`, and otherwise returns `late`.
///
/// # Safety
/// The arguments must be valid for `pthread_join`.
unsafe fn join(thread: Adopted, value: *mut *mut c_void, deadline: Option<Deadline>, late: c_int) -> c_int {
    if thread.is_detached() {
        return libc::EINVAL;
    }
    if thread.is_caller() && deadline.is_some() {
        return libc::EDEADLK;
    }
    keeping_errno(|| {
        let wait = |until| (thread.wait(until) == Progress::Finished).then_some(());
        let is_finished = deadline.map_or_else(|| thread.is_finished(), |deadline| deadline.wait(wait).is_some());
        if !is_finished {
            return late;
        }
        // SAFETY: as the caller promises. std's routine always returns null.
        unsafe {
            thread.release_handle();
            if !value.is_null() {
                *value = null_mut();
            }
        }
        0
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if let Some(adopted) = Adopted::of(thread) {
            return join(adopted, value, Some(Deadline::Monotonic(Time::NEVER)), libc::ETIMEDOUT);
        }
        let is_simulated = sched::sim::is_active() && !G::current().is_in_runtime();
        if is_simulated && sim::refuses_io("pthread_join", thread as usize) {
            return libc::EPERM;
        }
        match if is_simulated { None } else { join_thread(thread, value) } {
            Some(error) => error as c_int,
            None => real!(pthread_join(pthread_t, *mut *mut c_void) -> c_int)(thread, value),
        }
    }
}

/// # Safety
/// The arguments must be valid for `pthread_clockjoin_np`.
unsafe fn join_by(thread: Adopted, value: *mut *mut c_void, clock: clockid_t, time: *const timespec) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let deadline = match duration(time) {
            _ if !matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC) => return libc::EINVAL,
            Some(time) => Deadline::new(clock, time, true),
            None if time.is_null() => Deadline::Monotonic(Time::NEVER),
            None if (*time).tv_sec < 0 => Deadline::Monotonic(Time::ZERO),
            None => return libc::EINVAL,
        };
        join(thread, value, Some(deadline), libc::ETIMEDOUT)
    }
}

/// Defines functions that are libc's own unless they name an adopted thread.
macro_rules! handle_hooks {
    ($(fn $name:ident($adopted:ident $(, $argument:ident: $type:ty)*) = $body:expr;)*) => {$(
        // A sanitizer keeps its own account of threads in these, and under one no thread is adopted.
        #[cfg_attr(not(sanitized), unsafe(no_mangle))]
        #[cfg_attr(sanitized, expect(dead_code))]
        unsafe extern "C-unwind" fn $name(thread: pthread_t $(, $argument: $type)*) -> c_int {
            // SAFETY: the arguments are the caller's, as libc takes them.
            unsafe {
                match Adopted::of(thread) {
                    Some($adopted) => $body,
                    None => real!($name(pthread_t $(, $type)*) -> c_int)(thread $(, $argument)*),
                }
            }
        }
    )*};
}

handle_hooks! {
    fn pthread_tryjoin_np(thread, value: *mut *mut c_void) = join(thread, value, None, libc::EBUSY);
    fn pthread_timedjoin_np(thread, value: *mut *mut c_void, time: *const timespec) =
        join_by(thread, value, libc::CLOCK_REALTIME, time);
    fn pthread_clockjoin_np(thread, value: *mut *mut c_void, clock: clockid_t, time: *const timespec) =
        join_by(thread, value, clock, time);
    fn pthread_detach(thread) = detach(thread);
    fn pthread_getname_np(thread, name: *mut c_char, room: size_t) = get_name(thread, name, room);
}

unsafe fn detach(thread: Adopted) -> c_int {
    if thread.is_detached() {
        return libc::EINVAL;
    }
    // SAFETY: the caller gives its handle up.
    keeping_errno(|| unsafe { thread.release_handle() });
    0
}

unsafe fn get_name(thread: Adopted, name: *mut c_char, room: size_t) -> c_int {
    if room < size_of::<Name>() {
        return libc::ERANGE;
    }
    // SAFETY: the caller's buffer has room for it.
    unsafe { name.cast::<Name>().write(keeping_errno(|| thread.kernel_name())) };
    0
}

pub(super) fn set_name(thread: Adopted, name: &CStr) -> c_int {
    if name.count_bytes() >= size_of::<Name>() {
        return libc::ERANGE;
    }
    keeping_errno(|| thread.set_kernel_name(name));
    0
}

/// # Safety
/// `attributes` must be valid for `pthread_getattr_np`.
pub(super) unsafe fn get_attributes(thread: Adopted, attributes: *mut pthread_attr_t) -> c_int {
    // std would list the thread under a global lock, for a handler that ours comes before, and never take it out.
    if thread.advance(Stage::BeforeAttributes, Stage::BeforeAlternateStack) {
        return libc::ENOTSUP;
    }
    let stack = thread.stack();
    let state = if thread.is_detached() { libc::PTHREAD_CREATE_DETACHED } else { libc::PTHREAD_CREATE_JOINABLE };
    // SAFETY: as the caller promises.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstack(attributes, stack.start as *mut c_void, stack.len());
        libc::pthread_attr_setguardsize(attributes, GUARD_BYTES);
        libc::pthread_attr_setdetachstate(attributes, state)
    }
}

/// Answers a system call of an adopted thread's about itself, if the kernel need not hear of it.
///
/// # Safety
/// The arguments must be valid for the call.
pub(super) unsafe fn answer_for_kernel(number: c_long, [first, second, ..]: [usize; 6]) -> Option<isize> {
    let thread = Adopted::current().filter(|_| second != 0)?;
    // SAFETY: as the caller promises.
    unsafe {
        match (number, first as c_int) {
            // std's buffer is zeroed, which it takes to mean that there is a stack. Every M has one.
            (libc::SYS_sigaltstack, _) if thread.advance(Stage::BeforeAlternateStack, Stage::Running) => {}
            (libc::SYS_prctl, libc::PR_GET_NAME) => _ = get_name(thread, second as *mut c_char, size_of::<Name>()),
            (libc::SYS_prctl, libc::PR_SET_NAME) => {
                let mut name = [0; size_of::<Name>()];
                libc::strncpy(name.as_mut_ptr(), second as *const c_char, name.len() - 1);
                set_name(thread, CStr::from_ptr(name.as_ptr()));
            }
            _ => return None,
        }
    }
    Some(0)
}

// What follows is for a caller that names an adopted thread other than itself.

/// The OS thread to ask about the kernel's state. The process stands in for one that has exited.
fn os_thread(thread: Adopted) -> Tid {
    thread.os_thread().unwrap_or(Tid(std::process::id() as _))
}

/// Makes a libc call that reports by `errno`, and returns its error as the pthread functions do.
fn error_of(call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: it is the caller's own `errno`.
    keeping_errno(|| if call() < 0 { unsafe { *libc::__errno_location() } } else { 0 })
}

pub(super) unsafe fn get_affinity(thread: Adopted, bytes: size_t, cpus: *mut cpu_set_t) -> c_int {
    // SAFETY: the arguments are the caller's.
    error_of(|| unsafe { libc::sched_getaffinity(os_thread(thread).0, bytes, cpus) })
}

pub(super) unsafe fn get_cpu_clock(thread: Adopted, clock: *mut clockid_t) -> c_int {
    // SAFETY: the pointer is the caller's.
    unsafe { *clock = keeping_errno(|| os_thread(thread)).cpu_clock() };
    0
}

pub(super) unsafe fn get_scheduling(thread: Adopted, policy: *mut c_int, parameters: *mut sched_param) -> c_int {
    // SAFETY: the pointers are the caller's.
    error_of(|| unsafe {
        let tid = os_thread(thread).0;
        *policy = libc::sched_getscheduler(tid);
        libc::sched_getparam(tid, parameters)
    })
}

/// Sends a signal to the OS thread that `thread` is on, or last was on. If that has exited, the process gets it.
pub(super) fn send_signal(thread: Adopted, signal: c_int, value: Option<sigval>) -> c_int {
    const FIRST_OF_GLIBCS_OWN: c_int = 32;
    if !(0..=libc::SIGRTMAX()).contains(&signal) || (FIRST_OF_GLIBCS_OWN..libc::SIGRTMIN()).contains(&signal) {
        return libc::EINVAL;
    }
    keeping_errno(|| {
        if signal == 0 || thread.is_finished() {
            return;
        }
        let process = std::process::id() as usize;
        // SAFETY: neither call touches memory.
        unsafe {
            match (thread.os_thread(), value) {
                (Some(tid), Some(value)) => tid.signal(signal, value.sival_ptr as usize),
                (Some(tid), None) => _ = raw::syscall(libc::SYS_tgkill, [process, tid.0 as usize, signal as usize]),
                (None, _) => _ = raw::syscall(libc::SYS_kill, [process, signal as usize]),
            }
        }
    });
    0
}
