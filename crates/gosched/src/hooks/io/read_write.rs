//! `read`, `write` and their vectored and fortified forms.

use std::ffi::{c_int, c_void};

use libc::iovec;

use crate::fd::calls::read_write::transfer;
use crate::fd::interrupt::Use;
use crate::fd::{Direction, buffer, buffers};

hooks! {
    #[uses(Use::Read(fd))]
    fn read(fd: c_int, to: *mut c_void, len: usize) -> isize = transfer(fd, Direction::Read, &[buffer(to, len)]);
    #[uses(Use::Write(fd))]
    fn write(fd: c_int, from: *const c_void, len: usize) -> isize = transfer(fd, Direction::Write, &[buffer(from, len)]);
    #[uses(Use::Read(fd))]
    fn readv(fd: c_int, to: *const iovec, count: c_int) -> isize =
        transfer(fd, Direction::Read, buffers(to, count as usize)?);
    #[uses(Use::Write(fd))]
    fn writev(fd: c_int, from: *const iovec, count: c_int) -> isize =
        transfer(fd, Direction::Write, buffers(from, count as usize)?);
    #[uses(Use::Read(fd))]
    fn __read_chk(fd: c_int, to: *mut c_void, len: usize, room: usize) -> isize =
        if len <= room { transfer(fd, Direction::Read, &[buffer(to, len)]) } else { None };
}
