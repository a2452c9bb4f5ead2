//! The hooks for descriptors and child processes.
//!
//! | On a goroutine | Calls |
//! |---|---|
//! | Parks | On the descriptors that `fd::class` lists: `accept`, `connect`, the send and receive calls, `read`, `write`, `readv`, `writev`, `sendfile`, `splice`, `poll`, `ppoll`, `select`, `pselect`, `epoll_wait` and the fortified forms. Also waiting for one child to exit |
//! | Hands its P off first | Those calls when they must wait for any other descriptor; `fsync` and its kin; a contended `flock` or `F_SETLKW`; waiting for any child, or for one to stop |
//! | Is marked, so that the monitor can take the P cheaply if it blocks | Reads and writes of files, and the calls in `files` |
//! | Is the real call, from which the monitor takes the P if it blocks | Other calls on files; a wait that swaps the signal mask; a send or receive with a flag that `fd::calls::sockets` does not list; `SO_RCVLOWAT`; a terminal whose `VMIN` is not 1 |
//!
//! No hook sees a raw system call, as rustix makes, or a call within libc, as stdio makes. Those hold a thread.
//!
//! Two things differ from a thread. Signals go to threads, so a parked call never fails with `EINTR`. And closing a
//! descriptor ends the calls that are parked on it with `EBADF`, where a thread would go on waiting on the old file.
//!
//! These files hold only the entry points. [`crate::fd`] does the work, and follows one `recv` from here to its wake-up.

/// Defines libc functions. The body runs only where [`takes_over`] holds, and gives a raw system call's result, or None
/// to leave the call to libc. A call that a context can fail says what it `uses`, which is checked on every thread. One
/// that a simulation can answer gives the system call that is `simulated` for it.
macro_rules! hooks {
    ($(
        $(#[uses($uses:expr)])?
        $(#[simulated($($call:tt)*)])?
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;
    )*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            #[inline(always)]
            unsafe fn libc_own($($argument: $type),*) -> $result {
                // SAFETY: that is its signature, and the arguments are the caller's.
                unsafe { $crate::sys::real::real!($name($($type),*) -> $result)($($argument),*) }
            }

            let ours = {
                /// Apart, so that a plain thread pays for no frame. Dumps show its name.
                #[inline(never)]
                #[allow(unused_unsafe, reason = "it depends on the body")]
                unsafe fn $name($($argument: $type),*) -> $result {
                    // SAFETY: the arguments are the caller's, as libc takes them.
                    unsafe {
                        let body = || -> Option<isize> { $body };
                        if $crate::sched::sim::is_active() {
                            let call = None $(.or(Some($crate::hooks::sim::system_call!($($call)*))))?;
                            let first = [$($argument as usize),*][0];
                            return match $crate::hooks::sim::io_call(stringify!($name), first, call, body) {
                                Some(result) => $crate::sys::errno::to_libc(result) as $result,
                                None => libc_own($($argument),*),
                            };
                        }
                        let result = match body() {
                            Some(result) => $crate::sys::errno::to_libc(result) as $result,
                            None => libc_own($($argument),*),
                        };
                        if result == -1 {
                            $crate::sched::os_thread::pending_signals::note_failed_call();
                        }
                        result
                    }
                }
                $name
            };

            $(if let Some(error) = $crate::fd::interrupt::before($uses) {
                return $crate::sys::errno::fail(error);
            })?
            // SAFETY: the arguments are the caller's.
            let result = unsafe {
                if $crate::hooks::io::takes_over() { ours($($argument),*) } else { libc_own($($argument),*) }
            };
            $(let result = $crate::fd::interrupt::after($uses, result as isize) as $result;)?
            result
        }
    )*};
}

mod blocking;
pub(super) mod by_number;
mod fd_changes;
mod files;
mod poll;
mod read_write;
mod sockets;
mod splice;
mod wait;

use crate::context::Interrupt;
use crate::sched::G;

/// The length for a fortified call, which ends the process if its buffer has less `room`.
fn fortified(len: usize, room: usize) -> usize {
    unsafe extern "C" {
        safe fn __chk_fail() -> !;
    }
    if len <= room { len } else { __chk_fail() }
}

/// Whether the caller's waits are ours to make.
#[inline(always)]
fn takes_over() -> bool {
    let g = G::current();
    // A plain thread comes to us only to be interrupted.
    // Without short circuits, since each branch on its way to libc shows in what a call costs it.
    (g.is_on_an_m() | Interrupt::is_active()) & !g.is_in_runtime()
}
