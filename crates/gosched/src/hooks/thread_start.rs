//! Starting a thread, which inherits its maker's [`Lineage`] as it inherits the sandbox that this stands for. One of
//! std's may be adopted instead.
//!
//! A sanitizer defines `pthread_create` itself and cannot do without it, so a sanitized build has none of this.

use std::alloc::System;
use std::ffi::{c_int, c_void};
use std::io;

use libc::{pthread_attr_t, pthread_t};

use super::real::real;
use crate::adoption::{self, std_threads};
use crate::sched::os_thread::kernel_state::Aspect;
use crate::sched::os_thread::lineage::Lineage;
use crate::sys::arch::Registers;
use crate::sys::heap;
use crate::sys::signal::Mask;
use crate::sys::thread::Routine;

/// What a new thread is to run. `T` is a pointer for a POSIX thread, and an `int` for one of C11's.
struct Start<T> {
    routine: Routine<T>,
    argument: *mut c_void,
    lineage: Lineage,
    /// Attributes can give the thread another, but only recent versions of glibc can say whether they do.
    makers_mask: Mask,
}

/// # Safety
/// `start` must be a `Start<T>` that [`with_lineage`] gave up.
unsafe extern "C-unwind" fn adopt_and_run<T>(start: *mut c_void) -> T {
    // SAFETY: as the caller promises. The box is gone before the routine runs, since that need not return.
    unsafe {
        let start = heap::Box::into_inner(heap::Box::from_raw_in(start.cast::<Start<T>>(), System));
        start.lineage.adopt();
        if Mask::current() != start.makers_mask {
            Lineage::note_change(Aspect::SignalMask);
        }
        (start.routine)(start.argument)
    }
}

/// Has `create`, which returns zero for success, start a thread that adopts `lineage` and runs `routine`.
unsafe fn with_lineage<T>(
    routine: Routine<T>,
    argument: *mut c_void,
    lineage: Option<Lineage>,
    create: impl FnOnce(*const c_void, *mut c_void) -> c_int,
) -> c_int {
    let Some(lineage) = lineage else { return create(routine as *const c_void, argument) };
    let start = heap::boxed(Start { routine, argument, lineage, makers_mask: Mask::current() });
    let start = heap::Box::into_raw_with_allocator(start).0;
    let error = create(adopt_and_run::<T> as *const c_void, start.cast());
    if error != 0 {
        // SAFETY: there is no thread to take the box over.
        drop(unsafe { heap::Box::from_raw_in(start, System) });
    }
    error
}

/// The ways in which these attributes may make a thread differ from its maker, apart from the signal mask.
fn aspects_set_by(attributes: &pthread_attr_t) -> impl Iterator<Item = Aspect> {
    let mut scheduling = libc::PTHREAD_INHERIT_SCHED;
    let mut cpus = [u64::MAX; size_of::<libc::cpu_set_t>() / 8];
    // SAFETY: the attributes have been initialised, and each call writes no more than the variable that it is given.
    let has_large_cpu_set = unsafe {
        libc::pthread_attr_getinheritsched(attributes, &mut scheduling);
        libc::pthread_attr_getaffinity_np(attributes, size_of_val(&cpus), cpus.as_mut_ptr().cast()) != 0
    };
    [
        (Aspect::Sandbox, scheduling != libc::PTHREAD_INHERIT_SCHED),
        (Aspect::Affinity, has_large_cpu_set || cpus != [u64::MAX; _]),
    ]
    .into_iter()
    .filter_map(|(aspect, is_set)| is_set.then_some(aspect))
}

/// It keeps a frame of its own, from which the search for an adopted thread's spawn site starts.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine<*mut c_void>,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        if let Some(std_threads) = std_threads::recognise(routine as usize) {
            let mut stack_bytes = 0;
            // It is the only attribute that std sets.
            libc::pthread_attr_getstacksize(attributes, &mut stack_bytes);
            let request = adoption::thread::Request { routine, argument, stack_bytes };
            let registers = Registers::here();
            let spawn = || adoption::thread::spawn(std_threads, request, &registers, |handle| *thread = handle);
            if let Some(spawned) = super::keeping_errno(spawn) {
                let is_forbidden = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
                return spawned
                    .map_or_else(|error| if is_forbidden(error) { libc::EPERM } else { libc::EAGAIN }, |()| 0);
            }
        }
        if super::sim::refuses_thread() {
            return libc::EPERM;
        }
        let real = real!(pthread_create(*mut pthread_t, *const pthread_attr_t, *const c_void, *mut c_void) -> c_int);
        let lineage = Lineage::for_new_thread(attributes.as_ref().into_iter().flat_map(aspects_set_by));
        with_lineage(routine, argument, lineage, |routine, argument| real(thread, attributes, routine, argument))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(thread: *mut pthread_t, routine: Routine<c_int>, argument: *mut c_void) -> c_int {
    const THRD_ERROR: c_int = 2;
    if super::sim::refuses_thread() {
        return THRD_ERROR;
    }
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let real = real!(thrd_create(*mut pthread_t, *const c_void, *mut c_void) -> c_int);
        let lineage = Lineage::for_new_thread(std::iter::empty());
        with_lineage(routine, argument, lineage, |routine, argument| real(thread, routine, argument))
    }
}
