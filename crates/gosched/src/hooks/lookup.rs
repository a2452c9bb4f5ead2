//! The entry points for name lookups. [`crate::lookup`] does the work.

use std::ffi::{c_char, c_int, c_void};

use libc::{addrinfo, hostent, size_t, sockaddr, socklen_t};

use super::sim;
use crate::lookup::host_entries::{self, Output};
use crate::lookup::{addresses, names};

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getaddrinfo(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    unsafe {
        sim::find_addresses(host, service, hints, found).unwrap_or_else(|| addresses::find(host, service, hints, found))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn getnameinfo(
    address: *const sockaddr,
    len: socklen_t,
    host: *mut c_char,
    host_bytes: socklen_t,
    service: *mut c_char,
    service_bytes: socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's, as libc takes them.
    let find = |flags| unsafe { names::find(address, len, host, host_bytes, service, service_bytes, flags) };
    // SAFETY: as above.
    unsafe { sim::find_name(host, host_bytes, flags, find) }.unwrap_or_else(|| find(flags))
}

/// Defines functions that take these arguments, and then the five through which they return a `hostent`.
macro_rules! host_entry_hooks {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $ours:path, or $simulated:path;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            $($argument: $type,)*
            entry: *mut hostent,
            buffer: *mut c_char,
            buffer_bytes: size_t,
            found: *mut *mut hostent,
            error: *mut c_int,
        ) -> c_int {
            // SAFETY: the arguments are the caller's, as libc takes them.
            unsafe {
                let output = Output { entry, buffer, buffer_bytes, found, error };
                $simulated($($argument,)* output).unwrap_or_else(|| $ours($($argument,)* output))
            }
        }
    )*};
}

host_entry_hooks! {
    fn gethostbyname_r(name: *const c_char) = host_entries::find_by_name, or sim::find_entry;
    fn gethostbyname2_r(name: *const c_char, family: c_int) = host_entries::find_by_name_and_family, or sim::find_entry_of_family;
    fn gethostbyaddr_r(ip: *const c_void, len: socklen_t, family: c_int) = host_entries::find_by_address, or sim::find_entry_by_address;
}
