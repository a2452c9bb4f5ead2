//! The calls that close, duplicate or change a descriptor. They tell `fd` on every thread, goroutine or not.
//!
//! `fcntl` and `ioctl` are variadic. Linux's calling conventions pass their one optional argument as they would a
//! fixed one.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;

use super::takes_over;
use crate::fd::{WOULD_BLOCK, changes, failure, kernel, sets, sim};
use crate::hooks::sim::simulated;
use crate::sched::{handing_off, keeping_errno};
use crate::sys::errno::to_libc;
use crate::sys::real::real;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    changes::closing(fd);
    if sim::close(fd) {
        return 0;
    }
    // SAFETY: that is its signature, and the descriptor is the caller's to close.
    unsafe { if takes_over() { to_libc(kernel!(SYS_close, fd)) as c_int } else { real!(close(c_int) -> c_int)(fd) } }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fclose(stream: *mut libc::FILE) -> c_int {
    // SAFETY: that is its signature, and the stream is the caller's.
    unsafe {
        if !stream.is_null() {
            changes::closing(keeping_errno(|| libc::fileno(stream)));
        }
        real!(fclose(*mut libc::FILE) -> c_int)(stream)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup(from: c_int) -> c_int {
    // SAFETY: that is its signature, and the argument is the caller's.
    let result =
        unsafe { simulated!(SYS_fcntl, from, libc::F_DUPFD).unwrap_or_else(|| real!(dup(c_int) -> c_int)(from)) };
    changes::duplicated(from, result)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn socketpair(domain: c_int, kind: c_int, protocol: c_int, pair: *mut [c_int; 2]) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's. The pair can be read once it is filled in.
    unsafe {
        let result = simulated!(SYS_socketpair, domain, kind, protocol, pair).unwrap_or_else(|| {
            real!(socketpair(c_int, c_int, c_int, *mut [c_int; 2]) -> c_int)(domain, kind, protocol, pair)
        });
        if result == 0 && kind & libc::SOCK_NONBLOCK != 0 {
            for fd in *pair {
                changes::opened_as_non_blocking_pair(fd);
            }
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup2(from: c_int, to: c_int) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    let result = unsafe {
        let answer = if from == to { None } else { simulated!(SYS_dup3, from, to) };
        answer.unwrap_or_else(|| real!(dup2(c_int, c_int) -> c_int)(from, to))
    };
    changes::replaced(from, result)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    let result = unsafe {
        simulated!(SYS_dup3, from, to, flags)
            .unwrap_or_else(|| real!(dup3(c_int, c_int, c_int) -> c_int)(from, to, flags))
    };
    changes::replaced(from, result)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        let without_waiting = match command {
            libc::F_SETLKW => Some(libc::F_SETLK),
            libc::F_OFD_SETLKW => Some(libc::F_OFD_SETLK),
            _ => None,
        };
        if let Some(at_once) = without_waiting.filter(|_| takes_over()) {
            let result = kernel!(SYS_fcntl, fd, at_once, argument);
            let is_held = result == WOULD_BLOCK || result == failure(libc::EACCES);
            return to_libc(if is_held { handing_off(|| kernel!(SYS_fcntl, fd, command, argument)) } else { result })
                as c_int;
        }
        let result = simulated!(SYS_fcntl, fd, command, argument)
            .unwrap_or_else(|| real!(fcntl(c_int, c_int, usize) -> c_int)(fd, command, argument));
        match command {
            libc::F_SETFL => changes::mode_set(fd),
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => return changes::duplicated(fd, result),
            _ => {}
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
    // SAFETY: on a 64-bit system they are one function.
    unsafe { fcntl(fd, command, argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    let result = unsafe {
        simulated!(SYS_ioctl, fd, request, argument)
            .unwrap_or_else(|| real!(ioctl(c_int, c_ulong, usize) -> c_int)(fd, request, argument))
    };
    if request as u32 == libc::FIONBIO as u32 {
        changes::mode_set(fd);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    let result = unsafe {
        simulated!(SYS_setsockopt, fd, level, name, value, len).unwrap_or_else(|| {
            real!(setsockopt(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int)(fd, level, name, value, len)
        })
    };
    if result == 0 {
        changes::option_set(fd, level, name);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn epoll_ctl(set: c_int, operation: c_int, member: c_int, event: *mut c_void) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        if let Some(result) = simulated!(SYS_epoll_ctl, set, operation, member, event) {
            return result;
        }
        if operation == libc::EPOLL_CTL_ADD
            && let Some(result) = sets::add_member(set, member, event)
        {
            return to_libc(result) as c_int;
        }
        real!(epoll_ctl(c_int, c_int, c_int, *mut c_void) -> c_int)(set, operation, member, event)
    }
}
