//! Calls on files, which are libc's own but for a mark that helps the monitor if they wait.
//!
//! `open` and `openat` are variadic. Linux's calling conventions pass their one optional argument as they would a fixed
//! one. `stat` and its kin are left out, since glibc has had them as functions only since 2.33.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{iovec, mode_t, off64_t};

use crate::sched::preempt::marking_call;
use crate::sys::real::real;

/// Defines functions under each of their names. On a 64-bit system, one whose name has `64` is the same as its twin.
macro_rules! marked {
    ($(fn [$($name:ident),+] $arguments:tt -> $result:ty;)*) => { $($(marked!(@one $name $arguments -> $result);)+)* };
    (@one $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: that is its signature, and the arguments are the caller's.
            marking_call(|| unsafe { real!($name($($type),*) -> $result)($($argument),*) })
        }
    };
}

marked! {
    fn [open, open64](path: *const c_char, flags: c_int, mode: c_uint) -> c_int;
    fn [openat, openat64](directory: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int;
    fn [pread, pread64](fd: c_int, to: *mut c_void, len: usize, offset: off64_t) -> isize;
    fn [pwrite, pwrite64](fd: c_int, from: *const c_void, len: usize, offset: off64_t) -> isize;
    fn [preadv, preadv64](fd: c_int, to: *const iovec, count: c_int, offset: off64_t) -> isize;
    fn [pwritev, pwritev64](fd: c_int, from: *const iovec, count: c_int, offset: off64_t) -> isize;
    fn [ftruncate, ftruncate64](fd: c_int, len: off64_t) -> c_int;
    fn [fallocate, fallocate64](fd: c_int, mode: c_int, offset: off64_t, len: off64_t) -> c_int;
    fn [rename](from: *const c_char, to: *const c_char) -> c_int;
    fn [unlink](path: *const c_char) -> c_int;
    fn [unlinkat](directory: c_int, path: *const c_char, flags: c_int) -> c_int;
    fn [mkdir](path: *const c_char, mode: mode_t) -> c_int;
    fn [rmdir](path: *const c_char) -> c_int;
}
