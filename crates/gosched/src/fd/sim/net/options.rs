//! Socket options. Any can be set and read back, though only those that the other files ask about have an effect.

use std::collections::BTreeMap;
use std::ffi::c_int;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_SOCKET};
use rustix::io::Errno;

use super::files::FileId;
use super::sockets::{Family, Socket, State, Style};
use super::{Network, Result};

/// Linux's default for a buffer that it does not tune.
const DEFAULT_BUFFER: c_int = 212_992;
/// What Linux tunes a TCP socket's send buffer to on loopback.
const TCP_SEND_BUFFER: c_int = 2_626_560;
const SMALLEST_BUFFER: c_int = 2304;
const LARGEST_BUFFER: c_int = 8 << 20;

const LONGEST_VALUE: usize = size_of::<libc::timeval>();

/// An option's bytes.
#[derive(Clone, Copy)]
pub(in crate::fd::sim) struct Value {
    bytes: [u8; LONGEST_VALUE],
    len: usize,
}

#[derive(Clone, Default)]
pub(super) struct Options(BTreeMap<(c_int, c_int), Value>);

impl Value {
    pub(in crate::fd::sim) fn new(given: &[u8]) -> Value {
        let mut value = Value::zeros(given.len().min(LONGEST_VALUE));
        value.bytes[..value.len].copy_from_slice(&given[..value.len]);
        value
    }

    fn zeros(len: usize) -> Value {
        Value { bytes: [0; _], len }
    }

    fn of(number: c_int) -> Value {
        Value::new(&number.to_ne_bytes())
    }

    pub(in crate::fd::sim) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The `int` at this index.
    fn number(self, index: usize) -> c_int {
        c_int::from_ne_bytes(self.bytes.as_chunks().0[index])
    }
}

impl Options {
    pub(super) fn new(family: Family, style: Style) -> Options {
        let is_tcp = family != Family::Unix && style == Style::Stream;
        Options(is_tcp.then_some(((SOL_SOCKET, libc::SO_SNDBUF), Value::of(TCP_SEND_BUFFER))).into_iter().collect())
    }

    fn get(&self, level: c_int, name: c_int) -> Value {
        self.0.get(&(level, name)).copied().unwrap_or_else(|| match (level, name) {
            (SOL_SOCKET, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO) => Value::zeros(size_of::<libc::timeval>()),
            (SOL_SOCKET, libc::SO_LINGER) => Value::zeros(size_of::<libc::linger>()),
            (SOL_SOCKET, libc::SO_SNDBUF | libc::SO_RCVBUF) => Value::of(DEFAULT_BUFFER),
            (SOL_SOCKET, libc::SO_RCVLOWAT) => Value::of(1),
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS) => Value::of(64),
            (SOL_SOCKET, libc::SO_BINDTODEVICE) => Value::zeros(0),
            (IPPROTO_TCP, libc::TCP_MAXSEG) => Value::of(1448),
            (IPPROTO_TCP, libc::TCP_KEEPIDLE) => Value::of(7200),
            (IPPROTO_TCP, libc::TCP_KEEPINTVL) => Value::of(75),
            (IPPROTO_TCP, libc::TCP_KEEPCNT) => Value::of(9),
            _ => Value::of(0),
        })
    }

    pub(super) fn is_on(&self, level: c_int, name: c_int) -> bool {
        self.get(level, name).number(0) != 0
    }

    /// `SO_SNDBUF`, `SO_RCVBUF` or `SO_RCVLOWAT`.
    pub(super) fn size(&self, name: c_int) -> usize {
        self.get(SOL_SOCKET, name).number(0).max(1) as usize
    }

    /// Whether `SO_LINGER` is on with no time, so that closing resets the peer.
    pub(super) fn aborts_on_close(&self) -> bool {
        let linger = self.get(SOL_SOCKET, libc::SO_LINGER);
        linger.number(0) != 0 && linger.number(1) == 0
    }
}

impl Socket {
    /// Fails for an option that is not for this kind of socket, or that would change what a call means.
    fn check_option(&self, level: c_int, name: c_int) -> Result<()> {
        match (level, name) {
            (SOL_SOCKET, libc::SO_MEMINFO | libc::SO_ZEROCOPY | libc::SO_TIMESTAMPING) => Err(Errno::NOPROTOOPT),
            (SOL_SOCKET, _) => Ok(()),
            _ if self.family == Family::Unix => Err(Errno::OPNOTSUPP),
            (IPPROTO_TCP, libc::TCP_ULP | libc::TCP_INFO | libc::TCP_FASTOPEN_CONNECT) => Err(Errno::NOPROTOOPT),
            (IPPROTO_TCP, _) if self.style != Style::Stream => Err(Errno::NOPROTOOPT),
            (IPPROTO_UDP, _) => Err(Errno::NOPROTOOPT),
            (IPPROTO_IPV6, _) if self.family != Family::V6 => Err(Errno::NOPROTOOPT),
            _ => Ok(()),
        }
    }

    fn protocol(&self) -> c_int {
        match (self.family, self.style) {
            (Family::Unix, _) => 0,
            (_, Style::Datagrams) => IPPROTO_UDP,
            _ => IPPROTO_TCP,
        }
    }
}

impl Network {
    pub(in crate::fd::sim) fn option(&mut self, id: FileId, level: c_int, name: c_int) -> Result<Value> {
        let socket = self.socket(id)?;
        socket.check_option(level, name)?;
        Ok(match (level, name) {
            (SOL_SOCKET, libc::SO_TYPE) => Value::of(socket.style as c_int),
            (SOL_SOCKET, libc::SO_DOMAIN) => Value::of(socket.family as c_int),
            (SOL_SOCKET, libc::SO_PROTOCOL) => Value::of(socket.protocol()),
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => Value::of(matches!(socket.state, State::Listening(_)).into()),
            (SOL_SOCKET, libc::SO_ERROR) => Value::of(self.take_error(id).map_or(0, Errno::raw_os_error)),
            (SOL_SOCKET, libc::SO_PEERCRED) => {
                let ids =
                    [std::process::id(), rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
                Value::new(ids.map(u32::to_ne_bytes).as_flattened())
            }
            _ => socket.options.get(level, name),
        })
    }

    pub(in crate::fd::sim) fn set_option(
        &mut self,
        id: FileId,
        level: c_int,
        name: c_int,
        mut value: Value,
    ) -> Result<()> {
        let socket = self.socket(id)?;
        socket.check_option(level, name)?;
        if level == SOL_SOCKET && value.len < Options::default().get(level, name).len {
            return Err(Errno::INVAL);
        }
        if (level, name) == (IPPROTO_IP, libc::IP_TTL) && !matches!(value.number(0), -1 | 1..=255) {
            return Err(Errno::INVAL);
        }
        let is_buffer = level == SOL_SOCKET && matches!(name, libc::SO_SNDBUF | libc::SO_RCVBUF);
        if is_buffer {
            // Linux doubles it, for its own overhead.
            value = Value::of(value.number(0).saturating_mul(2).clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
        }
        socket.options.0.insert((level, name), value);
        if let State::Connected(end) = socket.state
            && (is_buffer || (level, name) == (SOL_SOCKET, libc::SO_RCVLOWAT))
        {
            let options = socket.options.clone();
            self.resize(end, &options);
        }
        Ok(())
    }
}
