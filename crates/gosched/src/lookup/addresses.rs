//! `getaddrinfo`: from a name to its addresses.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use libc::addrinfo;

use super::local::{Host, is_numeric};
use super::{has_own_locale, look_up, wants_a_thread};
use crate::sched::as_thread;
use crate::sched::handing_off;
use crate::sys::real::real;

/// `AI_IDN` and `AI_CANONIDN`.
const INTERNATIONAL: c_int = 0x40 | 0x80;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question {
    host: CString,
    service: Option<CString>,
    hints: Option<Hints>,
}

/// The fields of an `addrinfo` that count in a question.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Hints {
    flags: c_int,
    family: c_int,
    socket_type: c_int,
    protocol: c_int,
}

pub(super) struct Reply {
    pub(super) code: c_int,
    /// libc's list, which the reply owns. Null after a failure.
    list: *mut addrinfo,
}

// SAFETY: the list is only read, until the reply is dropped, and any thread may free it.
unsafe impl Send for Reply {}
// SAFETY: as for `Send`.
unsafe impl Sync for Reply {}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.list.is_null() {
            // SAFETY: the list is libc's, and ours to free.
            unsafe { libc::freeaddrinfo(self.list) };
        }
    }
}

/// # Safety
/// The arguments must be valid for getaddrinfo(3).
pub(crate) unsafe fn find(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        let real = || libc_own(host, service, hints, found);
        if !wants_a_thread() {
            return handing_off(real);
        }
        let flags = hints.as_ref().map_or(0, |hints| hints.ai_flags);
        if host.is_null() || flags & libc::AI_NUMERICHOST != 0 || is_numeric(CStr::from_ptr(host)) {
            return as_thread(real);
        }
        if flags & INTERNATIONAL != 0 && has_own_locale() {
            return handing_off(real);
        }
        let question = Question {
            host: CStr::from_ptr(host).to_owned(),
            service: service.as_ref().map(|_| CStr::from_ptr(service).to_owned()),
            hints: hints.as_ref().map(Hints::of),
        };
        let deliver = |reply: &super::Reply| match reply {
            super::Reply::Addresses(reply) => reply.deliver(found),
            _ => unreachable!("a reply is of its question's kind"),
        };
        look_up(super::Question::Addresses(question), deliver, |_| libc::EAI_SYSTEM, real)
    }
}

unsafe fn libc_own(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        let real = real!(getaddrinfo(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int);
        real(host, service, hints, found)
    }
}

impl Hints {
    fn of(hints: &addrinfo) -> Hints {
        let addrinfo { ai_flags, ai_family, ai_socktype, ai_protocol, .. } = *hints;
        Hints { flags: ai_flags, family: ai_family, socket_type: ai_socktype, protocol: ai_protocol }
    }

    fn to_libc(self) -> addrinfo {
        addrinfo {
            ai_flags: self.flags,
            ai_family: self.family,
            ai_socktype: self.socket_type,
            ai_protocol: self.protocol,
            ai_addrlen: 0,
            ai_addr: null_mut(),
            ai_canonname: null_mut(),
            ai_next: null_mut(),
        }
    }
}

impl Question {
    pub(super) fn host(&self) -> Host<'_> {
        Host::Name(&self.host)
    }

    pub(super) fn ask(&self) -> Reply {
        let service = self.service.as_deref().map_or(null(), CStr::as_ptr);
        let hints = self.hints.map(Hints::to_libc);
        let hints = hints.as_ref().map_or(null(), std::ptr::from_ref);
        let mut list = null_mut();
        // SAFETY: the strings are terminated, and the hints outlive the call.
        let code = unsafe { libc_own(self.host.as_ptr(), service, hints, &mut list) };
        Reply { code, list: if code == 0 { list } else { null_mut() } }
    }
}

impl Reply {
    /// Gives a caller a list of its own.
    ///
    /// # Safety
    /// `found` must be writable.
    unsafe fn deliver(&self, found: *mut *mut addrinfo) -> c_int {
        if self.code != 0 {
            return self.code;
        }
        let mut head = null_mut();
        let mut link = &raw mut head;
        let mut next = self.list;
        // SAFETY: our list is valid, the copy is a valid list after each step, and the caller vouches for `found`.
        unsafe {
            while let Some(original) = next.as_ref() {
                let Some(copy) = copy_entry(original) else {
                    libc::freeaddrinfo(head);
                    return libc::EAI_MEMORY;
                };
                *link = copy;
                link = &raw mut (*copy).ai_next;
                next = original.ai_next;
            }
            *found = head;
        }
        0
    }
}

/// Copies one entry as glibc's `freeaddrinfo` expects it: the address follows the entry in one block, and the name has
/// a block of its own. None if there is no memory.
///
/// # Safety
/// The entry's address and name must be valid.
unsafe fn copy_entry(original: &addrinfo) -> Option<*mut addrinfo> {
    let address_bytes = original.ai_addrlen as usize;
    // SAFETY: the block has room for the entry and its address, and the caller vouches for the original.
    unsafe {
        let copy = libc::malloc(size_of::<addrinfo>() + address_bytes).cast::<addrinfo>();
        if copy.is_null() {
            return None;
        }
        let mut name = null_mut();
        if !original.ai_canonname.is_null() {
            name = libc::strdup(original.ai_canonname);
            if name.is_null() {
                libc::free(copy.cast());
                return None;
            }
        }
        let address = copy.add(1).cast::<u8>();
        address.copy_from_nonoverlapping(original.ai_addr.cast(), address_bytes);
        copy.write(addrinfo { ai_addr: address.cast(), ai_canonname: name, ai_next: null_mut(), ..*original });
        Some(copy)
    }
}
