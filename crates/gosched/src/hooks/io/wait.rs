//! The calls that wait for a child process to end.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::{id_t, idtype_t, pid_t, rusage, siginfo_t};

use crate::fd::calls::exits::{wait_by_id, wait_for_child};

hooks! {
    fn wait(status: *mut c_int) -> pid_t = wait_for_child(-1, status, 0, null_mut());
    fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t = wait_for_child(pid, status, options, null_mut());
    fn wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        wait_for_child(pid, status, options, usage);
    fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int = wait_by_id(kind, id, info, options);
}
