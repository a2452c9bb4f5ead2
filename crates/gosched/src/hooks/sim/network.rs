//! The calls that make and set up descriptors, for a simulation's goroutines. Everyone else gets libc's own.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{sockaddr, socklen_t};

use super::escape::{self, Verdict};
use super::{refuses_io, simulated};
use crate::fd::sim::is_simulated;
use crate::sched::G;
use crate::sched::sim::Escape;
use crate::sys::errno::fail;
use crate::sys::real::real;

/// Defines functions whose body runs only for a simulated goroutine, and gives None to leave the call to libc.
macro_rules! in_simulation {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: that is its signature, and the arguments are the caller's.
            unsafe {
                let answer = if $crate::sched::sim::is_active() { $body } else { None };
                answer.unwrap_or_else(|| real!($name($($type),*) -> $result)($($argument),*))
            }
        }
    )*};
}
pub(super) use in_simulation;

in_simulation! {
    // A goroutine that has outlived its run has no kernel, and still gets no real socket.
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int =
        simulated!(SYS_socket, domain, kind, protocol).or_else(|| Some(fail(libc::ENETDOWN)));
    fn pipe(ends: *mut c_int) -> c_int = unless_for_runtime(|| simulated!(SYS_pipe2, ends));
    fn pipe2(ends: *mut c_int, flags: c_int) -> c_int = unless_for_runtime(|| simulated!(SYS_pipe2, ends, flags));
    fn eventfd(value: c_uint, flags: c_int) -> c_int = unless_for_runtime(|| simulated!(SYS_eventfd2, value, flags));
    fn epoll_create(size: c_int) -> c_int = if size > 0 { Some(epoll_create1(0)) } else { None };
    fn epoll_create1(flags: c_int) -> c_int = unless_for_runtime(|| simulated!(SYS_epoll_create1, flags));

    fn bind(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int =
        simulated!(SYS_bind, fd, address, len).or_else(|| refusal("bind", fd));
    fn listen(fd: c_int, backlog: c_int) -> c_int = simulated!(SYS_listen, fd, backlog).or_else(|| refusal("listen", fd));
    fn shutdown(fd: c_int, how: c_int) -> c_int = simulated!(SYS_shutdown, fd, how).or_else(|| refusal("shutdown", fd));
    fn getsockname(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int =
        simulated!(SYS_getsockname, fd, address, len);
    fn getpeername(fd: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int =
        simulated!(SYS_getpeername, fd, address, len);

    // libc's own make calls that no hook sees.
    fn eventfd_read(fd: c_int, value: *mut u64) -> c_int = Some(if libc::read(fd, value.cast(), 8) == 8 { 0 } else { -1 });
    fn eventfd_write(fd: c_int, value: u64) -> c_int =
        Some(if libc::write(fd, (&raw const value).cast(), 8) == 8 { 0 } else { -1 });
    fn fdopen(fd: c_int, mode: *const c_char) -> *mut libc::FILE =
        refuses_to_lend(fd, "a C `FILE` on a socket or a pipe").then(|| {
            fail::<c_int>(libc::EPERM);
            std::ptr::null_mut()
        });
    fn posix_spawn_file_actions_adddup2(actions: *mut c_void, from: c_int, to: c_int) -> c_int =
        refuses_to_lend(from, "a pipe or a socket to a child process").then_some(libc::EPERM);
}

/// The runtime's own descriptors are real.
fn unless_for_runtime(open: impl FnOnce() -> Option<c_int>) -> Option<c_int> {
    if G::current().is_in_runtime() { None } else { open() }
}

fn refusal(function: &'static str, fd: c_int) -> Option<c_int> {
    refuses_io(function, fd as usize).then(|| fail(libc::EPERM))
}

/// Whether `fd` is simulated, and so would silently lead nowhere in code that no hook sees. The run has then failed.
fn refuses_to_lend(fd: c_int, what: &'static str) -> bool {
    is_simulated(fd) && escape::attempt(Escape::NotSimulated(what)) == Verdict::Refused
}
