//! The calls that only sockets have.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use libc::{mmsghdr, msghdr, sockaddr, socklen_t, timespec};

use super::fortified;
use crate::fd::calls::connections::{accept_one, connect_to};
use crate::fd::calls::sockets::{receive, receive_message, receive_messages, send_message, send_messages, send_to};
use crate::fd::interrupt::{self, Use};
use crate::hooks::sim::simulated;
use crate::sys::real::real;

hooks! {
    #[uses(Use::Accept(fd))]
    #[simulated(SYS_accept4, fd, peer, len)]
    fn accept(fd: c_int, peer: *mut sockaddr, len: *mut socklen_t) -> c_int = accept_one(fd, peer, len, 0);
    #[uses(Use::Accept(fd))]
    #[simulated(SYS_accept4, fd, peer, len, flags)]
    fn accept4(fd: c_int, peer: *mut sockaddr, len: *mut socklen_t, flags: c_int) -> c_int =
        accept_one(fd, peer, len, flags);
    #[uses(Use::Connect(fd))]
    #[simulated(SYS_connect, fd, peer, len)]
    fn connect(fd: c_int, peer: *const sockaddr, len: socklen_t) -> c_int = connect_to(fd, peer, len);

    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvfrom, fd, to, len, flags)]
    fn recv(fd: c_int, to: *mut c_void, len: usize, flags: c_int) -> isize =
        receive(fd, to, len, flags, null_mut(), null_mut());
    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvfrom, fd, to, len, flags, peer, peer_len)]
    fn recvfrom(fd: c_int, to: *mut c_void, len: usize, flags: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t)
        -> isize = receive(fd, to, len, flags, peer, peer_len);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvfrom, fd, to, fortified(len, room), flags)]
    fn __recv_chk(fd: c_int, to: *mut c_void, len: usize, room: usize, flags: c_int) -> isize =
        receive(fd, to, fortified(len, room), flags, null_mut(), null_mut());
    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvfrom, fd, to, fortified(len, room), flags, peer, peer_len)]
    fn __recvfrom_chk(
        fd: c_int, to: *mut c_void, len: usize, room: usize, flags: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t
    ) -> isize = receive(fd, to, fortified(len, room), flags, peer, peer_len);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvmsg, fd, message, flags)]
    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize = receive_message(fd, message, flags);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_recvmmsg, fd, messages, count, flags)]
    fn recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int =
        if timeout.is_null() { receive_messages(fd, messages, count, flags) } else { None };

    #[uses(Use::Write(fd))]
    #[simulated(SYS_sendto, fd, from, len, flags)]
    fn send(fd: c_int, from: *const c_void, len: usize, flags: c_int) -> isize = send_to(fd, from, len, flags, null(), 0);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_sendto, fd, from, len, flags, peer, peer_len)]
    fn sendto(fd: c_int, from: *const c_void, len: usize, flags: c_int, peer: *const sockaddr, peer_len: socklen_t)
        -> isize = send_to(fd, from, len, flags, peer, peer_len);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_sendmsg, fd, message, flags)]
    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize = send_message(fd, message, flags);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_sendmmsg, fd, messages, count, flags)]
    fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int =
        send_messages(fd, messages, count, flags);
}

/// A caller that connects without blocking, as `connect_timeout` does, learns here why its wait ended.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's. The kernel says how much it has filled in.
    unsafe {
        let result = simulated!(SYS_getsockopt, fd, level, name, value, len).unwrap_or_else(|| {
            real!(getsockopt(c_int, c_int, c_int, *mut c_void, *mut socklen_t) -> c_int)(fd, level, name, value, len)
        });
        if (result, level, name) == (0, libc::SOL_SOCKET, libc::SO_ERROR)
            && *len as usize == size_of::<c_int>()
            && value.cast::<c_int>().read_unaligned() != 0
            && let Some(error) = interrupt::error_if_dead(fd)
        {
            value.cast::<c_int>().write_unaligned(error);
        }
        result
    }
}
