//! Addresses, and which socket has bound which. Each host has its own ports, and its own Unix sockets.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::files::{FileId, Kind};
use super::hosts::HostId;
use super::nodes::{self, NodeId};
use super::packets::Station;
use super::sockets::{Family, Socket, State, Style};
use super::{Network, Result, log};

/// The ports that Linux hands out by default.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

#[derive(Clone, PartialEq)]
pub(crate) enum Address {
    /// Inside the network, an IPv4 address is never in its IPv6 form.
    Ip(SocketAddr),
    /// Empty for no name. An abstract one begins with a zero.
    Unix(Arc<[u8]>),
}

#[derive(Default)]
pub(super) struct Bindings {
    ports: BTreeMap<(Style, u16), Vec<FileId>>,
    abstract_names: BTreeMap<Arc<[u8]>, FileId>,
    nodes: BTreeMap<NodeId, FileId>,
    ports_tried: usize,
}

impl Address {
    pub(super) fn unbound(family: Family) -> Address {
        match family {
            Family::V4 => Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()),
            Family::V6 => Address::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Family::Unix => Address::Unix(Arc::default()),
        }
    }

    pub(in crate::fd::sim) fn is_unnamed(&self) -> bool {
        matches!(self, Address::Unix(path) if path.is_empty())
    }

    /// The network's form of an address that a socket of this family has been given.
    pub(super) fn accepted_by(self, family: Family) -> Result<Address> {
        match (family, self) {
            (Family::V4, Address::Ip(SocketAddr::V6(_))) | (Family::V4 | Family::V6, Address::Unix(_)) => {
                Err(Errno::AFNOSUPPORT)
            }
            (Family::Unix, Address::Ip(_)) => Err(Errno::INVAL),
            (_, Address::Ip(address)) => Ok(Address::Ip((address.ip().to_canonical(), address.port()).into())),
            (_, path) => Ok(path),
        }
    }

    /// The form in which a socket of this family reports it.
    pub(super) fn shown_by(self, family: Family) -> Address {
        match (family, self) {
            (Family::V6, Address::Ip(SocketAddr::V4(address))) => {
                Address::Ip((address.ip().to_ipv6_mapped(), address.port()).into())
            }
            (_, address) => address,
        }
    }

    pub(super) fn port_or_path(&self) -> String {
        match self {
            Address::Ip(address) => address.port().to_string(),
            Address::Unix(path) if path.is_empty() => "(unnamed)".to_owned(),
            Address::Unix(path) => log::escape(path),
        }
    }
}

impl Socket {
    fn bound_ip(&self) -> Option<IpAddr> {
        if let Some(Address::Ip(address)) = &self.name { Some(address.ip()) } else { None }
    }

    /// Whether, if it were bound to `bound`, it would get what is sent to `target`.
    fn covers(&self, bound: IpAddr, target: IpAddr) -> bool {
        match bound {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => target.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
                target.is_ipv6() || !self.options.is_on(libc::IPPROTO_IPV6, libc::IPV6_V6ONLY)
            }
            _ => bound == target,
        }
    }

    /// Whether it may not be bound to `ip`, with the same port as `other`.
    fn clashes(&self, ip: IpAddr, other: &Socket) -> bool {
        let both_have = |name| [self, other].iter().all(|socket| socket.options.is_on(libc::SOL_SOCKET, name));
        let is_listening = matches!(other.state, State::Listening(_));
        let may_share = both_have(libc::SO_REUSEPORT) || both_have(libc::SO_REUSEADDR) && !is_listening;
        !may_share && other.bound_ip().is_some_and(|others| self.covers(ip, others) || other.covers(others, ip))
    }
}

impl Network {
    pub(super) fn socket_if_open(&self, id: FileId) -> Option<&Socket> {
        if let Kind::Socket(socket) = &self.files.get(&id)?.kind { Some(socket) } else { None }
    }

    /// The sockets that have bound a port, oldest first.
    fn holders(&self, host: HostId, style: Style, port: u16) -> impl Iterator<Item = (FileId, &Socket)> {
        let holders = self.bindings(host).ports.get(&(style, port)).into_iter().flatten();
        holders.filter_map(|&id| Some((id, self.socket_if_open(id)?)))
    }

    /// Fails if another socket stands in the way of this one's having the address.
    pub(super) fn check_port(&self, id: FileId, address: SocketAddr) -> Result<()> {
        let socket = self.socket_if_open(id).ok_or(Errno::NOTSOCK)?;
        let mut holders = self.holders(socket.host, socket.style, address.port());
        let is_taken = holders.any(|(holder, other)| holder != id && socket.clashes(address.ip(), other));
        if is_taken { Err(Errno::ADDRINUSE) } else { Ok(()) }
    }

    pub(in crate::fd::sim) fn bind(&mut self, id: FileId, address: Address) -> Result<()> {
        let socket = self.live_socket(id)?;
        let address = address.accepted_by(socket.family)?;
        if socket.name.is_some() {
            return Err(Errno::INVAL);
        }
        let Socket { host, style, .. } = *socket;
        let name = match address {
            Address::Ip(address) => Address::Ip(self.bind_port(id, host, style, address)?),
            Address::Unix(path) => Address::Unix(self.bind_path(id, host, path)?),
        };
        self.socket(id)?.name = Some(name);
        Ok(())
    }

