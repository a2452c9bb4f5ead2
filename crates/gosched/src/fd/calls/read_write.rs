//! `read`, `write` and their vectored forms, which must first find out what the descriptor is.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::AsRawFd;

use libc::iovec;
use rustix::fs::OFlags;

use crate::fd::batched::Batchable;
use crate::fd::cache::{Descriptor, Facts, Kind};
use crate::fd::partial::{self, buffer, transfer_on_socket};
use crate::fd::retry::{Call, Mode};
use crate::fd::{Direction, WOULD_BLOCK, failure, query};
use crate::sched::G;
use crate::sched::handing_off;
use crate::sched::preempt::marking_call;
use crate::sys::text::Line;

/// # Safety
/// The buffers must be valid for that direction.
#[inline]
pub(crate) unsafe fn transfer(fd: c_int, direction: Direction, buffers: &[iovec]) -> Option<isize> {
    let descriptor = Descriptor::get(fd)?;
    let is_empty = matches!(buffers, [only] if only.iov_len == 0);
    // SAFETY: as the caller promises.
    unsafe {
        match descriptor.kind(fd, direction).filter(|_| !is_empty)? {
            // Not through libc, whose wrapper spends two atomic operations on being a cancellation point.
            Kind::File => Some(marking_call(|| as_written(fd, direction, buffers))),
            Kind::Socket => on_socket(fd, direction, buffers),
            // A plain thread is here only to be interrupted, which only sockets are.
            _ if !G::current().can_park() => None,
            _ if !descriptor.class(fd).parks(direction.event()) => {
                // Reads of a device are mostly waits.
                let waits = direction == Direction::Read && query::is_blocking(fd);
                if waits { Some(handing_off(|| as_written(fd, direction, buffers))) } else { None }
            }
            kind => on_stream(fd, direction, buffers, kind),
        }
    }
}

#[inline]
unsafe fn as_written(fd: c_int, direction: Direction, buffers: &[iovec]) -> isize {
    // SAFETY: as `transfer`'s caller promises.
    unsafe {
        match (direction, buffers) {
            (Direction::Read, [only]) => kernel!(SYS_read, fd, only.iov_base, only.iov_len),
            (Direction::Write, [only]) => kernel!(SYS_write, fd, only.iov_base, only.iov_len),
            (Direction::Read, _) => kernel!(SYS_readv, fd, buffers.as_ptr(), buffers.len()),
            (Direction::Write, _) => kernel!(SYS_writev, fd, buffers.as_ptr(), buffers.len()),
        }
    }
}

#[inline(never)]
unsafe fn on_socket(fd: c_int, direction: Direction, buffers: &[iovec]) -> Option<isize> {
    let mut call = Call::new(fd, direction)?;
    // SAFETY: as `transfer`'s caller promises.
    unsafe {
        let batchable = if let [only] = buffers { Batchable::new(fd, direction, *only, 0) } else { None };
        let once = |mode: Mode| {
            let shared = batchable.as_ref().and_then(|batchable| batchable.attempt(mode));
            shared.unwrap_or_else(|| transfer_on_socket(fd, direction, buffers, mode.flag(libc::MSG_DONTWAIT)))
        };
        let result = match direction {
            Direction::Read if call.descriptor().known().contains(Facts::LOW_WATER_MARK) => return None,
            Direction::Read => call.take(partial::total(buffers), batchable.as_ref(), once),
            Direction::Write => {
                let first = call.run(once);
                partial::finish_on_socket(&mut call, buffers, first, 0)
            }
        };
        if result == failure(libc::ENOTSOCK) {
            call.descriptor().forget_file();
            return transfer(fd, direction, buffers);
        }
        Some(result)
    }
}

