//! The network's calls through `libc::syscall`. In a simulation each is the named function, which has a hook.

use std::ffi::c_long;

use crate::hooks::io::by_number;
use crate::sched::{G, sim};
use crate::sys::errno::to_libc;
use crate::sys::raw;

/// Lists each system call with its function, and the indices of that function's arguments. A variadic one follows a `;`.
macro_rules! named_calls {
    ($($(#[$condition:meta])? $number:ident => $function:ident($($index:literal),* $(; $variadic:literal)?),)*) => {
        /// The system calls for which `syscall` must come to [`call_by_number`].
        pub(crate) const NUMBERS: &[c_long] = &[$($(#[$condition])? libc::$number),*];

        unsafe fn call_by_name(number: c_long, arguments: [usize; 6]) -> Option<isize> {
            // SAFETY: as `call_by_number`'s caller promises.
            unsafe {
                match number {
                    $($(#[$condition])? libc::$number => Some(libc::$function($(arguments[$index] as _),* $(, arguments[$variadic])?) as _),)*
                    _ => None,
                }
            }
        }
    };
}

named_calls! {
    SYS_socket => socket(0, 1, 2),
    SYS_socketpair => socketpair(0, 1, 2, 3),
    SYS_pipe2 => pipe2(0, 1),
    SYS_eventfd2 => eventfd(0, 1),
    SYS_epoll_create1 => epoll_create1(0),
    SYS_dup => dup(0),
    SYS_dup3 => dup3(0, 1, 2),
    SYS_close => close(0),
    SYS_fcntl => fcntl(0, 1; 2),
    SYS_ioctl => ioctl(0, 1; 2),
    SYS_bind => bind(0, 1, 2),
    SYS_listen => listen(0, 1),
    SYS_accept => accept(0, 1, 2),
    SYS_accept4 => accept4(0, 1, 2, 3),
    SYS_connect => connect(0, 1, 2),
    SYS_shutdown => shutdown(0, 1),
    SYS_getsockname => getsockname(0, 1, 2),
    SYS_getpeername => getpeername(0, 1, 2),
    SYS_getsockopt => getsockopt(0, 1, 2, 3, 4),
    SYS_setsockopt => setsockopt(0, 1, 2, 3, 4),
    SYS_read => read(0, 1, 2),
    SYS_readv => readv(0, 1, 2),
    SYS_preadv2 => preadv2(0, 1, 2, 3, 5),
    SYS_recvfrom => recvfrom(0, 1, 2, 3, 4, 5),
    SYS_recvmsg => recvmsg(0, 1, 2),
    SYS_recvmmsg => recvmmsg(0, 1, 2, 3, 4),
    SYS_write => write(0, 1, 2),
    SYS_writev => writev(0, 1, 2),
    SYS_pwritev2 => pwritev2(0, 1, 2, 3, 5),
    SYS_sendto => sendto(0, 1, 2, 3, 4, 5),
    SYS_sendmsg => sendmsg(0, 1, 2),
    SYS_sendmmsg => sendmmsg(0, 1, 2, 3),
    SYS_sendfile => sendfile(0, 1, 2, 3),
    SYS_splice => splice(0, 1, 2, 3, 4, 5),
    SYS_ppoll => ppoll(0, 1, 2, 3),
    SYS_pselect6 => pselect(0, 1, 2, 3, 4, 5),
    SYS_epoll_ctl => epoll_ctl(0, 1, 2, 3),
    SYS_epoll_pwait => epoll_pwait(0, 1, 2, 3, 4),
    #[cfg(target_arch = "x86_64")]
    SYS_pipe => pipe(0),
    #[cfg(target_arch = "x86_64")]
    SYS_dup2 => dup2(0, 1),
    #[cfg(target_arch = "x86_64")]
    SYS_poll => poll(0, 1, 2),
    #[cfg(target_arch = "x86_64")]
    SYS_select => select(0, 1, 2, 3, 4),
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_create => epoll_create(0),
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait => epoll_wait(0, 1, 2, 3),
}

/// libc's result for one of [`NUMBERS`]. None for a call that `syscall` makes as it does without the feature.
///
/// # Safety
/// The arguments must be valid for the call.
pub(crate) unsafe fn call_by_number(number: c_long, arguments: [usize; 6]) -> Option<isize> {
    // SAFETY: as the caller promises.
    unsafe {
        if sim::is_active() && G::current().can_park() {
            return call_by_name(number, arguments);
        }
        let is_here_only_for_us = NUMBERS.contains(&number) && !by_number::NUMBERS.contains(&number);
        is_here_only_for_us.then(|| to_libc(raw::syscall(number, arguments)))
    }
}
