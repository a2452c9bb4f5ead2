//! The calls that put the descriptor cache out of date. They tell it on every thread, goroutine or not.
//!
//! `fcntl` and `ioctl` are variadic. Linux's calling conventions pass their one optional argument as they would a
//! fixed one.

use std::ffi::{c_int, c_ulong, c_void};

use libc::socklen_t;

use super::descriptor::{Descriptor, Facts};
use super::hand_off::handing_off;
use super::history::{History, Origin};
use super::{Direction, WOULD_BLOCK, failure, takes_over};
use crate::hooks::{keeping_errno, to_libc};
use crate::sched::{self, G, Section, as_thread};
use crate::sys::real::real;

fn forget(fd: c_int, facts: Facts) {
    Descriptor::find(fd).into_iter().for_each(|descriptor| descriptor.forget(facts));
}

/// The number is about to stop naming its file, or just has.
#[inline]
fn closing(fd: c_int) {
    if let Some(descriptor) = Descriptor::find(fd) {
        let was_watched = descriptor.known().contains(Facts::REGISTERED) || descriptor.watchers.any();
        descriptor.forget_file();
        descriptor.history.clear(fd);
        descriptor.suspicion.clear();
        if was_watched {
            evict_waiters(descriptor);
        }
    }
}

/// A hook has seen this socket made, or fail to be.
pub(super) fn opened(fd: c_int, origin: Origin) {
    if let Some(descriptor) = Descriptor::get(fd) {
        descriptor.history.clear(fd);
        descriptor.suspicion.clear();
        descriptor.history.set_origin(origin);
    }
}

#[inline(never)]
fn evict_waiters(descriptor: &Descriptor) {
    // A `vfork` child shares our memory but not our descriptors. A signal handler may have interrupted the lock's holder.
    if sched::is_first_process() && !G::current().is_in_runtime() {
        keeping_errno(|| as_thread(|| descriptor.watchers.evict(&Section::enter())));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    closing(fd);
    // SAFETY: that is its signature, and the descriptor is the caller's to close.
    unsafe { if takes_over() { to_libc(kernel!(SYS_close, fd)) as c_int } else { real!(close(c_int) -> c_int)(fd) } }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn fclose(stream: *mut libc::FILE) -> c_int {
    // SAFETY: that is its signature, and the stream is the caller's.
    unsafe {
        if !stream.is_null() {
            closing(keeping_errno(|| libc::fileno(stream)));
        }
        real!(fclose(*mut libc::FILE) -> c_int)(stream)
    }
}

fn replaced(from: c_int, result: c_int) -> c_int {
    if result != from {
        closing(result);
        duplicated(from, result);
    }
    result
}

/// A duplicate shares the mark, and an accepted socket starts with its listener's.
pub(super) fn inherit_low_water_mark(from: c_int, to: c_int) {
    if Descriptor::find(from).is_some_and(|original| original.known().contains(Facts::LOW_WATER_MARK))
        && let Some(descriptor) = Descriptor::get(to)
    {
        descriptor.learn(Facts::LOW_WATER_MARK);
    }
}

fn duplicated(from: c_int, result: c_int) -> c_int {
    if result >= 0 {
        History::note_duplicate(from, result);
        inherit_low_water_mark(from, result);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup(from: c_int) -> c_int {
    // SAFETY: that is its signature, and the argument is the caller's.
    duplicated(from, unsafe { real!(dup(c_int) -> c_int)(from) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn socketpair(domain: c_int, kind: c_int, protocol: c_int, pair: *mut [c_int; 2]) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's. The pair can be read once it is filled in.
    unsafe {
        let result = real!(socketpair(c_int, c_int, c_int, *mut [c_int; 2]) -> c_int)(domain, kind, protocol, pair);
        if result == 0 && kind & libc::SOCK_NONBLOCK != 0 {
            for fd in *pair {
                opened(fd, Origin::NonBlockingPair);
            }
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup2(from: c_int, to: c_int) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    replaced(from, unsafe { real!(dup2(c_int, c_int) -> c_int)(from, to) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    replaced(from, unsafe { real!(dup3(c_int, c_int, c_int) -> c_int)(from, to, flags) })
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
        let result = real!(fcntl(c_int, c_int, usize) -> c_int)(fd, command, argument);
        match command {
            libc::F_SETFL => forget(fd, Facts::BLOCKS),
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => return duplicated(fd, result),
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
    let result = unsafe { real!(ioctl(c_int, c_ulong, usize) -> c_int)(fd, request, argument) };
    if request as u32 == libc::FIONBIO as u32 {
        forget(fd, Facts::BLOCKS);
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
        real!(setsockopt(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int)(fd, level, name, value, len)
    };
    match (result, level, name) {
        (0, libc::IPPROTO_TCP, libc::TCP_ULP) => {
            if let Some(descriptor) = Descriptor::find(fd) {
                descriptor.note_upper_layer();
            }
        }
        (0, libc::SOL_SOCKET, libc::SO_RCVTIMEO) => forget(fd, Facts::timeout(Direction::Read)),
        (0, libc::SOL_SOCKET, libc::SO_SNDTIMEO) => forget(fd, Facts::timeout(Direction::Write)),
        (0, libc::SOL_SOCKET, libc::SO_RCVLOWAT) if super::probe::number(fd, name) == Some(1) => {
            forget(fd, Facts::LOW_WATER_MARK);
        }
        (0, libc::SOL_SOCKET, libc::SO_RCVLOWAT) => {
            Descriptor::get(fd).into_iter().for_each(|descriptor| descriptor.learn(Facts::LOW_WATER_MARK));
        }
        _ => {}
    }
    result
}
