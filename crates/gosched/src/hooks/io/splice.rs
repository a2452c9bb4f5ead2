//! `sendfile` and `splice`.

use std::ffi::{c_int, c_uint};

use libc::off64_t;

use crate::fd::calls::splice::{send_file, splice_between};
use crate::fd::interrupt::Use;
use crate::fd::kernel;

hooks! {
    #[uses(Use::Copy { from, to })]
    #[simulated(SYS_sendfile, to, from, offset, len)]
    fn sendfile(to: c_int, from: c_int, offset: *mut off64_t, len: usize) -> isize = send_file(to, from, offset, len);
    #[uses(Use::Copy { from, to })]
    #[simulated(SYS_sendfile, to, from, offset, len)]
    fn sendfile64(to: c_int, from: c_int, offset: *mut off64_t, len: usize) -> isize = send_file(to, from, offset, len);
    #[uses(Use::Copy { from, to })]
    #[simulated(SYS_splice, from, from_at, to, to_at, len, flags)]
    fn splice(from: c_int, from_at: *mut off64_t, to: c_int, to_at: *mut off64_t, len: usize, flags: c_uint) -> isize =
        splice_between(from, to, len, flags, |len, flags| kernel!(SYS_splice, from, from_at, to, to_at, len, flags));
}
