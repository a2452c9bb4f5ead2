//! Starting a thread, which inherits its maker's [`Lineage`] as it inherits the sandbox that this stands for.
//!
//! A sanitizer defines `pthread_create` itself and cannot do without it, so a sanitized build has none of this.

use std::alloc::System;
use std::ffi::{c_int, c_void};

use libc::{pthread_attr_t, pthread_t};

use super::real::real;
use crate::sched::os_thread::lineage::Lineage;
use crate::sys::heap;

/// The ABI that lets `pthread_exit` through. Under `panic=abort`, that is the one for which the compiler adds no check.
#[cfg(panic = "unwind")]
type Routine<T> = unsafe extern "C-unwind" fn(*mut c_void) -> T;
#[cfg(panic = "abort")]
type Routine<T> = unsafe extern "C" fn(*mut c_void) -> T;

/// What a new thread is to run. `T` is a pointer for a POSIX thread, and an `int` for one of C11's.
struct Start<T> {
    routine: Routine<T>,
    argument: *mut c_void,
    lineage: Lineage,
}

/// # Safety
/// `start` must be a `Start<T>` that [`with_lineage`] gave up.
unsafe extern "C-unwind" fn adopt_and_run<T>(start: *mut c_void) -> T {
    // SAFETY: as the caller promises. The box is gone before the routine runs, since that need not return.
    unsafe {
        let start = heap::Box::into_inner(heap::Box::from_raw_in(start.cast::<Start<T>>(), System));
        start.lineage.adopt();
        (start.routine)(start.argument)
    }
}

/// Has `create`, which returns zero for success, start a thread that adopts the caller's lineage and runs `routine`.
unsafe fn with_lineage<T>(
    routine: Routine<T>,
    argument: *mut c_void,
    create: impl FnOnce(*const c_void, *mut c_void) -> c_int,
) -> c_int {
    let lineage = Lineage::current();
    if lineage == Lineage::UNCHANGED {
        return create(routine as *const c_void, argument);
    }
    let start = heap::Box::into_raw_with_allocator(heap::boxed(Start { routine, argument, lineage })).0;
    let error = create(adopt_and_run::<T> as *const c_void, start.cast());
    if error != 0 {
        // SAFETY: there is no thread to take the box over.
        drop(unsafe { heap::Box::from_raw_in(start, System) });
    }
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine<*mut c_void>,
    argument: *mut c_void,
) -> c_int {
    #[cfg(feature = "sim")]
    if super::sim::refuses(crate::sched::sim::Escape::Thread) {
        return libc::EPERM;
    }
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let real = real!(pthread_create(*mut pthread_t, *const pthread_attr_t, *const c_void, *mut c_void) -> c_int);
        with_lineage(routine, argument, |routine, argument| real(thread, attributes, routine, argument))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(thread: *mut pthread_t, routine: Routine<c_int>, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let real = real!(thrd_create(*mut pthread_t, *const c_void, *mut c_void) -> c_int);
        with_lineage(routine, argument, |routine, argument| real(thread, routine, argument))
    }
}
