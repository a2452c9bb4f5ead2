//! Sending and receiving on sockets.
//!
//! Each unsafe function here needs its arguments to be valid for the call that it stands for.

use std::ffi::{c_int, c_uint, c_void};

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, cmsghdr, iovec, mmsghdr, msghdr, sockaddr, socklen_t};

use super::wait_all::receive_all;
use crate::fd::batched::Batchable;
use crate::fd::cache::Facts;
use crate::fd::goal::Address;
use crate::fd::partial::{self, buffer, buffers, finish_on_socket, is_broken};
use crate::fd::retry::{Call, Mode};
use crate::fd::{Direction, WOULD_BLOCK, failure, query};

/// The flags with which tries add up to the blocking call. Others do not: each send with `MSG_ZEROCOPY`, for one, takes a
/// number by which its buffer is released.
const RECEIVE_FLAGS: c_int =
    MSG_PEEK | MSG_WAITALL | libc::MSG_TRUNC | libc::MSG_CMSG_CLOEXEC | libc::MSG_WAITFORONE | libc::MSG_NOSIGNAL;
const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL | libc::MSG_MORE | libc::MSG_EOR | libc::MSG_DONTROUTE | libc::MSG_CONFIRM;

/// None if the receive never blocks, or waits for something that we cannot.
#[inline]
fn receiving(fd: c_int, flags: c_int) -> Option<Call> {
    let is_ours = flags & !RECEIVE_FLAGS == 0 && flags & (MSG_PEEK | MSG_WAITALL) != MSG_PEEK | MSG_WAITALL;
    Call::new(fd, Direction::Read).filter(|call| is_ours && !call.descriptor().known().contains(Facts::LOW_WATER_MARK))
}

/// Whether a receive goes on until its buffers are full.
#[inline]
fn wants_all(fd: c_int, flags: c_int) -> bool {
    flags & MSG_WAITALL != 0 && query::is_stream(fd)
}

/// `recv` and `recvfrom`.
#[inline]
pub(crate) unsafe fn receive(
    fd: c_int,
    to: *mut c_void,
    len: usize,
    flags: c_int,
    peer: *mut sockaddr,
    peer_len: *mut socklen_t,
) -> Option<isize> {
    let mut call = receiving(fd, flags)?;
    // SAFETY: they are the caller's arguments.
    unsafe {
        if wants_all(fd, flags) {
            return receive_all_from(&mut call, buffer(to, len), flags, peer, peer_len);
        }
        let batchable = Batchable::new(fd, Direction::Read, buffer(to, len), flags).filter(|_| peer.is_null());
        let once = |mode: Mode| match batchable.as_ref().and_then(|batchable| batchable.attempt(mode)) {
            Some(result) => result,
            None => kernel!(SYS_recvfrom, fd, to, len, flags | mode.flag(MSG_DONTWAIT), peer, peer_len),
        };
        let taken = if flags & MSG_PEEK == 0 { len.min(partial::MOST_BYTES) } else { 0 };
        Some(call.take(taken, batchable.as_ref(), once))
    }
}

/// `recvfrom` with `MSG_WAITALL`, by way of `recvmsg`, which alone shows that descriptors came along.
#[inline(never)]
unsafe fn receive_all_from(
    call: &mut Call,
    mut to: iovec,
    flags: c_int,
    peer: *mut sockaddr,
    peer_len: *mut socklen_t,
) -> Option<isize> {
    // SAFETY: they are the caller's arguments, and zero is valid for a message header.
    unsafe {
        let mut message = msghdr { msg_iov: &raw mut to, msg_iovlen: 1, ..std::mem::zeroed() };
        if !peer.is_null() {
            message.msg_name = peer.cast();
            message.msg_namelen = *peer_len.as_ref()?;
        }
        let received = receive_all(call, &mut message, flags)?;
        if received >= 0 && !peer.is_null() {
            *peer_len = message.msg_namelen;
        }
        Some(received)
    }
}

pub(crate) unsafe fn receive_message(fd: c_int, message: *mut msghdr, flags: c_int) -> Option<isize> {
    let mut call = receiving(fd, flags)?;
    // SAFETY: they are the caller's arguments.
    unsafe {
        if wants_all(fd, flags) {
            return receive_all(&mut call, message.as_mut()?, flags);
        }
        Some(call.run(|mode| kernel!(SYS_recvmsg, fd, message, flags | mode.flag(MSG_DONTWAIT))))
    }
}

/// # Safety
/// The control buffer must have the length that the header gives.
pub(in crate::fd) unsafe fn controls(message: &msghdr) -> impl Iterator<Item = &cmsghdr> {
    // SAFETY: as the caller promises.
    unsafe {
        let first = if message.msg_control.is_null() { None } else { libc::CMSG_FIRSTHDR(message).as_ref() };
        std::iter::successors(first, |&last| libc::CMSG_NXTHDR(message, last).as_ref())
    }
}

pub(super) fn is_descriptors(control: &cmsghdr) -> bool {
    (control.cmsg_level, control.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS)
}

/// Whether a message means the same if only its first piece has its control data. Credentials, or the type of a TLS
/// record, cover every byte of a stream's.
unsafe fn can_be_split(fd: c_int, message: &msghdr) -> bool {
    // SAFETY: it is the caller's message.
    unsafe { controls(message).all(is_descriptors) || !query::is_stream(fd) }
}

