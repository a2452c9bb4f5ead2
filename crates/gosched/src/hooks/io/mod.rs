//! The hooks for descriptors, child processes and threads.
//!
//! | On a goroutine | Calls |
//! |---|---|
//! | Parks | On the descriptors that `class` lists: `accept`, `connect`, the send and receive calls, `read`, `write`, `readv`, `writev`, `sendfile`, `splice`, `poll`, `ppoll`, `select`, `pselect`, `epoll_wait` and the fortified forms. Also waiting for one child to exit, and `pthread_join` |
//! | Hands its P off first | Those calls when they must wait for any other descriptor; `fsync` and its kin; a contended `flock` or `F_SETLKW`; waiting for any child, or for one to stop |
//! | Is the real call, from which the monitor takes the P if it blocks | Files; a wait that swaps the signal mask; a send or receive with a flag that `sockets` does not list; `SO_RCVLOWAT`; a terminal whose `VMIN` is not 1 |
//!
//! No hook sees a raw system call, as rustix makes, or a call within libc, as stdio makes. Those hold a thread.
//!
//! Two things differ from a thread. Signals go to threads, so a parked call never fails with `EINTR`. And closing a
//! descriptor ends the calls that are parked on it with `EBADF`, where a thread would go on waiting on the old file.
//!
//! On a P with a queue of goroutines, small sends and receives share system calls: see `sched::netpoll::batch`.
//!
//! `descriptor` is the cache, `watch` parks on it, `pause` adds contexts and plain threads, and `call` is the retry loop.
//! `interruption` decides what an ended context does, from a descriptor's `history`, and `dead` ends streams. The rest are
//! entry points.

/// Defines libc functions. The body runs only where [`takes_over`] holds, and gives a raw system call's result, or None
/// to leave the call to libc. A call that a context can fail says what it `uses`, which is checked on every thread.
macro_rules! hooks {
    ($($(#[uses($uses:expr)])? fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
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
                #[allow(unused_unsafe, clippy::redundant_closure_call, reason = "it depends on the body")]
                unsafe fn $name($($argument: $type),*) -> $result {
                    // SAFETY: the arguments are the caller's, as libc takes them.
                    unsafe {
                        if $crate::sched::sim::is_active() {
                            let first = [$($argument as usize),*][0];
                            let refused = $crate::hooks::sim::refuses_io(stringify!($name), first);
                            return if refused { $crate::hooks::fail(libc::EPERM) } else { libc_own($($argument),*) };
                        }
                        match (|| -> Option<isize> { $body })() {
                            Some(result) => $crate::hooks::to_libc(result) as $result,
                            None => libc_own($($argument),*),
                        }
                    }
                }
                $name
            };

            $(if let Some(error) = $crate::hooks::io::interruption::before($uses) {
                return $crate::hooks::fail(error);
            })?
            // SAFETY: the arguments are the caller's.
            let result = unsafe {
                if $crate::hooks::io::takes_over() { ours($($argument),*) } else { libc_own($($argument),*) }
            };
            $(let result = $crate::hooks::io::interruption::after($uses, result as isize) as $result;)?
            result
        }
    )*};
}

/// A raw system call, whose arguments may be any mixture of integers and pointers.
macro_rules! kernel {
    ($number:ident $(, $argument:expr)*) => {
        $crate::sys::raw::syscall(libc::$number, [$($argument as usize),*])
    };
}

mod call;
mod changes;
mod class;
mod copy;
mod dead;
mod descriptor;
mod exits;
mod hand_off;
mod history;
mod interruption;
mod pause;
pub(super) mod probe;
mod read_write;
mod readiness;
mod sets;
mod sockets;
mod turn;
mod watch;
mod whole;

use std::ffi::c_int;

use crate::context::Interrupt;
use crate::sched::G;

/// Whether the caller's waits are ours to make.
#[inline(always)]
fn takes_over() -> bool {
    let g = G::current();
    // A plain thread comes to us only to be interrupted.
    // Without short circuits, since each branch on its way to libc shows in what a call costs it.
    (g.is_on_an_m() | Interrupt::current().is_some()) & !g.is_in_runtime()
}

/// How a raw system call reports `error`.
const fn failure(error: c_int) -> isize {
    -error as isize
}

const WOULD_BLOCK: isize = failure(libc::EAGAIN);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Read,
    Write,
}

impl Direction {
    /// What to ask `poll` for.
    fn event(self) -> i16 {
        [libc::POLLIN, libc::POLLOUT][self as usize]
    }
}
