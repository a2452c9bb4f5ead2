//! Making and duplicating descriptors, and changing their modes.

use std::ffi::{c_int, c_long};

use libc::*;
use rustix::io::{Errno, Result};

use super::{memory, real};
use crate::fd::cache::{Descriptor, Kind};
use crate::fd::changes;
use crate::fd::interrupt::history::Origin;
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::{Family, FileId, Style};
use crate::fd::sim::numbers::{self, Lifetime, close_placeholder};
use crate::sched::sim::{self, Escape};

/// Sockets, pipes and eventfds all give these two the values that `open` does.
pub(super) const OPENING_FLAGS: c_int = O_NONBLOCK | O_CLOEXEC;

/// Makes a real system call whose arguments are all numbers, and which gives a new descriptor.
fn open_real<const N: usize>(number: c_long, arguments: [c_int; N]) -> Result<c_int> {
    // SAFETY: no such call touches memory.
    unsafe { real(number, arguments.map(|argument| argument as usize)) }.map(|fd| fd as c_int)
}

/// A placeholder for any socket. With no name and no peer, it leads nowhere.
pub(super) fn real_socket(flags: c_int) -> Result<c_int> {
    open_real(SYS_socket, [AF_UNIX, SOCK_STREAM | flags & OPENING_FLAGS, 0])
}

impl Kernel {
    /// Has `fd`, a placeholder, name a file that has counted it. On failure both are given up.
    fn name(&mut self, fd: c_int, file: FileId) -> Result<usize> {
        let earlier = self.numbers.insert(fd, file).inspect_err(|_| {
            close_placeholder(fd);
            self.net.close(file);
        })?;
        if let Some(earlier) = earlier {
            self.net.close(earlier);
        }
        // Finding these out would take system calls, and `/proc`.
        changes::closing(fd);
        if let Some(descriptor) = Descriptor::get(fd) {
            let class = self.net.class(file);
            descriptor.set_class(class);
            descriptor.set_kinds(if class.is_socket() { Kind::Socket } else { Kind::Stream });
        }
        Ok(fd as usize)
    }

    /// Gives a new file its first descriptor.
    pub(super) fn name_new(&mut self, placeholder: c_int, file: FileId, flags: c_int) -> Result<usize> {
        self.net.set_non_blocking(file, flags & O_NONBLOCK != 0)?;
        self.name(numbers::reuse_spare(placeholder, 0), file)
    }

    fn kind_of_socket(&mut self, domain: c_int, kind: c_int, protocol: c_int) -> Result<(Family, Style)> {
        let ip = if domain == AF_INET { Family::V4 } else { Family::V6 };
        match (domain, kind & !OPENING_FLAGS, protocol) {
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | IPPROTO_TCP) => Ok((ip, Style::Stream)),
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | IPPROTO_UDP) => Ok((ip, Style::Datagrams)),
            // What a kernel without it says, so that the caller falls back on TCP.
            (AF_INET | AF_INET6, SOCK_STREAM, IPPROTO_MPTCP) => Err(Errno::PROTONOSUPPORT),
            (AF_UNIX, SOCK_STREAM, 0) => Ok((Family::Unix, Style::Stream)),
            (AF_UNIX, SOCK_DGRAM, 0) => Ok((Family::Unix, Style::Datagrams)),
            (AF_UNIX, SOCK_SEQPACKET, 0) => Ok((Family::Unix, Style::Records)),
            _ => Err(self.refuse(Escape::NotSimulated("a socket that is not TCP, UDP or Unix"))),
        }
    }
}

pub(super) fn socket(kernel: &mut Kernel, domain: c_int, kind: c_int, protocol: c_int) -> Result<usize> {
    let (family, style) = kernel.kind_of_socket(domain, kind, protocol)?;
    let placeholder = real_socket(kind)?;
    let file = kernel.net.open_socket(sim::place(), family, style).inspect_err(|_| close_placeholder(placeholder))?;
    kernel.name_new(placeholder, file, kind)
}

pub(super) unsafe fn socket_pair(
    kernel: &mut Kernel,
    domain: c_int,
    kind: c_int,
    protocol: c_int,
    pair: *mut [c_int; 2],
) -> Result<usize> {
    let (Family::Unix, style) = kernel.kind_of_socket(domain, kind, protocol)? else { return Err(Errno::OPNOTSUPP) };
    // SAFETY: as the caller promises. The real kernel has filled in the pair.
    unsafe {
        real(SYS_socketpair, [domain as usize, kind as usize, 0, pair as usize])?;
        for (fd, file) in (*pair).iter_mut().zip(kernel.net.open_socket_pair(sim::place(), style)?) {
            *fd = kernel.name_new(*fd, file, kind)? as c_int;
        }
        if kind & SOCK_NONBLOCK != 0 {
            let [first, second] = *pair;
            kernel.numbers.set_lifetime(first, Lifetime::Paired(second));
            kernel.numbers.set_lifetime(second, Lifetime::Paired(first));
        }
    }
    Ok(0)
}