    fn bind_port(&mut self, id: FileId, host: HostId, style: Style, mut address: SocketAddr) -> Result<SocketAddr> {
        let ip = address.ip();
        if !ip.is_unspecified() && !ip.is_loopback() && ip != host.address() {
            return Err(Errno::ADDRNOTAVAIL);
        }
        if address.port() == 0 {
            address.set_port(self.host(host).bindings.free_port(style).ok_or(Errno::ADDRINUSE)?);
        }
        self.check_port(id, address)?;
        self.host(host).bindings.ports.entry((style, address.port())).or_default().push(id);
        Ok(address)
    }

    fn bind_path(&mut self, id: FileId, host: HostId, mut path: Arc<[u8]>) -> Result<Arc<[u8]>> {
        if path.is_empty() {
            // Linux makes up an abstract name.
            path = format!("\0{:05x}", self.next_serial()).as_bytes().into();
        }
        if path[0] != 0 {
            let node = self.nodes.make(&path)?;
            self.host(host).bindings.nodes.insert(node, id);
        } else if self.bindings(host).abstract_names.contains_key(&path) {
            return Err(Errno::ADDRINUSE);
        } else {
            self.host(host).bindings.abstract_names.insert(path.clone(), id);
        }
        Ok(path)
    }

    /// Gives an IP socket a port, unless it has one.
    pub(super) fn bind_if_unbound(&mut self, id: FileId) -> Result<()> {
        let socket = self.socket(id)?;
        if socket.name.is_some() || socket.family == Family::Unix {
            return Ok(());
        }
        let anywhere = Address::unbound(socket.family);
        self.bind(id, anywhere)
    }

    pub(super) fn unbind(&mut self, id: FileId, socket: &Socket) {
        let bindings = &mut self.host(socket.host).bindings;
        match &socket.name {
            Some(Address::Ip(address)) => {
                let key = (socket.style, address.port());
                let Some(holders) = bindings.ports.get_mut(&key) else { return };
                holders.retain(|&holder| holder != id);
                if holders.is_empty() {
                    bindings.ports.remove(&key);
                }
            }
            Some(Address::Unix(path)) if bindings.abstract_names.get(path) == Some(&id) => {
                bindings.abstract_names.remove(path);
            }
            _ => {}
        }
    }

    /// The socket with this path, which must be of this style.
    pub(super) fn find_path(&self, host: HostId, path: &[u8], style: Style) -> Result<FileId> {
        let Bindings { abstract_names, nodes, .. } = self.bindings(host);
        let bound = if path.first() == Some(&0) { abstract_names.get(path) } else { nodes.get(&nodes::find(path)?) };
        let id = *bound.ok_or(Errno::CONNREFUSED)?;
        let socket = self.socket_if_open(id).ok_or(Errno::CONNREFUSED)?;
        if socket.style == style { Ok(id) } else { Err(Errno::PROTOTYPE) }
    }

    /// The socket that gets what `from` sends to a port, among those that `suit`.
    pub(super) fn find_port(
        &self,
        [from, to]: [&Station; 2],
        style: Style,
        suits: impl Fn(&Socket) -> bool,
    ) -> Option<FileId> {
        let (Address::Ip(source), Address::Ip(target)) = (&from.address, &to.address) else { return None };
        let is_exact = |socket: &Socket| socket.bound_ip() == Some(target.ip());
        let is_reached = |socket: &Socket| socket.bound_ip().is_some_and(|bound| socket.covers(bound, target.ip()));
        let holders = self.holders(to.host, style, target.port());
        let mut found: Vec<_> = holders.filter(|(_, socket)| is_reached(socket) && suits(socket)).collect();
        if found.iter().any(|(_, socket)| is_exact(socket)) {
            found.retain(|(_, socket)| is_exact(socket));
        }
        let &(newest, socket) = found.last()?;
        if !socket.options.is_on(libc::SOL_SOCKET, libc::SO_REUSEPORT) {
            return Some(newest);
        }
        // A sender keeps to one of the group, which the seed chooses.
        let sender = u64::from(from.host.address().to_bits()) << 16 | u64::from(source.port());
        Some(found[Rng::with_seed(self.salt ^ sender).fork().usize(..found.len())].0)
    }

    /// The two ends of the way from an IP socket to `target`. It gives the socket a port if it has none.
    pub(super) fn route(&mut self, id: FileId, mut target: SocketAddr) -> Result<[Station; 2]> {
        self.bind_if_unbound(id)?;
        let socket = self.socket(id)?;
        let own = socket.host;
        let Some(Address::Ip(mut source)) = socket.name else { return Err(Errno::INVAL) };
        let loopback: IpAddr = if target.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        if target.ip().is_unspecified() {
            target.set_ip(loopback);
        }
        let is_loopback = target.ip().is_loopback();
        let host = if is_loopback { own } else { self.host_with(target.ip()).ok_or(Errno::NETUNREACH)? };
        if source.ip().is_unspecified() {
            source.set_ip(if is_loopback { loopback } else { own.address().into() });
        }
        if source.ip().is_loopback() && host != own {
            return Err(Errno::INVAL);
        }
        Ok([Station { host: own, address: Address::Ip(source) }, Station { host, address: Address::Ip(target) }])
    }
}

impl Bindings {
    fn free_port(&mut self, style: Style) -> Option<u16> {
        for _ in EPHEMERAL {
            let port = EPHEMERAL.start() + (self.ports_tried % EPHEMERAL.len()) as u16;
            self.ports_tried += 1;
            if !self.ports.contains_key(&(style, port)) {
                return Some(port);
            }
        }
        None
    }
}
