//! The bytes of a `sockaddr`.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{AF_INET, AF_INET6, AF_UNIX, AF_UNSPEC, sa_family_t, sockaddr_in, sockaddr_un};
use rustix::io::{Errno, Result};

use crate::fd::sim::net::Address;

/// None for `AF_UNSPEC`.
pub(super) fn decode(bytes: &[u8]) -> Result<Option<Address>> {
    let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let port = || field(rest, 0).map(u16::from_be_bytes);
    Ok(Some(match c_int::from(sa_family_t::from_ne_bytes(*family)) {
        AF_UNSPEC => return Ok(None),
        AF_INET if bytes.len() < size_of::<sockaddr_in>() => return Err(Errno::INVAL),
        AF_INET => Address::Ip((field::<4>(rest, 2)?, port()?).into()),
        AF_INET6 => Address::Ip((field::<16>(rest, 6)?, port()?).into()),
        AF_UNIX if bytes.len() > size_of::<sockaddr_un>() => return Err(Errno::INVAL),
        AF_UNIX if rest.first() == Some(&0) => Address::Unix(rest.into()),
        AF_UNIX => Address::Unix(rest.split(|&byte| byte == 0).next().unwrap_or_default().into()),
        _ => return Err(Errno::AFNOSUPPORT),
    }))
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}

pub(super) fn encode(address: &Address) -> Vec<u8> {
    let with =
        |family: c_int, fields: &[&[u8]]| [&(family as sa_family_t).to_ne_bytes()[..], &fields.concat()].concat();
    match address {
        Address::Ip(SocketAddr::V4(ip)) => with(AF_INET, &[&ip.port().to_be_bytes(), &ip.ip().octets(), &[0; 8]]),
        Address::Ip(SocketAddr::V6(ip)) => {
            with(AF_INET6, &[&ip.port().to_be_bytes(), &[0; 4], &ip.ip().octets(), &[0; 4]])
        }
        Address::Unix(name) if name.first().is_none_or(|&first| first == 0) => with(AF_UNIX, &[name]),
        Address::Unix(path) => with(AF_UNIX, &[path, &[0]]),
    }
}