pub(super) unsafe fn pipe(kernel: &mut Kernel, ends: *mut [c_int; 2], flags: c_int) -> Result<usize> {
    if flags & O_DIRECT != 0 {
        return Err(kernel.refuse(Escape::NotSimulated("a pipe of packets")));
    }
    // SAFETY: as the caller promises. The real kernel has filled in the ends.
    unsafe {
        real(SYS_pipe2, [ends as usize, flags as usize])?;
        for (fd, file) in (*ends).iter_mut().zip(kernel.net.open_pipe()?) {
            *fd = kernel.name_new(*fd, file, flags)? as c_int;
        }
    }
    Ok(0)
}

pub(super) fn counter(kernel: &mut Kernel, value: u32, flags: c_int) -> Result<usize> {
    let placeholder = open_real(SYS_eventfd2, [0, flags])?;
    let file = kernel.net.open_counter(value, flags & EFD_SEMAPHORE != 0);
    kernel.name_new(placeholder, file, flags)
}

pub(super) fn set(kernel: &mut Kernel, flags: c_int) -> Result<usize> {
    let placeholder = open_real(SYS_epoll_create1, [flags])?;
    let file = kernel.net.open_set();
    kernel.name_new(placeholder, file, flags)
}

/// `F_DUPFD` or `F_DUPFD_CLOEXEC`.
pub(super) fn duplicate(kernel: &mut Kernel, fd: c_int, command: c_int, lowest: c_int) -> Option<Result<usize>> {
    let Some(file) = kernel.numbers.file(fd) else {
        return carries_signals(fd).then(|| quiet_socket(kernel, if command == F_DUPFD { 0 } else { O_CLOEXEC }));
    };
    kernel.numbers.note_duplicated(fd);
    Some(open_real(SYS_fcntl, [fd, command, lowest]).and_then(|placeholder| {
        kernel.net.duplicate(file)?;
        kernel.name(numbers::reuse_spare(placeholder, lowest), file)
    }))
}

/// Each Tokio runtime waits on a duplicate of one pair that the process keeps for signals.
fn carries_signals(fd: c_int) -> bool {
    Descriptor::find(fd).is_some_and(|descriptor| descriptor.history.origin() == Origin::NonBlockingPair)
}

/// A socket whose peer never says anything, since no signal comes to a simulation.
fn quiet_socket(kernel: &mut Kernel, flags: c_int) -> Result<usize> {
    let [own, _] = kernel.net.open_socket_pair(sim::place(), Style::Stream)?;
    // Closing it must be as silent as closing the duplicate was in the run that made the pair.
    kernel.net.duplicate(own)?;
    kernel.name_new(real_socket(flags)?, own, O_NONBLOCK)
}

/// `dup3`.
pub(super) fn duplicate_onto(kernel: &mut Kernel, from: c_int, to: c_int, flags: c_int) -> Option<Result<usize>> {
    let file = kernel.numbers.file(from);
    file.or(kernel.numbers.file(to))?;
    Some(open_real(SYS_dup3, [from, to, flags]).and_then(|_| {
        if let Some(file) = file {
            kernel.net.duplicate(file)?;
            return kernel.name(to, file);
        }
        if let Some(earlier) = kernel.numbers.forget(to) {
            kernel.net.close(earlier);
        }
        Ok(to as usize)
    }))
}

/// `fcntl`. None for a command that the placeholder can carry out.
pub(super) fn control(kernel: &mut Kernel, file: FileId, command: c_int, argument: c_int) -> Option<Result<usize>> {
    match command {
        F_GETFL => Some(kernel.net.status_flags(file).map(|flags| flags as usize)),
        F_SETFL => Some(kernel.net.set_non_blocking(file, argument & O_NONBLOCK != 0).map(|()| 0)),
        F_SETPIPE_SZ => Some(Err(Errno::PERM)),
        _ => None,
    }
}

/// `ioctl`. None for a request that the placeholder can carry out.
pub(super) unsafe fn device_control(
    kernel: &mut Kernel,
    file: FileId,
    request: u32,
    value: *mut c_int,
) -> Option<Result<usize>> {
    const SIOCATMARK: Ioctl = 0x8905;
    // SAFETY: as the caller promises.
    let result = unsafe {
        match request.into() {
            FIOCLEX | FIONCLEX => return None,
            FIONBIO => memory::get(value).and_then(|is_on| kernel.net.set_non_blocking(file, is_on != 0)),
            FIONREAD => kernel.net.unread(file).and_then(|unread| memory::put(value, unread as c_int)),
            SIOCATMARK => memory::put(value, 0),
            _ => Err(Errno::NOTTY),
        }
    };
    Some(result.map(|()| 0))
}
