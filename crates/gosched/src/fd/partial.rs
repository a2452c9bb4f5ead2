//! Finishing a transfer that a blocking call would not have left half done.

use std::ffi::{c_int, c_void};

use libc::{POLLERR, POLLHUP, iovec};

use super::retry::{Call, Mode};
use super::{Direction, query};

/// The most that the kernel moves in one call.
pub(super) const MOST_BYTES: usize = 0x7fff_f000;

#[inline]
pub(crate) fn buffer(start: *const c_void, len: usize) -> iovec {
    iovec { iov_base: start.cast_mut(), iov_len: len }
}

/// None for a list that the kernel would refuse, or that has no bytes.
///
/// # Safety
/// `first` must be null or have `count` entries.
pub(crate) unsafe fn buffers<'a>(first: *const iovec, count: usize) -> Option<&'a [iovec]> {
    let is_list = !first.is_null() && count <= libc::UIO_MAXIOV as usize;
    if !is_list {
        return None;
    }
    // SAFETY: as the caller promises.
    let buffers = unsafe { std::slice::from_raw_parts(first, count) };
    if total(buffers) > 0 { Some(buffers) } else { None }
}

#[inline]
pub(super) fn total(buffers: &[iovec]) -> usize {
    buffers.iter().fold(0usize, |sum, buffer| sum.saturating_add(buffer.iov_len)).min(MOST_BYTES)
}

/// Whether the next system call would only collect a connection's error. A call that has moved some bytes reports
/// those, and must leave the error for the next.
pub(super) fn is_broken(fd: c_int, direction: Direction) -> bool {
    query::ready(fd, 0) & (POLLERR | POLLHUP) == POLLERR | POLLHUP
        && (direction == Direction::Write || query::unread(fd) == 0)
}

/// Given the result of a first transfer, has `transfer` move the rest of `buffers` until one fails or moves nothing.
#[inline]
pub(super) fn finish(buffers: &[iovec], first: isize, transfer: impl FnMut(&[iovec]) -> isize) -> isize {
    if first <= 0 || first as usize >= total(buffers) {
        first
    } else {
        finish_slowly(buffers, first as usize, transfer)
    }
}

#[inline(never)]
fn finish_slowly(mut buffers: &[iovec], mut done: usize, mut transfer: impl FnMut(&[iovec]) -> isize) -> isize {
    let wanted = total(buffers);
    let mut offset = done;
    while done < wanted {
        while offset >= buffers[0].iov_len {
            offset -= buffers[0].iov_len;
            buffers = &buffers[1..];
        }
        let rest_of_first = [buffer(buffers[0].iov_base.wrapping_add(offset), buffers[0].iov_len - offset)];
        match transfer(if offset == 0 { buffers } else { &rest_of_first }) {
            ..=0 => break,
            moved => {
                done += moved as usize;
                offset += moved as usize;
            }
        }
    }
    done as isize
}

/// [`finish`] for a send on a stream socket.
///
/// # Safety
/// The buffers must be valid to read.
#[inline]
pub(super) unsafe fn finish_on_socket(call: &mut Call, buffers: &[iovec], first: isize, flags: c_int) -> isize {
    let fd = call.fd();
    // SAFETY: as the caller promises.
    let step = |rest: &[iovec], mode: Mode| unsafe {
        transfer_on_socket(fd, Direction::Write, rest, flags | libc::MSG_NOSIGNAL | mode.flag(libc::MSG_DONTWAIT))
    };
    finish(buffers, first, |rest| call.run(|mode| if is_broken(fd, Direction::Write) { 0 } else { step(rest, mode) }))
}

/// # Safety
/// The buffers must be valid for that direction.
#[inline]
pub(super) unsafe fn transfer_on_socket(fd: c_int, direction: Direction, buffers: &[iovec], flags: c_int) -> isize {
    // SAFETY: as the caller promises, and zero is valid for a message header.
    unsafe {
        let message =
            || libc::msghdr { msg_iov: buffers.as_ptr().cast_mut(), msg_iovlen: buffers.len(), ..std::mem::zeroed() };
        match (direction, buffers) {
            (Direction::Read, [only]) => kernel!(SYS_recvfrom, fd, only.iov_base, only.iov_len, flags),
            (Direction::Write, [only]) => kernel!(SYS_sendto, fd, only.iov_base, only.iov_len, flags),
            (Direction::Read, _) => kernel!(SYS_recvmsg, fd, std::ptr::from_mut(&mut message()), flags),
            (Direction::Write, _) => kernel!(SYS_sendmsg, fd, std::ptr::from_ref(&message()), flags),
        }
    }
}
