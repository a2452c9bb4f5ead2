//! The caller's buffers. A null pointer gives `EFAULT`, and any other must be valid for the use that is made of it.

use std::ffi::c_void;
use std::io::IoSlice;

use libc::{iovec, sockaddr_storage, socklen_t};
use rustix::io::{Errno, Result};

use super::addresses;
use crate::fd::sim::net::Address;

pub(super) unsafe fn slice<'a, T>(first: *const T, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if first.is_null() => Err(Errno::FAULT),
        _ if len > isize::MAX as usize / size_of::<T>() => Err(Errno::INVAL),
        // SAFETY: as the caller promises.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, len) }),
    }
}

pub(super) unsafe fn get<T>(from: *const T) -> Result<T> {
    // SAFETY: as the caller promises.
    if from.is_null() { Err(Errno::FAULT) } else { Ok(unsafe { from.read_unaligned() }) }
}

pub(super) unsafe fn put<T>(to: *mut T, value: T) -> Result<()> {
    if to.is_null() {
        return Err(Errno::FAULT);
    }
    // SAFETY: as the caller promises.
    unsafe { to.write_unaligned(value) };
    Ok(())
}

pub(super) unsafe fn buffers<'a>(first: *const iovec, count: usize) -> Result<&'a [iovec]> {
    if count > libc::UIO_MAXIOV as usize {
        return Err(Errno::INVAL);
    }
    // SAFETY: as the caller promises.
    let buffers = unsafe { slice(first, count) }?;
    if buffers.iter().any(|buffer| buffer.iov_len > isize::MAX as usize) {
        Err(Errno::INVAL)
    } else if buffers.iter().any(|buffer| buffer.iov_base.is_null() && buffer.iov_len > 0) {
        Err(Errno::FAULT)
    } else {
        Ok(buffers)
    }
}

/// The contents of buffers that are to be written.
pub(super) unsafe fn contents<'a>(first: *const iovec, count: usize) -> Result<Vec<IoSlice<'a>>> {
    // SAFETY: as the caller promises.
    unsafe {
        let bytes = |buffer: &iovec| slice(buffer.iov_base.cast(), buffer.iov_len).map(IoSlice::new);
        buffers(first, count)?.iter().map(bytes).collect()
    }
}

/// Fills one buffer after another with as many of the bytes as fit.
pub(super) unsafe fn scatter(mut bytes: &[u8], buffers: &[iovec]) {
    for buffer in buffers {
        let (piece, rest) = bytes.split_at(bytes.len().min(buffer.iov_len));
        // SAFETY: as the caller promises.
        unsafe { buffer.iov_base.cast::<u8>().copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        bytes = rest;
    }
}

/// Writes as many of the bytes as `*len` has room for, and says how many that was.
pub(super) unsafe fn give(bytes: &[u8], to: *mut c_void, len: *const socklen_t) -> Result<socklen_t> {
    // SAFETY: as the caller promises.
    unsafe {
        let room = usize::try_from(get(len)? as i32).map_err(|_| Errno::INVAL)?;
        let buffer = iovec { iov_base: to, iov_len: room.min(bytes.len()) };
        scatter(bytes, buffers(&buffer, 1)?);
        Ok(buffer.iov_len as socklen_t)
    }
}

/// None for `AF_UNSPEC`.
pub(super) unsafe fn address(from: *const c_void, len: socklen_t) -> Result<Option<Address>> {
    if len as usize > size_of::<sockaddr_storage>() {
        return Err(Errno::INVAL);
    }
    // SAFETY: as the caller promises.
    addresses::decode(unsafe { slice(from.cast(), len as usize) }?)
}

/// `*len` becomes the address's whole length, even if that did not fit.
pub(super) unsafe fn give_address(address: &Address, to: *mut c_void, len: *mut socklen_t) -> Result<()> {
    let bytes = addresses::encode(address);
    // SAFETY: as the caller promises.
    unsafe {
        give(&bytes, to, len)?;
        put(len, bytes.len() as socklen_t)
    }
}
