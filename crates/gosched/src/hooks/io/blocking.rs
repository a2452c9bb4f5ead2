//! Calls that are slow and cannot park. Giving the P away first saves waiting for the monitor to notice.

use std::ffi::c_int;

use crate::fd::{WOULD_BLOCK, kernel};
use crate::sched::handing_off;

hooks! {
    fn fsync(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_fsync, fd)));
    fn fdatasync(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_fdatasync, fd)));
    fn syncfs(fd: c_int) -> c_int = Some(handing_off(|| kernel!(SYS_syncfs, fd)));
    fn flock(fd: c_int, operation: c_int) -> c_int = match kernel!(SYS_flock, fd, operation | libc::LOCK_NB) {
        WOULD_BLOCK if operation & libc::LOCK_NB == 0 => Some(handing_off(|| kernel!(SYS_flock, fd, operation))),
        result => Some(result),
    };
}
