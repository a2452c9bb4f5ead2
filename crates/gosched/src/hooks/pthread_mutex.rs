//! `pthread_mutex_lock`. Of the goroutines that wait for one mutex, only the first holds a thread.

use std::ffi::c_int;

use libc::{ETIMEDOUT, pthread_mutex_t, time_t};

use crate::futex::pthread_queue;
use crate::sched::{self, G};

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
    // Another `malloc` may be the caller. The scheduler allocates, and so does a new queue.
    let may_park = G::current().can_park() && sched::malloc_is_libcs();
    // The queue may have other tests' goroutines in it, whose wake-up no seed controls.
    let may_park = may_park && !sched::sim::is_active();
    // SAFETY: it is the caller's mutex.
    unsafe {
        // Unlike `trylock`, a deadline in the past tells the owner of an error-checking mutex that it is the owner.
        match lock_by(mutex, if may_park { -1 } else { time_t::MAX }) {
            ETIMEDOUT => lock_in_turn(mutex),
            result => result,
        }
    }
}

/// Locks by a deadline. It also stands in for libc's own `pthread_mutex_lock`. Finding that may allocate, and allocators call us.
#[inline]
unsafe fn lock_by(mutex: *mut pthread_mutex_t, tv_sec: time_t) -> c_int {
    // SAFETY: it is the caller's mutex.
    unsafe { libc::pthread_mutex_timedlock(mutex, &libc::timespec { tv_sec, tv_nsec: 0 }) }
}

#[cold]
unsafe fn lock_in_turn(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: it is the caller's mutex.
    pthread_queue::in_turn(mutex.addr(), || unsafe { lock_by(mutex, time_t::MAX) })
}
