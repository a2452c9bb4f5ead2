//! Reading, writing, sending and receiving.

use std::ffi::{c_int, c_void};

use libc::{iovec, mmsghdr, msghdr, socklen_t};
use rustix::io::{Errno, Result};

use super::{Patience, memory};
use crate::fd::calls::sockets::controls;
use crate::fd::partial::total;
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::{FileId, Request};
use crate::sched::sim::Escape;

fn request(kernel: &mut Kernel, file: FileId, len: usize, flags: c_int, patience: Patience) -> Result<Request> {
    let blocks = kernel.net.status_flags(file)? & libc::O_NONBLOCK == 0 && flags & libc::MSG_DONTWAIT == 0;
    Ok(Request {
        len,
        peeks: flags & libc::MSG_PEEK != 0,
        wants_all: flags & libc::MSG_WAITALL != 0,
        is_patient: blocks && patience == Patience::AsWritten,
    })
}

pub(super) unsafe fn read(
    kernel: &mut Kernel,
    file: FileId,
    first: *const iovec,
    count: usize,
    patience: Patience,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        let buffers = memory::buffers(first, count)?;
        let request = request(kernel, file, total(buffers), 0, patience)?;
        let received = kernel.net.read(file, request)?;
        memory::scatter(&received.bytes, buffers);
        Ok(received.bytes.len())
    }
}

pub(super) unsafe fn write(kernel: &mut Kernel, file: FileId, first: *const iovec, count: usize) -> Result<usize> {
    // SAFETY: as the caller promises.
    kernel.net.write(file, &unsafe { memory::contents(first, count) }?)
}

fn header(buffer: &[iovec; 1], name: *mut c_void, name_len: socklen_t) -> msghdr {
    let msg_iov = buffer.as_ptr().cast_mut();
    // SAFETY: zero is valid for the rest of a header.
    msghdr { msg_iov, msg_iovlen: 1, msg_name: name, msg_namelen: name_len, ..unsafe { std::mem::zeroed() } }
}

pub(super) unsafe fn receive_from(
    kernel: &mut Kernel,
    file: FileId,
    buffer: [iovec; 1],
    flags: c_int,
    (name, name_len): (*mut c_void, *mut socklen_t),
    patience: Patience,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        let mut message = header(&buffer, name, if name.is_null() { 0 } else { memory::get(name_len)? });
        let len = receive_message(kernel, file, &mut message, flags, patience)?;
        if !name.is_null() {
            memory::put(name_len, message.msg_namelen)?;
        }
        Ok(len)
    }
}

pub(super) unsafe fn receive_message(
    kernel: &mut Kernel,
    file: FileId,
    message: *mut msghdr,
    flags: c_int,
    patience: Patience,
) -> Result<usize> {
    // Nothing urgent is ever sent, and no error is ever queued.
    if flags & libc::MSG_OOB != 0 {
        return Err(Errno::INVAL);
    }
    if flags & libc::MSG_ERRQUEUE != 0 {
        return Err(Errno::AGAIN);
    }
    // SAFETY: as the caller promises.
    unsafe {
        let message = message.as_mut().ok_or(Errno::FAULT)?;
        let buffers = memory::buffers(message.msg_iov, message.msg_iovlen)?;
        let request = request(kernel, file, total(buffers), flags, patience)?;
        let received = kernel.net.receive(file, request)?;
        memory::scatter(&received.bytes, buffers);
        match received.from.filter(|from| !message.msg_name.is_null() && !from.is_unnamed()) {
            Some(from) => memory::give_address(&from, message.msg_name, &mut message.msg_namelen)?,
            None => message.msg_namelen = 0,
        }
        message.msg_controllen = 0;
        message.msg_flags = if received.cut_off > 0 { libc::MSG_TRUNC } else { 0 };
        Ok(received.bytes.len() + if flags & libc::MSG_TRUNC != 0 { received.cut_off } else { 0 })
    }
}

pub(super) unsafe fn receive_messages(
    kernel: &mut Kernel,
    file: FileId,
    messages: *mut mmsghdr,
    count: u32,
    flags: c_int,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        for_each_message(messages, count, |message| {
            message.msg_len = receive_message(kernel, file, &mut message.msg_hdr, flags, Patience::None)? as u32;
            Ok(Next::GoOn)
        })
    }
}

pub(super) unsafe fn send_to(
    kernel: &mut Kernel,
    file: FileId,
    buffer: [iovec; 1],
    flags: c_int,
    (name, name_len): (*mut c_void, socklen_t),
) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe { send_message(kernel, file, &header(&buffer, name, name_len), flags) }
}

pub(super) unsafe fn send_message(
    kernel: &mut Kernel,
    file: FileId,
    message: *const msghdr,
    flags: c_int,
) -> Result<usize> {
    if flags & (libc::MSG_OOB | libc::MSG_FASTOPEN) != 0 {
        return Err(kernel.refuse(Escape::NotSimulated("`MSG_OOB` or `MSG_FASTOPEN`")));
    }
    // SAFETY: as the caller promises.
    unsafe {
        let message = message.as_ref().ok_or(Errno::FAULT)?;
        // Those for IP only mark the packet.
        if controls(message).any(|control| !matches!(control.cmsg_level, libc::IPPROTO_IP | libc::IPPROTO_IPV6)) {
            return Err(kernel.refuse(Escape::NotSimulated("a control message, such as one that passes a descriptor")));
        }
        let is_addressed = !message.msg_name.is_null() && message.msg_namelen > 0;
        let to = if is_addressed { memory::address(message.msg_name, message.msg_namelen)? } else { None };
        kernel.net.send(file, &memory::contents(message.msg_iov, message.msg_iovlen)?, to)
    }
}

pub(super) unsafe fn send_messages(
    kernel: &mut Kernel,
    file: FileId,
    messages: *mut mmsghdr,
    count: u32,
    flags: c_int,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        for_each_message(messages, count, |mmsghdr { msg_hdr: header, msg_len }| {
            let sent = send_message(kernel, file, header, flags)?;
            *msg_len = sent as u32;
            Ok(if sent < total(memory::buffers(header.msg_iov, header.msg_iovlen)?) { Next::Stop } else { Next::GoOn })
        })
    }
}

enum Next {
    GoOn,
    Stop,
}

/// Gives the number of messages that `transfer` has moved, or its error if that is none.
unsafe fn for_each_message(
    first: *mut mmsghdr,
    count: u32,
    mut transfer: impl FnMut(&mut mmsghdr) -> Result<Next>,
) -> Result<usize> {
    let count = count.min(libc::UIO_MAXIOV as u32) as usize;
    for index in 0..count {
        // SAFETY: as the caller promises.
        match transfer(unsafe { first.wrapping_add(index).as_mut() }.ok_or(Errno::FAULT)?) {
            Ok(Next::GoOn) => {}
            Ok(Next::Stop) => return Ok(index + 1),
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}
