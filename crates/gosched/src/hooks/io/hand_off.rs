//! Calls that are slow and cannot park. Giving the P away first saves waiting for the monitor to notice.

use std::ffi::{c_char, c_int};

use libc::{addrinfo, sockaddr, socklen_t};

use super::WOULD_BLOCK;
use crate::hooks::keeping_errno;
use crate::hooks::real::real;
use crate::sched::{G, Section, as_thread};

hooks! {
    fn fsync(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_fsync, fd)));
    fn fdatasync(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_fdatasync, fd)));
    fn syncfs(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_syncfs, fd)));
    fn flock(fd: c_int, operation: c_int) -> c_int = match kernel!(SYS_flock, fd, operation | libc::LOCK_NB) {
        WOULD_BLOCK if operation & libc::LOCK_NB == 0 => Some(handing_off(|| kernel!(SYS_flock, fd, operation))),
        result => Some(result),
    };
}

/// Makes a call without a P, and as a plain thread: libc may be holding a lock when it reaches another hook.
pub(super) fn handing_off<T>(call: impl FnOnce() -> T) -> T {
    if !G::current().can_park() {
        return call();
    }
    keeping_errno(|| Section::enter().release_p_to_block());
    let result = as_thread(call);
    keeping_errno(|| drop(Section::enter()));
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getaddrinfo(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    handing_off(|| unsafe {
        real!(getaddrinfo(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int)(
            host, service, hints, found,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getnameinfo(
    address: *const sockaddr,
    len: socklen_t,
    host: *mut c_char,
    host_len: socklen_t,
    service: *mut c_char,
    service_len: socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    handing_off(|| unsafe {
        real!(getnameinfo(*const sockaddr, socklen_t, *mut c_char, socklen_t, *mut c_char, socklen_t, c_int) -> c_int)(
            address,
            len,
            host,
            host_len,
            service,
            service_len,
            flags,
        )
    })
}
