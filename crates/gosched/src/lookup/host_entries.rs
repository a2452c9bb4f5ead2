//! `gethostbyname_r`, `gethostbyname2_r` and `gethostbyaddr_r`, which pack a `hostent` into the caller's buffer.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::IpAddr;
use std::ptr::null_mut;

use libc::{hostent, size_t, socklen_t};

use super::local::{Host, is_numeric};
use super::{look_up, wants_a_thread};
use crate::sched::as_thread;
use crate::sched::handing_off;
use crate::sys::real::real;

/// Values of `h_errno`.
const NETDB_INTERNAL: c_int = -1;
const TRY_AGAIN: c_int = 2;

const WORD: usize = size_of::<usize>();

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Question {
    subject: Subject,
    buffer_bytes: usize,
    /// How far the caller's buffer is past a multiple of a word, on which the layout of what is put there depends.
    misalignment: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    /// With the family, for `gethostbyname2_r`.
    Name(CString, Option<c_int>),
    Address(IpAddr),
}

pub(super) struct Reply {
    code: c_int,
    /// None if the call did not write one.
    error: Option<c_int>,
    /// None if no host was found. It points into `storage`.
    entry: Option<hostent>,
    storage: Vec<usize>,
    /// Where in `storage` the buffer is, in bytes.
    buffer: std::ops::Range<usize>,
}

// SAFETY: the entry points into the reply's own storage or at constants, and both are only read.
unsafe impl Send for Reply {}
// SAFETY: as for `Send`.
unsafe impl Sync for Reply {}

/// The arguments through which all three calls give their result.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) entry: *mut hostent,
    pub(crate) buffer: *mut c_char,
    pub(crate) buffer_bytes: size_t,
    pub(crate) found: *mut *mut hostent,
    pub(crate) error: *mut c_int,
}

/// Defines `$ours`, which a hook calls, and `$own` for libc's function. `$subject` is None if the call needs no name server.
macro_rules! lookup {
    ($name:ident: $ours:ident / $own:ident($($argument:ident: $type:ty),*) asks $subject:expr) => {
        /// # Safety
        /// The arguments must be valid for the real call.
        pub(crate) unsafe fn $ours($($argument: $type,)* output: Output) -> c_int {
            // SAFETY: as the caller promises.
            unsafe { find(|| $subject, output, || $own($($argument,)* output)) }
        }

        unsafe fn $own($($argument: $type,)* output: Output) -> c_int {
            // SAFETY: that is its signature, and the arguments are the caller's.
            unsafe {
                let real = real!(
                    $name($($type,)* *mut hostent, *mut c_char, size_t, *mut *mut hostent, *mut c_int) -> c_int
                );
                real($($argument,)* output.entry, output.buffer, output.buffer_bytes, output.found, output.error)
            }
        }
    };
}

lookup! {
    gethostbyname_r: find_by_name / by_name(name: *const c_char) asks Subject::of_name(name, None)
}
lookup! {
    gethostbyname2_r: find_by_name_and_family / by_name_and_family(name: *const c_char, family: c_int)
    asks Subject::of_name(name, Some(family))
}
lookup! {
    gethostbyaddr_r: find_by_address / by_address(ip: *const c_void, len: socklen_t, family: c_int)
    asks Subject::of_ip(ip, len, family)
}

/// # Safety
/// `output` must be valid for the real call.
unsafe fn find(subject: impl FnOnce() -> Option<Subject>, output: Output, real: impl FnOnce() -> c_int) -> c_int {
    if !wants_a_thread() {
        return handing_off(real);
    }
    let Some(subject) = subject() else { return as_thread(real) };
    let question = Question { subject, buffer_bytes: output.buffer_bytes, misalignment: output.buffer.addr() % WORD };
    let deliver = |reply: &super::Reply| match reply {
        // SAFETY: the reply is to a question with this buffer's size and alignment.
        super::Reply::HostEntry(reply) => unsafe { reply.deliver(output) },
        _ => unreachable!("a reply is of its question's kind"),
    };
    let interrupted = |error| {
        // SAFETY: as the caller promises.
        unsafe {
            *output.found = null_mut();
            *output.error = NETDB_INTERNAL;
        }
        error
    };
    look_up(super::Question::HostEntry(question), deliver, interrupted, real)
}

/// Makes a lookup that asks nobody, for its effect on the caller's resolver settings.
pub(super) fn look_up_a_numeric_host() {
    Question { subject: Subject::Name(c"127.0.0.1".to_owned(), None), buffer_bytes: 256, misalignment: 0 }.ask();
}

