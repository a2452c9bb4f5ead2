//! Packets on their way. One that stays on its host arrives at once, as on Linux's loopback.

use super::Network;
use super::connections::EndId;
use super::hosts::{HostId, pair};
use super::log::Fate;
use super::names::Address;
use crate::sched::sim::Place;
use crate::sys::clock::Time;

/// Where a packet comes from, or goes to.
#[derive(Clone, PartialEq)]
pub(super) struct Station {
    pub(super) host: HostId,
    pub(super) address: Address,
}

#[derive(Clone)]
pub(super) struct Packet {
    pub(super) from: Station,
    pub(super) to: Station,
    /// The life of the host that sent it. A crash loses what has yet to arrive.
    sender: Place,
    pub(super) body: Body,
}

#[derive(Clone)]
pub(super) enum Body {
    /// For this end of a connection, which may not exist yet or any more.
    Segment(EndId, Segment),
    Datagram(Vec<u8>),
    /// Says that nothing was bound to a datagram's port.
    Unreachable,
}

#[derive(Clone)]
pub(super) enum Segment {
    /// The three parts of TCP's handshake.
    Connect,
    /// These two name the life of the server that has answered.
    Accept(Place),
    Confirm(Place),
    Data(Vec<u8>),
    /// The reader has taken this many bytes, so that many more may be sent.
    Room(usize),
    /// Asks whether the end is still there.
    Probe,
    Finish,
    Reset,
}

/// Something that is to happen at a set time.
pub(super) enum Due {
    Arrival(Box<Packet>),
    /// What was held on this link goes through, unless it is blocked again.
    Resume([HostId; 2]),
    /// This end tries again to connect, or gives up.
    Retry(EndId),
}

impl Network {
    pub(super) fn schedule(&mut self, time: Time, due: Due) {
        let serial = self.next_serial();
        self.agenda.insert((time, serial), due);
    }

    /// When the courier is next needed.
    pub(in crate::fd::sim) fn next_due(&self) -> Time {
        self.agenda.first_key_value().map_or(Time::NEVER, |((time, _), _)| *time)
    }

    /// Carries out all that is due by `time`.
    pub(in crate::fd::sim) fn advance_to(&mut self, time: Time) {
        self.catch_up(time);
        while let Some(first) = self.agenda.first_entry().filter(|first| first.key().0 <= time) {
            match first.remove() {
                Due::Arrival(packet) => self.reach_link(*packet),
                Due::Resume(link) => self.resume(link),
                Due::Retry(end) => self.retry_connecting(end),
            }
        }
    }

    pub(super) fn packet(&self, from: Station, to: Station, body: Body) -> Packet {
        Packet { sender: self.place_of(from.host), from, to, body }
    }

    /// Sends a packet, which does not arrive before `earliest`. Returns when it is to arrive.
    pub(super) fn transmit(&mut self, packet: Packet, earliest: Time) -> Time {
        if packet.from.host == packet.to.host {
            self.arrive(packet);
            return self.now;
        }
        let arrival = earliest.max(self.now + self.conditions.latency(&mut self.random));
        self.schedule(arrival, Due::Arrival(Box::new(packet)));
        arrival
    }

    /// Sends a datagram, which may arrive late, twice or never.
    pub(super) fn transmit_unreliably(&mut self, packet: Packet) {
        if packet.from.host != packet.to.host {
            if self.is_blocked(packet.from.host, packet.to.host) || self.random.f64() < self.conditions.loss {
                return self.log_packet(&packet, Fate::Lost);
            }
            if self.random.f64() < self.conditions.duplication {
                self.transmit(packet.clone(), Time::ZERO);
            }
        }
        self.transmit(packet, Time::ZERO);
    }

    /// A packet has taken its time, and arrives unless its way is blocked.
    fn reach_link(&mut self, packet: Packet) {
        let link = pair(packet.from.host, packet.to.host);
        let is_blocked = self.is_blocked(packet.from.host, packet.to.host);
        let is_reliable = matches!(packet.body, Body::Segment(..));
        // TCP would draw another reset, by sending again whatever drew this one.
        let is_forgotten = self.has_crashed(packet.sender) && !matches!(packet.body, Body::Segment(_, Segment::Reset));
        if is_forgotten || is_blocked && !is_reliable {
            if let Body::Segment(client, Segment::Accept(_)) = packet.body {
                self.retry_later(client);
            }
            return self.log_packet(&packet, Fate::Lost);
        }
        let must_queue = is_reliable && self.links.get(&link).is_some_and(|link| !link.held.is_empty());
        if !is_blocked && !must_queue {
            return self.arrive(packet);
        }
        self.log_packet(&packet, Fate::Held);
        match packet.body {
            Body::Segment(server, Segment::Connect) => self.give_up_later(server.peer()),
            Body::Segment(client, Segment::Accept(_) | Segment::Reset) => self.give_up_later(client),
            _ => {}
        }
        self.links.entry(link).or_default().held.push_back(packet);
    }

    fn resume(&mut self, link: [HostId; 2]) {
        if self.is_blocked(link[0], link[1]) {
            return;
        }
        let held = self.links.get_mut(&link).map(|link| std::mem::take(&mut link.held));
        for packet in held.unwrap_or_default() {
            self.reach_link(packet);
        }
    }

    fn arrive(&mut self, packet: Packet) {
        if let Body::Segment(server, Segment::Connect) = packet.body
            && !self.is_connecting(server.peer())
        {
            return self.log_packet(&packet, Fate::Lost);
        }
        self.log_packet(&packet, Fate::Arrived);
        let Packet { from, to, body, .. } = packet;
        match body {
            Body::Segment(end, segment) => self.receive_segment(end, segment, from, to),
            Body::Datagram(bytes) => self.receive_datagram(bytes, from, to),
            Body::Unreachable => self.receive_unreachable(&from, &to),
        }
    }
}
