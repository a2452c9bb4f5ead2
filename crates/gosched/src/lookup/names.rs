//! `getnameinfo`: from an address to its names.

use std::ffi::{CStr, c_char, c_int};
use std::net::IpAddr;
use std::ptr::null_mut;

use libc::{sockaddr, sockaddr_in, sockaddr_in6, socklen_t};

use super::local::Host;
use super::{has_own_locale, look_up, wants_a_thread};
use crate::sched::as_thread;
use crate::sched::handing_off;
use crate::sys::real::real;

/// No name is as long, so a buffer that is larger acts as one of this size.
const MOST_BYTES: socklen_t = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question {
    ip: IpAddr,
    /// The bytes of a `sockaddr_in` or a `sockaddr_in6`, in words for their alignment.
    address: [u32; size_of::<sockaddr_in6>() / 4],
    host_bytes: socklen_t,
    /// None if the caller gave no buffer.
    service_bytes: Option<socklen_t>,
    flags: c_int,
}

pub(super) struct Reply {
    pub(super) code: c_int,
    host: Vec<u8>,
    service: Vec<u8>,
}

/// # Safety
/// The arguments must be valid for getnameinfo(3).
pub(crate) unsafe fn find(
    address: *const sockaddr,
    len: socklen_t,
    host: *mut c_char,
    host_bytes: socklen_t,
    service: *mut c_char,
    service_bytes: socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let real = || libc_own(address, len, (host, host_bytes), (service, service_bytes), flags);
        if !wants_a_thread() || (flags & libc::NI_IDN != 0 && has_own_locale()) {
            return handing_off(real);
        }
        let wants_a_name = !host.is_null() && host_bytes > 0 && flags & libc::NI_NUMERICHOST == 0;
        let Some((ip, address_bytes)) = ip_of(address, len as usize).filter(|_| wants_a_name) else {
            return as_thread(real);
        };
        let mut question = Question {
            ip,
            address: [0; _],
            host_bytes: host_bytes.min(MOST_BYTES),
            service_bytes: if service.is_null() { None } else { Some(service_bytes.min(MOST_BYTES)) },
            flags,
        };
        question.address.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(address.cast(), address_bytes);
        let deliver = |reply: &super::Reply| match reply {
            super::Reply::Names(reply) => {
                copy_name(&reply.host, host);
                copy_name(&reply.service, service);
                reply.code
            }
            _ => unreachable!("a reply is of its question's kind"),
        };
        look_up(super::Question::Names(question), deliver, |_| libc::EAI_SYSTEM, real)
    }
}

unsafe fn libc_own(
    address: *const sockaddr,
    len: socklen_t,
    host: (*mut c_char, socklen_t),
    service: (*mut c_char, socklen_t),
    flags: c_int,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        let real = real!(
            getnameinfo(*const sockaddr, socklen_t, *mut c_char, socklen_t, *mut c_char, socklen_t, c_int) -> c_int
        );
        real(address, len, host.0, host.1, service.0, service.1, flags)
    }
}

/// The IP address in a socket address, and how many of its bytes have a meaning. None if it is of another family.
///
/// # Safety
/// `address` must be null, or have `len` readable bytes.
unsafe fn ip_of(address: *const sockaddr, len: usize) -> Option<(IpAddr, usize)> {
    if address.is_null() || len < size_of::<sockaddr_in>() {
        return None;
    }
    // SAFETY: each read is within `len`.
    unsafe {
        match c_int::from((&raw const (*address).sa_family).read_unaligned()) {
            libc::AF_INET => {
                let ip = (&raw const (*address.cast::<sockaddr_in>()).sin_addr).cast::<[u8; 4]>().read();
                Some((ip.into(), std::mem::offset_of!(sockaddr_in, sin_zero)))
            }
            libc::AF_INET6 if len >= size_of::<sockaddr_in6>() => {
                let ip = address.cast::<sockaddr_in6>().read_unaligned().sin6_addr.s6_addr;
                Some((ip.into(), size_of::<sockaddr_in6>()))
            }
            _ => None,
        }
    }
}

/// Copies the name that libc wrote into `buffer`, if it wrote one.
///
/// # Safety
/// `to` must have room for as many bytes as `buffer` has.
unsafe fn copy_name(buffer: &[u8], to: *mut c_char) {
    if let Ok(name) = CStr::from_bytes_until_nul(buffer) {
        // SAFETY: the name and its terminator are a part of the buffer.
        unsafe { to.copy_from_nonoverlapping(name.as_ptr(), name.count_bytes() + 1) };
    }
}

impl Question {
    pub(super) fn host(&self) -> Host<'_> {
        Host::Address(self.ip)
    }

    pub(super) fn ask(&self) -> Reply {
        // Not zeros, so that a buffer that libc leaves alone holds no name.
        let mut host = vec![u8::MAX; self.host_bytes as usize];
        let mut service = vec![u8::MAX; self.service_bytes.unwrap_or(0) as usize];
        let host_buffer = (host.as_mut_ptr().cast(), self.host_bytes);
        let service_buffer = self.service_bytes.map_or((null_mut(), 0), |bytes| (service.as_mut_ptr().cast(), bytes));
        let len = size_of_val(&self.address) as socklen_t;
        // SAFETY: the address and the buffers have the lengths that go with them.
        let code = unsafe { libc_own(self.address.as_ptr().cast(), len, host_buffer, service_buffer, self.flags) };
        Reply { code, host, service }
    }
}