#[inline(never)]
unsafe fn on_stream(fd: c_int, direction: Direction, buffers: &[iovec], mut kind: Kind) -> Option<isize> {
    let mut call = Call::new(fd, direction)?;
    let mut once = |buffers: &[iovec]| {
        if kind == Kind::Stream {
            // SAFETY: as `transfer`'s caller promises. An offset of -1 is the file's own.
            let system_call = |mode: Mode| unsafe {
                let list = buffers.as_ptr();
                let count = buffers.len();
                let flags = mode.flag(libc::RWF_NOWAIT);
                match direction {
                    Direction::Read => kernel!(SYS_preadv2, fd, list, count, usize::MAX, 0, flags),
                    Direction::Write => kernel!(SYS_pwritev2, fd, list, count, usize::MAX, 0, flags),
                }
            };
            let result = match direction {
                Direction::Read => call.take(partial::total(buffers), None, system_call),
                Direction::Write => call.run(system_call),
            };
            if result != failure(libc::EOPNOTSUPP) && result != failure(libc::ENOSYS) {
                return result;
            }
            kind = Kind::Polled;
            call.descriptor().set_kind(direction, kind);
        }
        // SAFETY: as above.
        unsafe { when_ready(&mut call, buffers) }
    };
    let first = once(buffers);
    Some(if direction == Direction::Write { partial::finish(buffers, first, once) } else { first })
}

/// For terminals, named pipes, and all pipes before Linux 6.4.
unsafe fn when_ready(call: &mut Call, buffers: &[iovec]) -> isize {
    let fd = call.fd();
    let direction = call.direction();
    let mut piece = [buffer(std::ptr::null(), 0)];
    let mut buffers = buffers;
    // A pipe that polls as writable has room for this much, and keeps no larger write in one piece anyway.
    if direction == Direction::Write
        && partial::total(buffers) > libc::PIPE_BUF
        && query::file_type(fd) == Some(libc::S_IFIFO)
        && query::is_blocking(fd)
        && let Some(first) = buffers.iter().find(|buffer| buffer.iov_len > 0)
    {
        piece[0] = buffer(first.iov_base, first.iov_len.min(libc::PIPE_BUF));
        buffers = &piece;
    }
    let early = Cell::new(None);
    let never_waits = || {
        // SAFETY: as `transfer`'s caller promises.
        let answer = unsafe {
            match direction {
                Direction::Read if query::is_timed_terminal(fd) => return true,
                Direction::Read => read_pipe_now(fd, buffers),
                Direction::Write => write_pipe_now(fd, buffers),
            }
        };
        early.set(answer);
        answer.is_some()
    };
    // SAFETY: as above.
    let result =
        call.polled(never_waits, || early.take().unwrap_or_else(|| unsafe { as_written(fd, direction, buffers) }));
    // Only a read that begins after the hang-up gives the end of the file. One that was waiting fails.
    if result == 0 && direction == Direction::Read && call.has_waited() && query::is_hung_up_pseudo_terminal(fd) {
        return failure(libc::EIO);
    }
    result
}

/// A named pipe that has yet to have a writer reads as ended, and does not poll so. None if it would wait.
unsafe fn read_pipe_now(fd: c_int, buffers: &[iovec]) -> Option<isize> {
    // On a descriptor that is open for writing, this call would write.
    if query::flags(fd)? & libc::O_ACCMODE != libc::O_RDONLY {
        return None;
    }
    // SAFETY: as `transfer`'s caller promises.
    Some(unsafe { kernel!(SYS_vmsplice, fd, buffers.as_ptr(), buffers.len(), libc::SPLICE_F_NONBLOCK) })
        .filter(|&read| read >= 0)
}

/// A pipe polls as full once its last page is in use, though a small write may still fit there. A second opening of it
/// can be non-blocking without anybody else seeing that. None if the write would wait.
unsafe fn write_pipe_now(fd: c_int, buffers: &[iovec]) -> Option<isize> {
    let flags =
        query::flags(fd).filter(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY && flags & libc::O_DIRECT == 0);
    if flags.is_none() || partial::total(buffers) >= libc::PIPE_BUF || query::file_type(fd) != Some(libc::S_IFIFO) {
        return None;
    }
    let path = Line::<48>::new(format_args!("/proc/thread-self/fd/{fd}"));
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let again = rustix::fs::open(path.as_c_str(), flags, rustix::fs::Mode::empty()).ok()?;
    // SAFETY: as `transfer`'s caller promises.
    Some(unsafe { as_written(again.as_raw_fd(), Direction::Write, buffers) }).filter(|&written| written != WOULD_BLOCK)
}
