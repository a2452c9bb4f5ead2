//! libc's lookups, each with everything that it gives its caller as a value.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libc::hostent;

unsafe extern "C" {
    safe fn __h_errno_location() -> *mut c_int;
    fn gethostbyname_r(
        name: *const c_char,
        entry: *mut hostent,
        buffer: *mut c_char,
        len: usize,
        found: *mut *mut hostent,
        error: *mut c_int,
    ) -> c_int;
    fn gethostbyname2_r(
        name: *const c_char,
        family: c_int,
        entry: *mut hostent,
        buffer: *mut c_char,
        len: usize,
        found: *mut *mut hostent,
        error: *mut c_int,
    ) -> c_int;
    fn gethostbyaddr_r(
        address: *const c_void,
        address_len: libc::socklen_t,
        family: c_int,
        entry: *mut hostent,
        buffer: *mut c_char,
        len: usize,
        found: *mut *mut hostent,
        error: *mut c_int,
    ) -> c_int;
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub code: c_int,
    /// Only after a failure, since a success leaves in them whatever happened on the way.
    pub errno_and_h_errno: Option<[c_int; 2]>,
    pub values: Vec<String>,
}

fn outcome(call: impl FnOnce() -> c_int) -> Outcome {
    unsafe {
        *libc::__errno_location() = 0;
        *__h_errno_location() = 0;
        let code = call();
        let errors = [*libc::__errno_location(), *__h_errno_location()];
        Outcome { code, errno_and_h_errno: Some(errors).filter(|_| code != 0), values: Vec::new() }
    }
}

/// `hints` are the flags, the family and the type of socket.
pub fn addresses(host: Option<&CStr>, service: Option<&CStr>, hints: Option<[c_int; 3]>) -> Outcome {
    let hints = hints.map(|[ai_flags, ai_family, ai_socktype]| libc::addrinfo {
        ai_flags,
        ai_family,
        ai_socktype,
        ..unsafe { std::mem::zeroed() }
    });
    let hints = hints.as_ref().map_or(null(), std::ptr::from_ref);
    let [host, service] = [host, service].map(|text| text.map_or(null(), CStr::as_ptr));
    let mut list = null_mut();
    let mut outcome = outcome(|| unsafe { libc::getaddrinfo(host, service, hints, &mut list) });
    // One entry at a time, which POSIX allows, and spoiling each first, which nobody else may notice.
    while let Some(entry) = unsafe { list.as_mut() } {
        let address = unsafe { std::slice::from_raw_parts_mut(entry.ai_addr.cast::<u8>(), entry.ai_addrlen as usize) };
        let name = unsafe { entry.ai_canonname.as_ref().map(|name| CStr::from_ptr(name)) };
        let numbers = [entry.ai_flags, entry.ai_family, entry.ai_socktype, entry.ai_protocol];
        outcome.values.push(format!("{numbers:?} {address:?} {name:?}"));
        address.fill(0xff);
        let rest = std::mem::replace(&mut entry.ai_next, null_mut());
        unsafe { libc::freeaddrinfo(std::mem::replace(&mut list, rest)) };
    }
    outcome
}

/// The names of port 22 of 127.0.0.`last_byte`.
pub fn names(last_byte: u8, room: [usize; 2], flags: c_int) -> Outcome {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: 22u16.to_be(),
        sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes([127, 0, 0, last_byte]) },
        sin_zero: [0; 8],
    };
    let mut buffers = [[b'.'; 64]; 2];
    let [host, service] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast());
    let mut outcome = outcome(|| unsafe {
        libc::getnameinfo((&raw const address).cast(), 16, host, room[0] as _, service, room[1] as _, flags)
    });
    if outcome.code == 0 {
        // Some versions of glibc pad a name with zeros.
        let name = |buffer: &[u8; 64]| String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap()).into();
        outcome.values = buffers.iter().map(name).collect();
    }
    assert!(buffers.iter().zip(room).all(|(buffer, room)| buffer[room..].iter().all(|&byte| byte == b'.')));
    outcome
}

#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Name(&'static CStr),
    NameIn(&'static CStr, c_int),
    /// The last byte after 127.0.0.
    Address(u8),
}

/// A host's entry, in a buffer of `len` bytes that begins `offset` past a word.
pub fn host_entry(subject: Subject, offset: usize, len: usize) -> Outcome {
    let mut storage = [0usize; 256];
    let buffer = storage.as_mut_ptr().cast::<c_char>().wrapping_add(offset);
    let mut entry: hostent = unsafe { std::mem::zeroed() };
    let mut found = std::ptr::dangling_mut();
    let mut error = 77;
    let mut outcome = outcome(|| unsafe {
        match subject {
            Subject::Name(name) => gethostbyname_r(name.as_ptr(), &mut entry, buffer, len, &mut found, &mut error),
            Subject::NameIn(name, family) => {
                gethostbyname2_r(name.as_ptr(), family, &mut entry, buffer, len, &mut found, &mut error)
            }
            Subject::Address(last_byte) => {
                let ip = [127, 0, 0, last_byte];
                gethostbyaddr_r(ip.as_ptr().cast(), 4, libc::AF_INET, &mut entry, buffer, len, &mut found, &mut error)
            }
        }
    });
    outcome.values.push(format!("error {error}"));
    if found.is_null() {
        return outcome;
    }
    assert_eq!(found, &raw mut entry);
    let own = |pointer: *mut c_char| {
        assert!((buffer..buffer.wrapping_add(len)).contains(&pointer), "it points outside the caller's buffer");
        pointer
    };
    let items = |list: *mut *mut c_char| {
        own(list.cast());
        (0..).map(move |index| unsafe { list.add(index).read_unaligned() }).take_while(|item| !item.is_null()).map(own)
    };
    for name in [own(entry.h_name)].into_iter().chain(items(entry.h_aliases)) {
        outcome.values.push(format!("{:?}", unsafe { CStr::from_ptr(name) }));
    }
    for address in items(entry.h_addr_list) {
        let bytes = unsafe { std::slice::from_raw_parts(address.cast::<u8>(), entry.h_length as usize) };
        outcome.values.push(format!("{} {bytes:?}", entry.h_addrtype));
    }
    outcome
}
