//! `pause` and `sigsuspend`, which return once a handler has run on the caller's thread.

use std::ffi::c_int;

use super::real::real;
use crate::sched::{G, StandIn};
use crate::signals::pause::wait_for_handler;
use crate::sys::signal::Mask;

fn is_goroutine() -> bool {
    G::current().can_park() || StandIn::of_caller().is_some()
}

#[unsafe(no_mangle)]
extern "C-unwind" fn pause() -> c_int {
    // SAFETY: that is its signature.
    let wait = || unsafe { real!(pause() -> c_int)() };
    if is_goroutine() { wait_for_handler(Mask::current(), wait) } else { wait() }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigsuspend(blocked: *const libc::sigset_t) -> c_int {
    // SAFETY: the argument is the caller's, as libc takes it.
    unsafe {
        let wait = || real!(sigsuspend(*const libc::sigset_t) -> c_int)(blocked);
        match blocked.as_ref() {
            Some(blocked) if is_goroutine() => wait_for_handler(Mask::from(blocked), wait),
            _ => wait(),
        }
    }
}
