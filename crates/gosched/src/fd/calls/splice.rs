//! `sendfile` and `splice`. Neither can be told not to block on a socket, so each step is one that fits.

use std::ffi::{c_int, c_uint};

use libc::{SPLICE_F_NONBLOCK, off64_t};

use crate::fd::class::Class;
use crate::fd::partial::{MOST_BYTES, is_broken};
use crate::fd::query::{self, file_type, is_blocking};
use crate::fd::retry::Call;
use crate::fd::{Direction, WOULD_BLOCK};

/// # Safety
/// The arguments must be valid for sendfile(2).
pub(crate) unsafe fn send_file(to: c_int, from: c_int, offset: *mut off64_t, len: usize) -> Option<isize> {
    // SAFETY: as the caller promises.
    let step = |len: usize| unsafe { kernel!(SYS_sendfile, to, from, offset, len) };
    if len == 0 || !matches!(file_type(from)?, libc::S_IFREG | libc::S_IFBLK) {
        return None;
    }
    match file_type(to)? {
        libc::S_IFSOCK => fill_socket(to, len, || true, step),
        libc::S_IFIFO => Some(Call::new(to, Direction::Write)?.polled(|| false, || step(len))),
        _ => None,
    }
}

pub(crate) fn splice_between(
    from: c_int,
    to: c_int,
    len: usize,
    flags: c_uint,
    splice: impl Fn(usize, c_uint) -> isize,
) -> Option<isize> {
    let source = file_type(from)?;
    let sink = file_type(to)?;
    let inode = |fd| query::status(fd).map(|status| status.st_ino);
    if source == sink && inode(from) == inode(to) {
        return None;
    }
    let is_wait_for_us = |fd, kind| kind != libc::S_IFIFO || is_blocking(fd);
    if len == 0 {
        return None;
    }
    let without_waiting_for_pipes = |len| splice(len, flags | SPLICE_F_NONBLOCK);
    if flags & SPLICE_F_NONBLOCK != 0 || !is_wait_for_us(from, source) || !is_wait_for_us(to, sink) {
        // The call does not wait for its pipe. It still waits for a blocking socket to take bytes, or for TCP to give some.
        return match (source, sink) {
            (libc::S_IFIFO, libc::S_IFSOCK) if query::unread(from) > 0 => {
                fill_socket(to, len, || query::unread(from) > 0, without_waiting_for_pipes)
            }
            (libc::S_IFSOCK, libc::S_IFIFO) => take_from_tcp(from, to, || without_waiting_for_pipes(len)),
            _ => None,
        };
    }
    let mut reading = Call::new(from, Direction::Read)?;
    let mut writing = Call::new(to, Direction::Write)?;
    let wait_for = |call: &mut Call| call.polled(|| false, || 0);
    loop {
        let result = match (source, sink) {
            (libc::S_IFIFO, libc::S_IFSOCK) => match wait_for(&mut reading) {
                0 => fill_socket(to, len, || query::unread(from) > 0, without_waiting_for_pipes)?,
                failed => return Some(failed),
            },
            (libc::S_IFIFO, _) | (_, libc::S_IFIFO) => match wait_for(&mut writing) {
                // With nobody to read the pipe, there is no point in waiting for something to put in it.
                0 => reading.polled(
                    || query::ready(to, 0) != 0,
                    || match without_waiting_for_pipes(len) {
                        WOULD_BLOCK if query::ready(to, libc::POLLOUT) == 0 => SINK_IS_FULL,
                        result => result,
                    },
                ),
                failed => return Some(failed),
            },
            _ => return None,
        };
        // Somebody else has emptied the pipe, or filled it, since we waited for it.
        let lost_race =
            result == SINK_IS_FULL || result == WOULD_BLOCK && sink == libc::S_IFSOCK && query::unread(from) == 0;
        if !lost_race {
            return Some(result);
        }
    }
}

/// Makes a `splice` that waits for a TCP socket, and that fails at once if its pipe is full or has no reader.
fn take_from_tcp(from: c_int, pipe: c_int, splice: impl FnMut() -> isize) -> Option<isize> {
    let mut call = Call::new(from, Direction::Read)?;
    if call.descriptor().class(from) != Class::Tcp || !is_blocking(from) {
        return None;
    }
    Some(call.polled(|| query::ready(pipe, libc::POLLOUT) != libc::POLLOUT, splice))
}

/// A result that no system call gives.
const SINK_IS_FULL: isize = isize::MIN;

/// What a Unix socket takes in one piece if it has any room at all.
const LEAST_STEP: usize = 4096;

/// Has `step` send up to `len` bytes to a blocking stream socket, for as long as there `is_more`.
fn fill_socket(to: c_int, len: usize, is_more: impl Fn() -> bool, step: impl Fn(usize) -> isize) -> Option<isize> {
    if !query::is_stream(to) || !is_blocking(to) {
        return None;
    }
    let mut call = Call::new(to, Direction::Write)?;
    let class = call.descriptor().class(to);
    if !class.parks(libc::POLLOUT) {
        return None;
    }
    let is_shut_down = || class == Class::Unix && query::refuses_to_send(to);
    let len = len.min(MOST_BYTES);
    // TCP may split even a small step between two segments, and would wait if the first part had used up the room.
    let least = if class == Class::Unix { LEAST_STEP } else { 1 };
    let mut done = 0;
    // A socket polls as writable only when much of its buffer is free, but a send goes on for as long as any is.
    let never_waits = || query::room_to_send(to).is_some_and(|room| room > 0) || is_shut_down();
    loop {
        let moved = call.polled(never_waits, || {
            if done > 0 && (is_broken(to, Direction::Write) || is_shut_down()) {
                return 0;
            }
            // Half, because the kernel's overhead counts too.
            let fits = query::room_to_send(to).map_or(LEAST_STEP, |room| (room / 2).max(least));
            step(fits.min(len - done))
        });
        done += moved.max(0) as usize;
        if moved <= 0 || done == len || !is_more() {
            return Some(if done == 0 { moved } else { done as isize });
        }
    }
}
