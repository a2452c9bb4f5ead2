//! `ptrace`. The kernel takes requests only from the thread that traces, and a goroutine moves between threads.
//!
//! One that attaches is pinned. But a child that asks to be traced gets the thread that forked it, which the goroutine
//! may have left before anybody knew. Its requests are then made by that thread, from a signal handler.

use std::ffi::{c_long, c_uint, c_void};

use libc::{ESRCH, PTRACE_ATTACH, PTRACE_PEEKDATA, PTRACE_PEEKTEXT, PTRACE_PEEKUSER, PTRACE_SEIZE, pid_t};

use super::{keeping_errno, to_libc};
use crate::sched::observe::walk::list_threads;
use crate::sched::os_thread::kernel_state::{self, Aspect};
use crate::sched::os_thread::remote;
use crate::sched::{G, Section, as_thread};
use crate::sys::heap;
use crate::sys::raw;
use crate::sys::text::{Line, field, read_file};
use crate::sys::thread::Tid;

#[unsafe(no_mangle)]
unsafe extern "C" fn ptrace(request: c_uint, tracee: pid_t, address: *mut c_void, data: *mut c_void) -> c_long {
    // For these three the kernel stores a word, which libc returns, with `errno` cleared to tell it from a failure.
    let peeks = matches!(request, PTRACE_PEEKTEXT | PTRACE_PEEKDATA | PTRACE_PEEKUSER);
    let mut word: c_long = 0;
    let data = if peeks { (&raw mut word).cast() } else { data };
    // SAFETY: the arguments are the caller's, or our word.
    let result = unsafe { kernel_call([request as usize, tracee as usize, address as usize, data as usize]) };
    if result >= 0 && peeks {
        super::fail::<c_long>(0);
        return word;
    }
    to_libc(result) as c_long
}

/// Makes the system call, and returns the kernel's result.
///
/// # Safety
/// The arguments must be valid for it.
pub(super) unsafe fn kernel_call(arguments: [usize; 4]) -> isize {
    // SAFETY: as the caller promises.
    let call = || unsafe { raw::syscall(libc::SYS_ptrace, arguments) };
    if matches!(arguments[0] as c_uint, PTRACE_ATTACH | PTRACE_SEIZE) {
        return kernel_state::change(Aspect::NotInherited, |result| result >= 0, call);
    }
    let mut result = call();
    if result == -ESRCH as isize
        && G::current().can_park()
        && let Some(tracer) = keeping_errno(|| as_thread(|| thread_that_traces(arguments[1] as pid_t)))
    {
        remote::call_on(tracer, |_| result = call());
    }
    result
}

/// The thread that traces `tracee`, if it is one that the caller may have been on.
fn thread_that_traces(tracee: pid_t) -> Option<Tid> {
    let status = read_file(Line::<32>::new(format_args!("/proc/{tracee}/status")).as_c_str())?;
    let tracer = Tid(field(&status, "TracerPid:")?.try_into().ok()?);
    let mut threads = heap::vec();
    list_threads(&*G::current().scheduler()?, &Section::enter(), &mut threads);
    threads.contains(&tracer).then_some(tracer)
}
