//! pthread functions that need the kernel's id for a thread. A goroutine has none, so where it names itself they get
//! the thread that it is on. Others can name it only if it is an adopted thread.

use std::ffi::{CStr, c_char, c_int, c_void};

use libc::{clockid_t, cpu_set_t, pthread_attr_t, pthread_t, sched_param, sigval, size_t};

use super::adopted;
use super::real::real;
use crate::adoption::std_threads;
use crate::adoption::thread::Adopted;
use crate::sched::G;
use crate::sched::os_thread::handlers::as_handler;
use crate::sched::os_thread::kernel_state::{self, Aspect};
use crate::sched::os_thread::locals::os_pthread;
use crate::slot::GUARD_BYTES;

fn is_caller(thread: pthread_t) -> bool {
    // SAFETY: it only computes an address.
    thread == unsafe { libc::pthread_self() }
}

/// # Safety
/// `thread` must be a handle that libc would accept.
unsafe fn another_adopted(thread: pthread_t) -> Option<Adopted> {
    // SAFETY: as the caller promises.
    unsafe { Adopted::of(thread) }.filter(|adopted| !adopted.is_caller())
}

/// Makes the call, for the caller's OS thread if `thread` is the caller.
fn on_os_thread(thread: pthread_t, aspect: Option<Aspect>, call: impl FnOnce(pthread_t) -> c_int) -> c_int {
    match aspect {
        _ if !is_caller(thread) => call(thread),
        Some(aspect) => kernel_state::change(aspect, |error| error == 0, || call(os_pthread())),
        None => as_handler(|| call(os_pthread())),
    }
}

/// After `or` comes the answer for an adopted thread that is not the caller.
macro_rules! os_thread_hooks {
    ($($name:ident($($argument:ident: $type:ty),*) changes $aspect:expr, or |$other:pat_param| $answer:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(thread: pthread_t, $($argument: $type),*) -> c_int {
            // SAFETY: the arguments are the caller's, as libc takes them.
            unsafe {
                if let Some($other) = another_adopted(thread) {
                    return $answer;
                }
                let real = real!($name(pthread_t, $($type),*) -> c_int);
                on_os_thread(thread, $aspect, |thread| real(thread, $($argument),*))
            }
        }
    )*};
}

os_thread_hooks! {
    pthread_getaffinity_np(bytes: size_t, cpus: *mut cpu_set_t) changes None,
        or |other| adopted::get_affinity(other, bytes, cpus);
    pthread_getcpuclockid(clock: *mut clockid_t) changes None, or |other| adopted::get_cpu_clock(other, clock);
    pthread_getschedparam(policy: *mut c_int, parameters: *mut sched_param) changes None,
        or |other| adopted::get_scheduling(other, policy, parameters);
    pthread_sigqueue(signal: c_int, value: sigval) changes None,
        or |other| adopted::send_signal(other, signal, Some(value));
    // Only the goroutine that makes a change can be pinned to the thread that it changes.
    pthread_setaffinity_np(bytes: size_t, cpus: *const cpu_set_t) changes Some(Aspect::Affinity), or |_| libc::ENOTSUP;
    pthread_setschedparam(policy: c_int, parameters: *const sched_param) changes Some(Aspect::Sandbox),
        or |_| libc::ENOTSUP;
    pthread_setschedprio(priority: c_int) changes Some(Aspect::Sandbox), or |_| libc::ENOTSUP;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_kill(thread: pthread_t, signal: c_int) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if let Some(other) = another_adopted(thread) {
            return adopted::send_signal(other, signal, None);
        }
        if !is_caller(thread) {
            return real!(pthread_kill(pthread_t, c_int) -> c_int)(thread, signal);
        }
        // Given the OS thread's handle, glibc would hold that thread's lock while the handler runs.
        super::keeping_errno(|| if libc::raise(signal) == 0 { 0 } else { *libc::__errno_location() })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(thread: pthread_t, name: *const c_char) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    if let Some(error) = unsafe { Adopted::of(thread).map(|thread| adopted::set_name(thread, CStr::from_ptr(name))) } {
        return error;
    }
    // SAFETY: the arguments are the caller's, as libc takes them. For the caller itself, glibc needs no id.
    let call = || unsafe { real!(pthread_setname_np(pthread_t, *const c_char) -> c_int)(thread, name) };
    kernel_state::change(Aspect::Name, |_| true, call)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(thread: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them, and we change only attributes that it filled in.
    unsafe {
        if let Some(thread) = Adopted::of(thread) {
            return adopted::get_attributes(thread, attributes);
        }
        std_threads::note_attributes_asked_for();
        let real = real!(pthread_getattr_np(pthread_t, *mut pthread_attr_t) -> c_int);
        let error = on_os_thread(thread, None, |thread| real(thread, attributes));
        let g = G::current();
        if error == 0 && is_caller(thread) && g.is_slot() {
            libc::pthread_attr_setstack(attributes, g.stack().start as *mut c_void, g.stack().len());
            libc::pthread_attr_setguardsize(attributes, GUARD_BYTES);
        }
        error
    }
}
