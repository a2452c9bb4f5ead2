//! The ways of saying where to listen.

#![forbid(unsafe_code)]

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6, ToSocketAddrs};

use crate::goroutine::settings::refusal;

/// Where [`serve`](super::serve) listens: what [`TcpListener::bind`](std::net::TcpListener::bind) takes, or a port
/// alone, as `6060`, `"6060"` or `":6060"`, which means loopback, or the URL of any of its pages.
pub trait ListenAddr {
    /// The addresses to try, of which there is at least one.
    #[doc(hidden)]
    fn resolve(&self) -> io::Result<Vec<SocketAddr>>;
}

fn look_up(address: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = address.to_socket_addrs()?.collect();
    if addresses.is_empty() {
        Err(io::Error::new(io::ErrorKind::InvalidInput, "there is no address to listen on"))
    } else {
        Ok(addresses)
    }
}

impl ListenAddr for u16 {
    fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        look_up((Ipv4Addr::LOCALHOST, *self))
    }
}

impl ListenAddr for str {
    fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let text: String = self.to_lowercase().split_whitespace().collect();
        // A URL may name any of the server's pages, as the one that we print does.
        let text = text.trim_start_matches("http://").split(['/', '?', '#']).next().unwrap_or_default();
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let Ok(port) = port.parse::<u16>() else {
            return Err(refusal(
                "the address",
                self,
                "a port up to 65535, or a host and a port such as localhost:6060",
            ));
        };
        if host.is_empty() { port.resolve() } else { look_up(text) }
    }
}

impl ListenAddr for String {
    fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        self.as_str().resolve()
    }
}

impl<T: ListenAddr + ?Sized> ListenAddr for &T {
    fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        T::resolve(self)
    }
}

macro_rules! as_in_std {
    ($($type:ty),*) => {$(
        impl ListenAddr for $type {
            fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
                look_up(self)
            }
        }
    )*};
}

as_in_std!(SocketAddr, SocketAddrV4, SocketAddrV6, [SocketAddr]);
as_in_std!((IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16), (&str, u16), (String, u16));
