//! `read`, `write` and their vectored and fortified forms.

use std::ffi::{c_int, c_void};

use libc::{iovec, off64_t};

use super::fortified;
use crate::fd::calls::read_write::transfer;
use crate::fd::interrupt::Use;
use crate::fd::{Direction, buffer, buffers};

hooks! {
    #[uses(Use::Read(fd))]
    #[simulated(SYS_read, fd, to, len)]
    fn read(fd: c_int, to: *mut c_void, len: usize) -> isize = transfer(fd, Direction::Read, &[buffer(to, len)]);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_write, fd, from, len)]
    fn write(fd: c_int, from: *const c_void, len: usize) -> isize = transfer(fd, Direction::Write, &[buffer(from, len)]);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_readv, fd, to, count)]
    fn readv(fd: c_int, to: *const iovec, count: c_int) -> isize =
        transfer(fd, Direction::Read, buffers(to, count as usize)?);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_writev, fd, from, count)]
    fn writev(fd: c_int, from: *const iovec, count: c_int) -> isize =
        transfer(fd, Direction::Write, buffers(from, count as usize)?);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_preadv2, fd, list, count, offset, 0, flags)]
    fn preadv2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        transfer_at(fd, Direction::Read, buffers(list, count as usize)?, offset, flags);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_preadv2, fd, list, count, offset, 0, flags)]
    fn preadv64v2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        transfer_at(fd, Direction::Read, buffers(list, count as usize)?, offset, flags);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_pwritev2, fd, list, count, offset, 0, flags)]
    fn pwritev2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        transfer_at(fd, Direction::Write, buffers(list, count as usize)?, offset, flags);
    #[uses(Use::Write(fd))]
    #[simulated(SYS_pwritev2, fd, list, count, offset, 0, flags)]
    fn pwritev64v2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        transfer_at(fd, Direction::Write, buffers(list, count as usize)?, offset, flags);
    #[uses(Use::Read(fd))]
    #[simulated(SYS_read, fd, to, fortified(len, room))]
    fn __read_chk(fd: c_int, to: *mut c_void, len: usize, room: usize) -> isize =
        transfer(fd, Direction::Read, &[buffer(to, fortified(len, room))]);
}

/// At an offset of -1 and with no flags, `preadv2` is `readv` and `pwritev2` is `writev`.
///
/// # Safety
/// The buffers must be valid for that direction.
unsafe fn transfer_at(
    fd: c_int,
    direction: Direction,
    buffers: &[iovec],
    offset: off64_t,
    flags: c_int,
) -> Option<isize> {
    // SAFETY: as the caller promises.
    if offset == -1 && flags == 0 { unsafe { transfer(fd, direction, buffers) } } else { None }
}