pub(crate) unsafe fn receive_messages(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> Option<isize> {
    if flags & MSG_WAITALL != 0 {
        return None;
    }
    let mut call = receiving(fd, flags)?;
    let least = if flags & libc::MSG_WAITFORONE == 0 { count } else { 1 };
    // Between messages, `poll` must tell us of an error. It gives the same answer for an entry in the error queue.
    if least > 1 && (query::fills_error_queue(fd) || query::ready(fd, 0) & libc::POLLERR != 0) {
        return None;
    }
    Some(repeat_until_moved(least, |done| {
        // SAFETY: they are the rest of the caller's messages.
        call.run(|mode| unsafe {
            // An error that follows some messages is left for the next call.
            if done > 0 && query::ready(fd, 0) & libc::POLLERR != 0 {
                return 0;
            }
            let rest = messages.wrapping_add(done as usize);
            kernel!(SYS_recvmmsg, fd, rest, count - done, flags | mode.flag(MSG_DONTWAIT))
        })
    }))
}

/// Calls `step` with the number of messages moved so far, until that is `least` or a step fails.
fn repeat_until_moved(least: c_uint, mut step: impl FnMut(c_uint) -> isize) -> isize {
    let mut done = 0;
    loop {
        match step(done) {
            failed @ ..=0 => return if done == 0 { failed } else { done as isize },
            moved => done += moved as c_uint,
        }
        if done >= least {
            return done as isize;
        }
    }
}

/// None if the send never blocks, or cannot be split. An unconnected Unix socket polls as writable even while the one
/// that it is `addressed` to is full.
#[inline]
fn sending(fd: c_int, flags: c_int, addressed: bool) -> Option<Call> {
    let is_ours = flags & !SEND_FLAGS == 0;
    if !is_ours {
        return None;
    }
    Some(Call::new(fd, Direction::Write)?.may_lack_event(addressed))
}

/// With `TCP_FASTOPEN_CONNECT`, the first send has the handshake to wait for.
#[inline]
fn still_connecting_would_block(result: isize) -> isize {
    if result == failure(libc::EINPROGRESS) { WOULD_BLOCK } else { result }
}

/// `send` and `sendto`.
#[inline]
pub(crate) unsafe fn send_to(
    fd: c_int,
    from: *const c_void,
    len: usize,
    flags: c_int,
    peer: *const sockaddr,
    peer_len: socklen_t,
) -> Option<isize> {
    let mut call = sending(fd, flags, !peer.is_null())?;
    // SAFETY: they are the caller's arguments.
    unsafe {
        call.set_address(Address::new(peer, peer_len));
        let batchable = Batchable::new(fd, Direction::Write, buffer(from, len), flags).filter(|_| peer.is_null());
        let once = |mode: Mode| match batchable.as_ref().and_then(|batchable| batchable.attempt(mode)) {
            Some(result) => result,
            None => kernel!(SYS_sendto, fd, from, len, flags | mode.flag(MSG_DONTWAIT), peer, peer_len),
        };
        let first = call.run(|mode| still_connecting_would_block(once(mode)));
        Some(finish_on_socket(&mut call, &[buffer(from, len)], first, flags))
    }
}

pub(crate) unsafe fn send_message(fd: c_int, message: *const msghdr, flags: c_int) -> Option<isize> {
    // SAFETY: they are the caller's arguments.
    unsafe {
        let mut call = sending(fd, flags, !message.as_ref()?.msg_name.is_null())?;
        if !can_be_split(fd, &*message) {
            return None;
        }
        call.set_address(address_of(&*message));
        let once = |mode: Mode| kernel!(SYS_sendmsg, fd, message, flags | mode.flag(MSG_DONTWAIT));
        let first = call.run(|mode| still_connecting_would_block(once(mode)));
        Some(finish_message(&mut call, &*message, first, flags).result)
    }
}

/// # Safety
/// The message's address must outlast the result.
unsafe fn address_of(message: &msghdr) -> Option<Address> {
    // SAFETY: as the caller promises.
    unsafe { Address::new(message.msg_name.cast(), message.msg_namelen) }
}

struct Sent {
    result: isize,
    /// False if only a part of the message went.
    is_whole: bool,
}

/// Sends what `first` left of a message.
unsafe fn finish_message(call: &mut Call, message: &msghdr, first: isize, flags: c_int) -> Sent {
    // SAFETY: the buffers can be read once the kernel has accepted them.
    unsafe {
        if first > 0
            && let Some(buffers) = buffers(message.msg_iov, message.msg_iovlen)
        {
            let result = finish_on_socket(call, buffers, first, flags);
            return Sent { result, is_whole: result as usize >= partial::total(buffers) };
        }
    }
    Sent { result: first, is_whole: true }
}

pub(crate) unsafe fn send_messages(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> Option<isize> {
    let mut call = sending(fd, flags, true)?;
    let count = count.min(libc::UIO_MAXIOV as c_uint);
    let mut is_whole = true;
    // SAFETY: they are the caller's messages.
    if messages.is_null() || !(0..count as usize).all(|at| unsafe { can_be_split(fd, &(*messages.add(at)).msg_hdr) }) {
        return None;
    }
    // SAFETY: they are the rest of the caller's messages, and those that the kernel has sent can be read.
    Some(repeat_until_moved(count, |done| unsafe {
        if !is_whole || done > 0 && is_broken(fd, Direction::Write) {
            return 0;
        }
        let rest = messages.wrapping_add(done as usize);
        call.set_address(if done < count { address_of(&(*rest).msg_hdr) } else { None });
        let sent = call.run(|mode| kernel!(SYS_sendmmsg, fd, rest, count - done, flags | mode.flag(MSG_DONTWAIT)));
        if sent > 0 {
            // On a stream, the last may have gone in part.
            let last = &mut *rest.add(sent as usize - 1);
            let finished = finish_message(&mut call, &last.msg_hdr, last.msg_len as isize, flags);
            is_whole = finished.is_whole;
            last.msg_len = finished.result as c_uint;
        }
        sent
    }))
}
