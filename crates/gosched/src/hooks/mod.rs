//! libc's blocking functions, defined again so that they park a goroutine. The linker binds std and every other crate
//! in the executable to these.
//!
//! Each behaves as the real one does on a plain thread, and is the real one wherever the caller cannot park. None
//! ever unwinds.

mod clone;
mod futex;
mod futex_kernel;
mod futex_table;
mod io;
mod lookup;
mod mutex;
#[cfg(feature = "sim")]
pub(crate) mod parking_lot;
mod pause;
// A sanitizer calls `dl_iterate_phdr` before the code that it has instrumented can run.
#[cfg(not(sanitized))]
mod phdr;
mod pthread;
mod ptrace;
mod real;
mod signal;
#[cfg(feature = "sim")]
pub(crate) mod simulated;
mod sleep;
mod syscall;
#[cfg(not(sanitized))]
mod thread_start;
mod thread_state;

use std::ffi::c_int;

pub(crate) use futex_table::any_futex_has_changed;

use crate::sched::{self, G, Section, as_thread};

/// Whether the caller can park in a call with which locks wait.
#[inline]
fn can_park_to_lock() -> bool {
    #[cfg(feature = "sim")]
    if parking_lot::is_in(parking_lot::Step::LockingBucket) {
        return false;
    }
    G::current().can_park()
}

/// Makes a call without a P, and as a plain thread: libc may be holding a lock when it reaches another hook.
fn handing_off<T>(call: impl FnOnce() -> T) -> T {
    if !G::current().can_park() {
        return call();
    }
    keeping_errno(|| sched::release_p_to_block(Section::enter()));
    let result = as_thread(call);
    keeping_errno(|| drop(Section::enter()));
    result
}

/// Sets `errno`, and returns -1.
fn fail<T: From<i8>>(error: c_int) -> T {
    // SAFETY: it is the caller's own `errno`.
    unsafe { *libc::__errno_location() = error };
    T::from(-1)
}

/// Turns a raw system call's result into libc's.
#[inline]
fn to_libc(result: isize) -> isize {
    if (-4095..0).contains(&result) { fail(-result as c_int) } else { result }
}

/// Runs `f`, which may park, and leaves `errno` as it was. The scheduler's own calls to libc may change it.
#[inline]
fn keeping_errno<T>(f: impl FnOnce() -> T) -> T {
    let _unscheduled = crate::sched::sim::Unscheduled::new();
    // SAFETY: it is the caller's own `errno`, whose address a switch does not change.
    unsafe {
        let (errno, before) = (libc::__errno_location(), *libc::__errno_location());
        let value = f();
        *errno = before;
        value
    }
}
