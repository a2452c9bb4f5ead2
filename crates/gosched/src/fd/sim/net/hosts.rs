//! Hosts: their names and addresses, the partitions between them, and their crashes.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::Network;
use super::names::Bindings;
use super::packets::{Due, Packet};
use crate::sched::sim::Place;

const FIRST_NAME: &str = "sim-main";
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostId(u32);

pub(super) struct Host {
    name: Arc<str>,
    /// Its latest life.
    place: Place,
    pub(super) bindings: Bindings,
}

pub(super) struct Life {
    host: HostId,
    has_crashed: bool,
}

/// The way between two hosts.
#[derive(Default)]
pub(super) struct Link {
    is_partitioned: bool,
    /// The packets of streams that could not pass, which TCP would go on sending until they did.
    pub(super) held: VecDeque<Packet>,
}

impl HostId {
    pub(crate) fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.0)
    }
}

pub(super) fn pair(a: HostId, b: HostId) -> [HostId; 2] {
    [a.min(b), a.max(b)]
}

/// DNS ignores case and a final dot.
fn is_same_name(a: &str, b: &str) -> bool {
    a.strip_suffix('.').unwrap_or(a).eq_ignore_ascii_case(b.strip_suffix('.').unwrap_or(b))
}

impl Network {
    pub(super) fn add_first_host(&mut self) {
        self.push_host(FIRST_NAME);
    }

    /// The error completes "cannot make a host of this name, since".
    pub(crate) fn add_host(&mut self, name: &str) -> Result<HostId, &'static str> {
        if name.is_empty() || name.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
            return Err("a name must be one word");
        }
        if name.contains(':') || name.chars().all(|letter| letter.is_ascii_digit() || letter == '.') {
            return Err("a name has no port and is not an address. The simulation chooses the address");
        }
        if is_same_name(name, "localhost") {
            return Err("that is what every host calls itself");
        }
        if self.resolve(name).is_some() {
            return Err("this run has one already. Clone its `Host`");
        }
        Ok(self.push_host(name))
    }

    fn push_host(&mut self, name: &str) -> HostId {
        let host = HostId(self.hosts.len() as u32);
        let place = self.begin_life(host);
        self.hosts.push(Host { name: name.into(), place, bindings: Bindings::default() });
        host
    }

    fn begin_life(&mut self, host: HostId) -> Place {
        self.lives.push(Life { host, has_crashed: false });
        Place(self.lives.len() as u32 - 1)
    }

    pub(super) fn host(&mut self, host: HostId) -> &mut Host {
        &mut self.hosts[host.0 as usize]
    }

    pub(super) fn bindings(&self, host: HostId) -> &Bindings {
        &self.hosts[host.0 as usize].bindings
    }

    pub(crate) fn name_of(&self, host: HostId) -> &Arc<str> {
        &self.hosts[host.0 as usize].name
    }

    /// The courier counts as being on the first host, for the sake of wakers that use a socket.
    pub(crate) fn host_at(&self, place: Place) -> HostId {
        self.lives.get(place.0 as usize).map_or(HostId(0), |life| life.host)
    }

    pub(in crate::fd::sim) fn has_crashed(&self, place: Place) -> bool {
        self.lives.get(place.0 as usize).is_some_and(|life| life.has_crashed)
    }

    pub(super) fn place_of(&self, host: HostId) -> Place {
        self.hosts[host.0 as usize].place
    }

    fn is_down(&self, host: HostId) -> bool {
        self.has_crashed(self.place_of(host))
    }

    pub(crate) fn resolve(&self, name: &str) -> Option<Ipv4Addr> {
        if is_same_name(name, "localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let index = self.hosts.iter().position(|host| is_same_name(&host.name, name))?;
        Some(HostId(index as u32).address())
    }

    /// The host that has this address, other than by loopback.
    pub(crate) fn host_with(&self, address: IpAddr) -> Option<HostId> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        let index = address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?;
        ((index as usize) < self.hosts.len()).then_some(HostId(index))
    }

    /// Whether nothing passes between two different hosts just now.
    pub(super) fn is_blocked(&self, a: HostId, b: HostId) -> bool {
        self.is_down(a) || self.is_down(b) || self.links.get(&pair(a, b)).is_some_and(|link| link.is_partitioned)
    }

    pub(crate) fn partition(&mut self, a: HostId, b: HostId) {
        self.note(format!("partition between {} and {}", self.name_of(a), self.name_of(b)));
        self.links.entry(pair(a, b)).or_default().is_partitioned = true;
    }

    pub(crate) fn heal(&mut self, a: HostId, b: HostId) {
        self.note(format!("heal between {} and {}", self.name_of(a), self.name_of(b)));
        if let Some(link) = self.links.get_mut(&pair(a, b)) {
            link.is_partitioned = false;
            self.resume_later(pair(a, b));
        }
    }

    fn resume_later(&mut self, link: [HostId; 2]) {
        let latency = self.conditions.latency(&mut self.random);
        self.schedule(self.now + latency, Due::Resume(link));
    }

    /// Returns the life that has ended, unless the host was down already.
    pub(crate) fn crash(&mut self, host: HostId) -> Option<Place> {
        let place = self.place_of(host);
        if std::mem::replace(&mut self.lives[place.0 as usize].has_crashed, true) {
            return None;
        }
        self.note(format!("{} crashes", self.name_of(host)));
        self.host(host).bindings = Bindings::default();
        self.kill_sockets_on(host);
        Some(place)
    }

    /// Where a goroutine at `caller` starts others on the host. That is its present life, which begins now if it was down.
    pub(crate) fn boot(&mut self, host: HostId, caller: Place) -> Place {
        if self.has_crashed(caller) && self.host_at(caller) == host {
            return caller;
        }
        if self.is_down(host) {
            self.note(format!("{} restarts", self.name_of(host)));
            self.host(host).place = self.begin_life(host);
            let links: Vec<_> = self.links.keys().copied().filter(|link| link.contains(&host)).collect();
            for link in links {
                self.resume_later(link);
            }
            self.probe_connections_to(host);
        }
        self.place_of(host)
    }
}
