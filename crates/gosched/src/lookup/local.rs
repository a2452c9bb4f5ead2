//! Telling which hosts need no name server. A wrong guess here only picks the wrong queue: libc gives every answer.

use std::ffi::{CStr, c_char, c_int};
use std::net::{IpAddr, Ipv6Addr};

unsafe extern "C" {
    fn inet_aton(text: *const c_char, address: *mut libc::in_addr) -> c_int;
}

/// What a lookup is about.
#[derive(Clone, Copy)]
pub(super) enum Host<'a> {
    Name(&'a CStr),
    Address(IpAddr),
}

impl Host<'_> {
    /// Whether it is `localhost`, or is listed in `/etc/hosts`.
    pub(super) fn is_known_locally(self) -> bool {
        if self.is_named_by("localhost") {
            return true;
        }
        let Ok(hosts) = std::fs::read("/etc/hosts") else { return false };
        let hosts = String::from_utf8_lossy(&hosts);
        let lines = hosts.lines().filter_map(|line| line.split('#').next());
        lines.flat_map(str::split_ascii_whitespace).any(|word| self.is_named_by(word))
    }

    fn is_named_by(self, word: &str) -> bool {
        match self {
            Host::Name(name) => name.to_bytes().eq_ignore_ascii_case(word.as_bytes()),
            Host::Address(address) => word.parse() == Ok(address),
        }
    }
}

/// Whether `getaddrinfo` takes `host` for an address, as it does `127.1` and `fe80::1%lo`.
pub(super) fn is_numeric(host: &CStr) -> bool {
    let Ok(text) = host.to_str() else { return false };
    let without_scope = text.split_once('%').map_or(text, |(address, _)| address);
    if without_scope.parse::<Ipv6Addr>().is_ok() {
        return true;
    }
    let mut address = libc::in_addr { s_addr: 0 };
    // `inet_aton` ignores what follows a space, and `getaddrinfo` does not.
    // SAFETY: the text is terminated, and one address is written.
    !text.contains(char::is_whitespace) && unsafe { inet_aton(host.as_ptr(), &mut address) } != 0
}
