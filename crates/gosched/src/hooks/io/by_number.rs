//! Reads and writes through `libc::syscall`. They never park, but a dead stream and an ended context fail them as they
//! do the named functions.

use std::ffi::{c_int, c_long};

use libc::*;

use crate::fd::interrupt::{self, Use};
use crate::sys::errno::{fail, to_libc};
use crate::sys::raw;

/// The system calls that [`transfer`] makes.
#[rustfmt::skip]
pub(in crate::hooks) const NUMBERS: [c_long; 14] = [
    SYS_read, SYS_readv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_splice,
    SYS_write, SYS_writev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_sendfile,
];

#[expect(non_upper_case_globals)]
fn use_of(number: c_long, arguments: [usize; 6]) -> Use {
    let [first, second, third, ..] = arguments.map(|argument| argument as c_int);
    match number {
        SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg => Use::Read(first),
        SYS_splice => Use::Copy { from: first, to: third },
        SYS_sendfile => Use::Copy { from: second, to: first },
        _ => Use::Write(first),
    }
}

/// Makes one of the calls in [`NUMBERS`], and returns libc's result.
///
/// # Safety
/// The arguments must be valid for the call.
pub(in crate::hooks) unsafe fn transfer(number: c_long, arguments: [usize; 6]) -> isize {
    let uses = use_of(number, arguments);
    if let Some(error) = interrupt::before(uses) {
        return fail(error);
    }
    // SAFETY: as the caller promises.
    let result = to_libc(unsafe { raw::syscall(number, arguments) });
    interrupt::after(uses, result)
}
