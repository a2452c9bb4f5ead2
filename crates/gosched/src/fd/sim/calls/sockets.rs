//! Binding, connecting and accepting, and a socket's options.

use std::ffi::{c_int, c_void};
use std::net::Shutdown;

use libc::socklen_t;
use rustix::io::{Errno, Result};

use super::descriptors::{OPENING_FLAGS, real_socket};
use super::memory;
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::{FileId, Value};
use crate::sched::sim::Escape;

pub(super) unsafe fn bind(kernel: &mut Kernel, file: FileId, address: *const c_void, len: socklen_t) -> Result<()> {
    // SAFETY: as the caller promises.
    kernel.net.bind(file, unsafe { memory::address(address, len) }?.ok_or(Errno::AFNOSUPPORT)?)
}

pub(super) unsafe fn connect(kernel: &mut Kernel, file: FileId, address: *const c_void, len: socklen_t) -> Result<()> {
    // SAFETY: as the caller promises.
    kernel.net.connect(file, unsafe { memory::address(address, len) }?)
}

pub(super) unsafe fn accept(
    kernel: &mut Kernel,
    listener: FileId,
    peer: *mut c_void,
    len: *mut socklen_t,
    flags: c_int,
) -> Result<usize> {
    if flags & !OPENING_FLAGS != 0 {
        return Err(Errno::INVAL);
    }
    kernel.net.check_acceptable(listener)?;
    if !peer.is_null() && len.is_null() {
        return Err(Errno::FAULT);
    }
    // First, so that the connection stays queued if the process has no descriptor to spare.
    let placeholder = real_socket(flags)?;
    let (file, address) = kernel.net.accept(listener)?;
    if !peer.is_null() {
        // SAFETY: as the caller promises. A length that is negative only gets no address.
        let _ = unsafe { memory::give_address(&address, peer, len) };
    }
    kernel.name_new(placeholder, file, flags)
}

pub(super) fn shut_down(kernel: &mut Kernel, file: FileId, how: c_int) -> Result<()> {
    let how = match how {
        libc::SHUT_RD => Shutdown::Read,
        libc::SHUT_WR => Shutdown::Write,
        libc::SHUT_RDWR => Shutdown::Both,
        _ => return Err(Errno::INVAL),
    };
    kernel.net.shut_down(file, how)
}

pub(super) unsafe fn option(
    kernel: &mut Kernel,
    file: FileId,
    [level, name]: [c_int; 2],
    to: *mut c_void,
    len: *mut socklen_t,
) -> Result<()> {
    let value = kernel.net.option(file, level, name)?;
    // SAFETY: as the caller promises.
    unsafe { memory::put(len, memory::give(value.bytes(), to, len)?) }
}

pub(super) unsafe fn set_option(
    kernel: &mut Kernel,
    file: FileId,
    [level, name]: [c_int; 2],
    from: *const u8,
    len: socklen_t,
) -> Result<()> {
    use libc::{IP_ADD_MEMBERSHIP, IPPROTO_IP, IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP};
    if matches!((level, name), (IPPROTO_IP, IP_ADD_MEMBERSHIP) | (IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP)) {
        return Err(kernel.refuse(Escape::NotSimulated("multicast")));
    }
    // SAFETY: as the caller promises.
    kernel.net.set_option(file, level, name, Value::new(unsafe { memory::slice(from, len as usize) }?))
}
