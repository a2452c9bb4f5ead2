//! Receiving from a stream with `MSG_WAITALL`, in pieces that stop wherever the kernel's own loop would.

use std::ffi::c_int;

use libc::{MSG_DONTWAIT, iovec, msghdr};

use super::sockets::{controls, is_descriptors};
use crate::fd::class::Class;
use crate::fd::partial::{buffers, finish, is_broken};
use crate::fd::retry::{Call, Mode};
use crate::fd::{Direction, WOULD_BLOCK, query};

/// Since Linux 6.5.
const SO_PASSPIDFD: c_int = 76;

/// Receives until the buffers of `message` are full. None if only the kernel can tell where to stop.
///
/// # Safety
/// The message must be valid for recvmsg(2).
#[inline(never)]
pub(super) unsafe fn receive_all(call: &mut Call, message: &mut msghdr, flags: c_int) -> Option<isize> {
    let fd = call.fd();
    let is_unix = call.descriptor().class(fd) == Class::Unix;
    if has_hidden_boundaries(fd, is_unix) {
        return None;
    }
    let room_for_control = message.msg_controllen;
    // SAFETY: as the caller promises.
    let first =
        call.run(|mode| unsafe { kernel!(SYS_recvmsg, fd, &raw mut *message, flags | mode.flag(MSG_DONTWAIT)) });
    if first <= 0 {
        return Some(first);
    }
    // SAFETY: the list can be read, since the kernel has accepted it.
    let Some(buffers) = (unsafe { buffers(message.msg_iov, message.msg_iovlen) }) else { return Some(first) };
    Some(finish(buffers, first, |rest: &[iovec]| {
        // SAFETY: the kernel has just said how long the control data is.
        if is_unix && unsafe { came_with_descriptors(message) } {
            return 0;
        }
        let mut piece = *message;
        piece.msg_name = std::ptr::null_mut();
        piece.msg_iov = rest.as_ptr().cast_mut();
        piece.msg_iovlen = rest.len();
        piece.msg_controllen = room_for_control;
        // SAFETY: it is the rest of the caller's buffers.
        let received = call.run(|mode| unsafe { receive_later_piece(fd, is_unix, &mut piece, flags, mode) });
        if received > 0 {
            message.msg_controllen = piece.msg_controllen;
            message.msg_flags |= piece.msg_flags;
        }
        received
    }))
}

/// The kernel stops where the writer changes on a Unix socket that reports its writers, and where the type of a TLS
/// record does. Nothing shows either before the bytes have been taken.
fn has_hidden_boundaries(fd: c_int, is_unix: bool) -> bool {
    if is_unix {
        [libc::SO_PASSCRED, libc::SO_PASSSEC, SO_PASSPIDFD].into_iter().any(|name| query::number(fd, name) == Some(1))
    } else {
        query::has_upper_layer(fd)
    }
}

/// # Safety
/// The control buffer must have the length that the header gives.
unsafe fn came_with_descriptors(message: &msghdr) -> bool {
    // SAFETY: as the caller promises.
    message.msg_flags & libc::MSG_CTRUNC != 0 || unsafe { controls(message).any(is_descriptors) }
}

/// Gives zero where a call that already has some bytes would return those.
///
/// # Safety
/// The piece must be valid for recvmsg(2).
unsafe fn receive_later_piece(fd: c_int, is_unix: bool, piece: &mut msghdr, flags: c_int, mode: Mode) -> isize {
    // This comes first, or urgent data could arrive between the look at the mark and the receive.
    let is_ready = query::ready(fd, libc::POLLIN) != 0;
    // A Unix socket's error is lost with the bytes before it, where TCP keeps it for the next call.
    if query::is_at_urgent_mark(fd) || !is_unix && is_broken(fd, Direction::Read) {
        return 0;
    }
    if mode == Mode::Try && !is_ready {
        return WOULD_BLOCK;
    }
    // SAFETY: as the caller promises.
    unsafe { kernel!(SYS_recvmsg, fd, &raw mut *piece, flags | mode.flag(MSG_DONTWAIT)) }
}