impl Subject {
    /// # Safety
    /// `name` must be null or terminated.
    unsafe fn of_name(name: *const c_char, family: Option<c_int>) -> Option<Subject> {
        if name.is_null() {
            return None;
        }
        // SAFETY: as the caller promises.
        let name = unsafe { CStr::from_ptr(name) };
        if is_numeric(name) { None } else { Some(Subject::Name(name.to_owned(), family)) }
    }

    /// # Safety
    /// `ip` must have `len` readable bytes.
    unsafe fn of_ip(ip: *const c_void, len: socklen_t, family: c_int) -> Option<Subject> {
        // SAFETY: each read is of `len` bytes.
        unsafe {
            match (family, len) {
                (libc::AF_INET, 4) => Some(Subject::Address(ip.cast::<[u8; 4]>().read().into())),
                (libc::AF_INET6, 16) => Some(Subject::Address(ip.cast::<[u8; 16]>().read().into())),
                _ => None,
            }
        }
    }
}

impl Question {
    pub(super) fn host(&self) -> Host<'_> {
        match &self.subject {
            Subject::Name(name, _) => Host::Name(name),
            Subject::Address(ip) => Host::Address(*ip),
        }
    }

    pub(super) fn ask(&self) -> Reply {
        const UNWRITTEN: c_int = c_int::MIN;
        let buffer = self.misalignment..self.misalignment + self.buffer_bytes;
        let mut storage = vec![0usize; buffer.end.div_ceil(WORD)];
        // SAFETY: zeros are a valid entry.
        let mut entry: hostent = unsafe { std::mem::zeroed() };
        let mut found = null_mut();
        let mut error = UNWRITTEN;
        let output = Output {
            entry: &raw mut entry,
            buffer: storage.as_mut_ptr().cast::<c_char>().wrapping_add(buffer.start),
            buffer_bytes: self.buffer_bytes,
            found: &raw mut found,
            error: &raw mut error,
        };
        // SAFETY: the output is all ours, a name is terminated, and an address has the length that goes with it.
        let code = unsafe {
            match &self.subject {
                Subject::Name(name, None) => by_name(name.as_ptr(), output),
                Subject::Name(name, Some(family)) => by_name_and_family(name.as_ptr(), *family, output),
                Subject::Address(IpAddr::V4(ip)) => by_address(ip.octets().as_ptr().cast(), 4, libc::AF_INET, output),
                Subject::Address(IpAddr::V6(ip)) => by_address(ip.octets().as_ptr().cast(), 16, libc::AF_INET6, output),
            }
        };
        let entry = if found.is_null() { None } else { Some(entry) };
        Reply { code, error: Some(error).filter(|&error| error != UNWRITTEN), entry, storage, buffer }
    }
}

impl Reply {
    pub(super) fn is_temporary_failure(&self) -> bool {
        self.entry.is_none() && self.error == Some(TRY_AGAIN) && self.code != libc::ERANGE
    }

    /// Copies the buffer to the caller's, and makes the pointers in the copy point into it.
    ///
    /// # Safety
    /// `output` must be valid for the real call, with a buffer of the question's size and alignment.
    unsafe fn deliver(&self, output: Output) -> c_int {
        let ours = self.storage.as_ptr().cast::<c_char>().wrapping_add(self.buffer.start);
        let in_copy = |pointer: *mut c_char| {
            let offset = pointer.addr().wrapping_sub(ours.addr());
            if offset < self.buffer.len() { output.buffer.wrapping_add(offset) } else { pointer }
        };
        let list_in_copy = |list: *mut *mut c_char| {
            let copy = in_copy(list.cast()).cast::<*mut c_char>();
            let mut item = copy;
            // SAFETY: a list ends with a null, and one that has moved is in the caller's buffer.
            unsafe {
                while copy != list && !item.read_unaligned().is_null() {
                    item.write_unaligned(in_copy(item.read_unaligned()));
                    item = item.add(1);
                }
            }
            copy
        };
        // SAFETY: as the caller promises.
        unsafe {
            *output.found = null_mut();
            if let Some(error) = self.error {
                *output.error = error;
            }
            if let Some(entry) = self.entry {
                output.buffer.copy_from_nonoverlapping(ours, self.buffer.len());
                output.entry.write(hostent {
                    h_name: in_copy(entry.h_name),
                    h_aliases: list_in_copy(entry.h_aliases),
                    h_addr_list: list_in_copy(entry.h_addr_list),
                    ..entry
                });
                *output.found = output.entry;
            }
        }
        self.code
    }
}
