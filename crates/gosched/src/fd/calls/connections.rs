//! `accept` and `connect`. Neither has a flag that keeps it from blocking.
//!
//! Each unsafe function here needs its arguments to be valid for the call that it stands for.

use std::ffi::c_int;

use libc::{sockaddr, socklen_t};

use super::accept_lock::accept_under_lock;
use crate::context::Interrupt;
use crate::fd::cache::{Descriptor, Facts, Kind};
use crate::fd::class::Class;
use crate::fd::interrupt::dead;
use crate::fd::retry::{Call, Mode};
use crate::fd::{Direction, WOULD_BLOCK, failure, query};
use crate::sched::{as_thread, handing_off};

pub(crate) unsafe fn accept_one(fd: c_int, peer: *mut sockaddr, len: *mut socklen_t, flags: c_int) -> Option<isize> {
    let is_refused = || {
        flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 || query::number(fd, libc::SO_ACCEPTCONN) != Some(1)
    };
    // SAFETY: they are the caller's arguments.
    let accept = || unsafe { kernel!(SYS_accept4, fd, peer, len, flags) };
    let mut call = Call::new(fd, Direction::Read)?;
    let may_be_shared = call.descriptor().history.is_duplicated() || Interrupt::is_active();
    let new = call.polled_by_mode(is_refused, |mode| {
        if mode == Mode::Try && may_be_shared && !is_refused() { accept_under_lock(fd, accept) } else { accept() }
    });
    if let Some(descriptor) = Descriptor::get(new as c_int) {
        descriptor.forget_file();
        descriptor.set_kinds(Kind::Socket);
        if let Some(class) = call.descriptor().known_class() {
            descriptor.set_class(class);
        }
        if flags & libc::SOCK_NONBLOCK == 0 {
            descriptor.learn(Facts::BLOCKS);
        }
    }
    Some(new)
}

/// There is no flag for this call, so the socket itself is non-blocking for the length of one try.
pub(crate) unsafe fn connect_to(fd: c_int, peer: *const sockaddr, len: socklen_t) -> Option<isize> {
    let flags = query::flags(fd).filter(|flags| flags & libc::O_NONBLOCK == 0)?;
    // SAFETY: they are the caller's arguments.
    let connect = |mode: Mode| unsafe {
        as_thread(|| {
            kernel!(SYS_fcntl, fd, libc::F_SETFL, flags | mode.flag(libc::O_NONBLOCK));
            let result = kernel!(SYS_connect, fd, peer, len);
            kernel!(SYS_fcntl, fd, libc::F_SETFL, flags);
            result
        })
    };
    let mut call = Call::new(fd, Direction::Write)?;
    let class = call.descriptor().look_up_class(fd);
    match class {
        Class::Tcp => {}
        // It waits only while the listener's queue is full, and nothing tells us when that no longer is.
        Class::Unix => return Some(call.may_lack_event(true).run(connect)),
        Class::Udp | Class::Netlink => return None,
        // The blocking call would not end with the caller's context.
        _ if Interrupt::is_active() => {}
        // SAFETY: they are the caller's arguments.
        _ => return Some(handing_off(|| unsafe { kernel!(SYS_connect, fd, peer, len) })),
    }
    let first = connect(Mode::Try);
    if first != failure(libc::EINPROGRESS) && first != failure(libc::EALREADY) {
        return Some(first);
    }
    let result = call.polled_by_mode(
        || false,
        // SAFETY: as above.
        |mode| if mode == Mode::Try { unsafe { finish_connecting(fd, class, peer, len) } } else { connect(mode) },
    );
    Some(if result == WOULD_BLOCK { first } else { result })
}

/// Reports how a handshake that is over went.
///
/// Only `connect` itself takes a TCP socket out of its connecting state. Left in it, the socket would give the caller's
/// next `connect` another answer than after a blocking one. Other protocols would begin a second handshake.
unsafe fn finish_connecting(fd: c_int, class: Class, peer: *const sockaddr, len: socklen_t) -> isize {
    let error = query::number(fd, libc::SO_ERROR).unwrap_or(libc::EBADF);
    match (class, error) {
        // SAFETY: they are the caller's arguments.
        (Class::Tcp, 0) => unsafe { kernel!(SYS_connect, fd, peer, len) },
        (Class::Tcp, _) => {
            dead::reset_tcp(fd);
            failure(error)
        }
        _ => failure(error),
    }
}
