//! `sendfile` and `splice`. Each looks at its source's bytes, and then takes only as many as its sink has accepted.

use std::ffi::c_int;
use std::io::IoSlice;

use libc::off64_t;
use rustix::io::{Errno, Result};

use super::real;
use crate::fd::class::Class;
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::{FileId, Request};

/// The most that one call moves.
const MOST_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
enum Side {
    Simulated(FileId),
    /// A real file, and the offset to use in place of its own unless that is null.
    Storage(c_int, *mut off64_t),
}

impl Side {
    fn of(kernel: &Kernel, (fd, offset): (c_int, *mut off64_t)) -> Side {
        kernel.numbers.file(fd).map_or(Side::Storage(fd, offset), Side::Simulated)
    }

    fn is_pipe(self, kernel: &Kernel) -> bool {
        matches!(self, Side::Simulated(file) if kernel.net.class(file) == Class::Pipe)
    }
}

/// None if neither descriptor is simulated.
pub(super) unsafe fn send_file(
    kernel: &mut Kernel,
    to: c_int,
    from: c_int,
    offset: *mut off64_t,
    len: usize,
) -> Option<Result<usize>> {
    match (Side::of(kernel, (from, offset)), Side::of(kernel, (to, std::ptr::null_mut()))) {
        (Side::Simulated(_), _) => Some(Err(Errno::INVAL)),
        (_, Side::Storage(..)) => None,
        // SAFETY: as the caller promises.
        (from, to) => Some(unsafe { copy(kernel, from, to, len) }),
    }
}

/// None if neither descriptor is simulated.
pub(super) unsafe fn splice(
    kernel: &mut Kernel,
    from: (c_int, *mut off64_t),
    to: (c_int, *mut off64_t),
    len: usize,
) -> Option<Result<usize>> {
    let sides = [from, to].map(|side| Side::of(kernel, side));
    Some(match sides {
        [Side::Storage(..), Side::Storage(..)] => return None,
        _ if len == 0 => Ok(0),
        _ if !sides.iter().any(|side| side.is_pipe(kernel)) => Err(Errno::INVAL),
        [Side::Simulated(_), _] if !from.1.is_null() => Err(Errno::SPIPE),
        [_, Side::Simulated(_)] if !to.1.is_null() => Err(Errno::SPIPE),
        [Side::Simulated(from), Side::Simulated(to)] if kernel.net.is_one_pipe(from, to) => Err(Errno::INVAL),
        // SAFETY: as the caller promises.
        [from, to] => unsafe { copy(kernel, from, to, len) },
    })
}

unsafe fn copy(kernel: &mut Kernel, from: Side, to: Side, len: usize) -> Result<usize> {
    let take = |len, peeks| Request { len, peeks, wants_all: true, is_patient: false };
    let mut len = len.min(MOST_BYTES);
    if let Side::Simulated(sink) = to {
        len = len.min(kernel.net.room_in_pipe(sink).unwrap_or(len).max(1));
    }
    // SAFETY: as the caller promises, and the bytes are ours.
    unsafe {
        let bytes = match from {
            Side::Simulated(file) if !kernel.net.is_byte_stream(file) => return Err(Errno::INVAL),
            Side::Simulated(file) => kernel.net.read(file, take(len, true))?.bytes,
            Side::Storage(fd, offset) => {
                let mut bytes = vec![0u8; len];
                let at = offset.as_ref().map_or_else(|| seek(fd, 0), |&at| Ok(at as usize))?;
                let read = real(libc::SYS_pread64, [fd as usize, bytes.as_mut_ptr() as usize, len, at])?;
                bytes.truncate(read);
                bytes
            }
        };
        if bytes.is_empty() {
            return Ok(0);
        }
        let moved = match to {
            Side::Simulated(file) => kernel.net.write(file, &[IoSlice::new(&bytes)])?,
            Side::Storage(fd, offset) => {
                let at = offset.as_ref().map_or(usize::MAX, |&at| at as usize);
                let buffer = [IoSlice::new(&bytes)];
                let written = real(libc::SYS_pwritev2, [fd as usize, buffer.as_ptr() as usize, 1, at, 0, 0])?;
                if let Some(offset) = offset.as_mut() {
                    *offset += written as off64_t;
                }
                written
            }
        };
        match from {
            Side::Simulated(file) => drop(kernel.net.read(file, take(moved, false))?),
            Side::Storage(fd, offset) if offset.is_null() => drop(seek(fd, moved)?),
            Side::Storage(_, offset) => *offset += moved as off64_t,
        }
        Ok(moved)
    }
}

/// Moves a real file's own offset forwards, and gives the new one.
fn seek(fd: c_int, by: usize) -> Result<usize> {
    // SAFETY: the call touches no memory.
    unsafe { real(libc::SYS_lseek, [fd as usize, by, libc::SEEK_CUR as usize]) }
}
