//! `dl_iterate_phdr`, which calls the program back while it holds one of the loader's locks.
//!
//! `dlopen` and `dlclose` wait for that lock while they hold another, without which no slot and no thread can be made.
//! So a goroutine that stopped in its callback might never be run again.

use std::ffi::{c_int, c_void};

use super::real::real;
use crate::sched::as_thread;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dl_iterate_phdr(callback: *const c_void, data: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    as_thread(|| unsafe { real!(dl_iterate_phdr(*const c_void, *mut c_void) -> c_int)(callback, data) })
}
