//! Decoding each system call that a simulation answers. None waits: one that would gives `EAGAIN`, or reports no events.
//!
//! Each unsafe function here needs its arguments to be valid for the call that it stands for.
//!
//! | Module | Calls |
//! |---|---|
//! | `descriptors` | Making and duplicating one, `fcntl` and `ioctl` |
//! | `sockets` | Binding, connecting and accepting, and options |
//! | `transfers` | Reading, writing, sending and receiving |
//! | `copies` | `sendfile` and `splice` |
//! | `readiness` | `poll`, `select` and epoll |
//! | `memory`, `addresses` | The caller's buffers, and the socket addresses in them |

mod addresses;
mod copies;
mod descriptors;
mod memory;
mod readiness;
mod sockets;
mod transfers;

use std::ffi::{c_int, c_long};
use std::mem::MaybeUninit;

use libc::*;
use rustix::io::{Errno, Result};

use super::SystemCall;
use super::kernel::{self, Kernel};
use super::net::FileId;
use crate::fd::failure;
use crate::sys::raw;

/// Whether a read may hold out for more than it could take now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    /// If its flags and its descriptor's mode say so.
    AsWritten,
    None,
}

/// What a descriptor that is not simulated is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Real {
    NotOpen,
    /// A file, a directory or a disk. Using it only holds up the whole simulation for as long as that takes.
    Storage,
    /// It waits for the world outside.
    Outside,
}

impl Real {
    pub(crate) fn of(fd: c_int) -> Real {
        const NULL_AND_ZERO: [dev_t; 2] = [makedev(1, 3), makedev(1, 5)];
        let mut status = MaybeUninit::<stat>::uninit();
        // SAFETY: the kernel fills it in if it succeeds.
        let status =
            unsafe { real(SYS_fstat, [fd as usize, status.as_mut_ptr() as usize]).map(|_| status.assume_init()) };
        match status.map(|status| (status.st_mode & S_IFMT, status.st_rdev)) {
            Err(_) => Real::NotOpen,
            Ok((S_IFREG | S_IFDIR | S_IFBLK, _)) => Real::Storage,
            Ok((S_IFCHR, device)) if NULL_AND_ZERO.contains(&device) => Real::Storage,
            Ok(_) => Real::Outside,
        }
    }
}

/// Asks the real kernel.
unsafe fn real<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize> {
    // SAFETY: as the caller promises.
    let result = unsafe { raw::syscall(number, arguments) };
    usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as c_int))
}

/// The call's raw result. None if it is the real kernel's to answer.
pub(super) unsafe fn answer(call: SystemCall) -> Option<isize> {
    // SAFETY: as the caller promises.
    unsafe { answer_with(call, Patience::AsWritten) }
}

#[inline(never)]
pub(super) unsafe fn answer_with(call: SystemCall, patience: Patience) -> Option<isize> {
    // SAFETY: as the caller promises.
    let result = kernel::with(|kernel| unsafe { dispatch(kernel, call, patience) })??;
    Some(result.map_or_else(|error| failure(error.raw_os_error()), |count| count as isize))
}

#[expect(non_upper_case_globals)]
#[inline(always)]
unsafe fn dispatch(kernel: &mut Kernel, call: SystemCall, patience: Patience) -> Option<Result<usize>> {
    let [a, b, c, d, e, _] = call.arguments;
    let [fd, second, third, ..] = call.arguments.map(|argument| argument as c_int);
    // SAFETY: as the caller promises.
    unsafe {
        Some(match call.number {
            SYS_socket => descriptors::socket(kernel, fd, second, third),
            SYS_socketpair => descriptors::socket_pair(kernel, fd, second, third, d as _),
            SYS_pipe2 => descriptors::pipe(kernel, a as _, second),
            SYS_eventfd2 => descriptors::counter(kernel, a as u32, second),
            SYS_epoll_create1 => descriptors::set(kernel, fd),
            SYS_dup3 => descriptors::duplicate_onto(kernel, fd, second, third)?,
            SYS_fcntl if matches!(second, F_DUPFD | F_DUPFD_CLOEXEC) => {
                descriptors::duplicate(kernel, fd, second, third)?
            }
            SYS_ppoll => readiness::poll(kernel, a as _, b, c as _),
            SYS_pselect6 => readiness::select(kernel, fd, [b as _, c as _, d as _], e as _),
            SYS_epoll_ctl => readiness::change_set(kernel, fd, second, third, d as _)?,
            SYS_sendfile => copies::send_file(kernel, fd, second, c as _, d)?,
            SYS_splice => copies::splice(kernel, (fd, b as _), (third, d as _), e)?,
            _ => on_file(kernel, kernel.numbers.file(fd)?, call, patience)?,
        })
    }
}

/// For a call whose first argument is a simulated descriptor.
#[expect(non_upper_case_globals)]
#[inline(always)]
unsafe fn on_file(kernel: &mut Kernel, file: FileId, call: SystemCall, patience: Patience) -> Option<Result<usize>> {
    let [_, b, c, d, e, f] = call.arguments;
    let [_, second, third, fourth, ..] = call.arguments.map(|argument| argument as c_int);
    let done = |result: Result<()>| result.map(|()| 0);
    let whole = [iovec { iov_base: b as _, iov_len: c }];
    // SAFETY: as the caller promises.
    unsafe {
        Some(match call.number {
            SYS_fcntl => descriptors::control(kernel, file, second, third)?,
            SYS_ioctl => descriptors::device_control(kernel, file, b as u32, c as _)?,
            SYS_epoll_pwait => readiness::take_events(kernel, file, b as _, third),

            SYS_bind => done(sockets::bind(kernel, file, b as _, third as _)),
            SYS_listen => done(kernel.net.listen(file, second as u32 as usize)),
            SYS_connect => done(sockets::connect(kernel, file, b as _, third as _)),
            SYS_accept4 => sockets::accept(kernel, file, b as _, c as _, fourth),
            SYS_shutdown => done(sockets::shut_down(kernel, file, second)),
            SYS_getsockname => {
                done(kernel.net.own_address(file).and_then(|own| memory::give_address(&own, b as _, c as _)))
            }
            SYS_getpeername => {
                done(kernel.net.peer_address(file).and_then(|peer| memory::give_address(&peer, b as _, c as _)))
            }
            SYS_getsockopt => done(sockets::option(kernel, file, [second, third], d as _, e as _)),
            SYS_setsockopt => done(sockets::set_option(kernel, file, [second, third], d as _, e as _)),

            SYS_preadv2 | SYS_pwritev2 if d != usize::MAX => Err(Errno::SPIPE),
            SYS_read => transfers::read(kernel, file, whole.as_ptr(), 1, patience),
            SYS_readv | SYS_preadv2 => transfers::read(kernel, file, b as _, third as usize, patience),
            SYS_write => transfers::write(kernel, file, whole.as_ptr(), 1),
            SYS_writev | SYS_pwritev2 => transfers::write(kernel, file, b as _, third as usize),
            SYS_recvfrom => transfers::receive_from(kernel, file, whole, fourth, (e as _, f as _), patience),
            SYS_recvmsg => transfers::receive_message(kernel, file, b as _, third, patience),
            SYS_recvmmsg => transfers::receive_messages(kernel, file, b as _, third as u32, fourth),
            SYS_sendto => transfers::send_to(kernel, file, whole, fourth, (e as _, f as _)),
            SYS_sendmsg => transfers::send_message(kernel, file, b as _, third),
            SYS_sendmmsg => transfers::send_messages(kernel, file, b as _, third as u32, fourth),
            _ => return None,
        })
    }
}
