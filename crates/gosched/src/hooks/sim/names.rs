//! Name lookups among a simulation's hosts. libc is given only numeric addresses, for which it asks nobody.
//!
//! Each unsafe function here needs its arguments to be valid for the call that it stands for, and gives None outside a
//! simulation.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::{IpAddr, Ipv6Addr};
use std::ptr::null_mut;

use libc::{addrinfo, hostent, socklen_t};

use super::escape::{self, Verdict};
use super::network::in_simulation;
use crate::context::Interrupt;
use crate::fd::sim::kernel;
use crate::lookup::host_entries::{self, Output};
use crate::lookup::{__h_errno_location, addresses};
use crate::sched::as_thread;
use crate::sched::sim::{self, Escape};
use crate::sys::errno::fail;
use crate::sys::real::real;

/// Values of `h_errno`.
const NETDB_INTERNAL: c_int = -1;
const HOST_NOT_FOUND: c_int = 1;

/// The address of the host with this name or address, as text.
unsafe fn resolve(name: *const c_char, family: c_int) -> Option<CString> {
    // SAFETY: as the caller promises.
    let name = unsafe { CStr::from_ptr(name.as_ref()?) }.to_str().ok()?;
    let address =
        match name.parse().ok().or_else(|| kernel::with(|kernel| kernel.net.resolve(name))?.map(IpAddr::V4))? {
            address if family == libc::AF_INET6 && address.is_loopback() => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
    CString::new(address.to_string()).ok()
}

pub(crate) unsafe fn find_addresses(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> Option<c_int> {
    if !sim::is_active() {
        return None;
    }
    // SAFETY: as the caller promises, and zero is valid for hints. libc's list has its names in blocks of their own.
    unsafe {
        let given = hints.as_ref().copied().unwrap_or(std::mem::zeroed());
        // `AI_ADDRCONFIG` would depend on the real machine's addresses.
        let hints = addrinfo { ai_flags: given.ai_flags & !libc::AI_ADDRCONFIG | libc::AI_NUMERICHOST, ..given };
        let find = |host| as_thread(|| addresses::find(host, service, &hints, found));
        let as_number = find(host);
        if as_number != libc::EAI_NONAME || host.is_null() || given.ai_flags & libc::AI_NUMERICHOST != 0 {
            return Some(as_number);
        }
        if let Some(error) = Interrupt::with_current(|interrupt| interrupt?.error()) {
            fail::<c_int>(error.errno());
            return Some(libc::EAI_SYSTEM);
        }
        let code = resolve(host, given.ai_family).map_or(libc::EAI_NONAME, |address| find(address.as_ptr()));
        if code == 0 && !(**found).ai_canonname.is_null() {
            libc::free(std::mem::replace(&mut (**found).ai_canonname, libc::strdup(host)).cast());
        }
        Some(code)
    }
}

/// `getnameinfo`, which `find` calls with the flags that it is given.
pub(crate) unsafe fn find_name(
    host: *mut c_char,
    room: socklen_t,
    flags: c_int,
    find: impl FnOnce(c_int) -> c_int,
) -> Option<c_int> {
    if !sim::is_active() {
        return None;
    }
    let code = as_thread(|| find(flags & !libc::NI_NAMEREQD | libc::NI_NUMERICHOST));
    if code != 0 || host.is_null() || room == 0 || flags & libc::NI_NUMERICHOST != 0 {
        return Some(code);
    }
    // SAFETY: libc has just put an address there.
    let address = unsafe { CStr::from_ptr(host) }.to_str().ok().and_then(|text| text.parse::<IpAddr>().ok());
    let name = address.and_then(|address| match address.to_canonical().is_loopback() {
        true => Some("localhost".into()),
        false => kernel::with(|kernel| Some(kernel.net.name_of(kernel.net.host_with(address)?).clone()))?,
    });
    Some(match name {
        // SAFETY: as the caller promises.
        Some(name) if unsafe { put_name(&name, host, room as usize) } => 0,
        Some(_) => libc::EAI_OVERFLOW,
        None if flags & libc::NI_NAMEREQD != 0 => libc::EAI_NONAME,
        None => 0,
    })
}

/// False if it does not fit.
unsafe fn put_name(name: &str, to: *mut c_char, room: usize) -> bool {
    if name.len() >= room {
        return false;
    }
    // SAFETY: as the caller promises, there is that much room.
    unsafe {
        to.copy_from_nonoverlapping(name.as_ptr().cast(), name.len());
        to.add(name.len()).write(0);
    }
    true
}

pub(crate) unsafe fn find_entry(name: *const c_char, output: Output) -> Option<c_int> {
    // SAFETY: as the caller promises.
    unsafe { find_entry_of_family(name, libc::AF_INET, output) }
}

pub(crate) unsafe fn find_entry_of_family(name: *const c_char, family: c_int, output: Output) -> Option<c_int> {
    if !sim::is_active() {
        return None;
    }
    // SAFETY: as the caller promises.
    unsafe {
        let Some(address) = resolve_in_family(name, family) else {
            *output.found = null_mut();
            *output.error = HOST_NOT_FOUND;
            return Some(0);
        };
        Some(as_thread(|| host_entries::find_by_name_and_family(address.as_ptr(), family, output)))
    }
}

/// libc would take an address of the other family for a name, and ask a server.
unsafe fn resolve_in_family(name: *const c_char, family: c_int) -> Option<CString> {
    // SAFETY: as the caller promises.
    unsafe { resolve(name, family) }.filter(|address| address.as_bytes().contains(&b':') == (family == libc::AF_INET6))
}

pub(crate) unsafe fn find_entry_by_address(_: *const c_void, _: socklen_t, _: c_int, output: Output) -> Option<c_int> {
    refusal::<c_int>("`gethostbyaddr`")?;
    // SAFETY: as the caller promises.
    unsafe {
        *output.found = null_mut();
        *output.error = NETDB_INTERNAL;
    }
    Some(libc::EPERM)
}

/// `gethostbyname2`.
unsafe fn find_static_entry(name: *const c_char, family: c_int) -> *mut hostent {
    // SAFETY: as the caller promises. That is its signature, and `h_errno` is the caller's own.
    unsafe {
        let Some(address) = resolve_in_family(name, family) else {
            *__h_errno_location() = HOST_NOT_FOUND;
            return null_mut();
        };
        real!(gethostbyname2(*const c_char, c_int) -> *mut hostent)(address.as_ptr(), family)
    }
}

/// Fails the caller's run, if it has one, for a call that would ask a real name server.
fn refusal<T: From<i8>>(what: &'static str) -> Option<T> {
    (escape::attempt(Escape::NotSimulated(what)) == Verdict::Refused).then(|| fail(libc::EPERM))
}

const QUERY: &str = "a DNS query of its own, as `res_query` makes";

in_simulation! {
    fn gethostname(to: *mut c_char, room: usize) -> c_int =
        kernel::with(|kernel| kernel.net.name_of(kernel.net.host_at(sim::place())).clone())
            .map(|name| if put_name(&name, to, room) { 0 } else { fail(libc::ENAMETOOLONG) });
    fn gethostbyname(name: *const c_char) -> *mut hostent = Some(find_static_entry(name, libc::AF_INET));
    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut hostent = Some(find_static_entry(name, family));
    fn gethostbyaddr(ip: *const c_void, len: socklen_t, family: c_int) -> *mut hostent =
        refusal::<c_int>("`gethostbyaddr`").map(|_| null_mut());
    fn getaddrinfo_a(mode: c_int, list: *mut c_void, count: c_int, event: *mut c_void) -> c_int =
        refusal::<c_int>("`getaddrinfo_a`").map(|_| libc::EAI_SYSTEM);
    fn res_query(name: *const c_char, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = refusal(QUERY);
    fn res_search(name: *const c_char, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int = refusal(QUERY);
    fn res_send(query: *const u8, len: c_int, answer: *mut u8, room: c_int) -> c_int = refusal(QUERY);
    fn res_nquery(state: *mut c_void, name: *const c_char, class: c_int, kind: c_int, answer: *mut u8, room: c_int)
        -> c_int = refusal(QUERY);
    fn res_nsearch(state: *mut c_void, name: *const c_char, class: c_int, kind: c_int, answer: *mut u8, room: c_int)
        -> c_int = refusal(QUERY);
    fn res_nsend(state: *mut c_void, query: *const u8, len: c_int, answer: *mut u8, room: c_int) -> c_int = refusal(QUERY);
}
