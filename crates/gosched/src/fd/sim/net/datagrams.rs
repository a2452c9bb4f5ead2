//! Datagram sockets. UDP drops what a full receiver has no room for, where a Unix socket makes its sender wait.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::net::Shutdown;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::files::FileId;
use super::log::Fate;
use super::names::Address;
use super::packets::{Body, Station};
use super::sockets::{BROKEN, Family, Socket, State, Style};
use super::{Network, Received, Request, Result, gather, total};

const LARGEST_UDP: usize = 65_507;

/// Roughly what Linux charges to a buffer for each datagram, besides its bytes.
const OVERHEAD: usize = 768;

#[derive(Default)]
pub(super) struct Mailbox {
    queue: VecDeque<(Vec<u8>, Address)>,
    charged: usize,
    peer: Option<Peer>,
    pub(super) error: Option<Errno>,
    has_stopped_reading: bool,
    has_stopped_writing: bool,
    /// The Unix sockets that have sent to it, which must hear when it has room again.
    pub(super) senders: Vec<FileId>,
}

/// Whom a socket has been connected to.
#[derive(Clone)]
enum Peer {
    /// Our own end, and the peer's.
    Udp([Station; 2]),
    Unix(FileId, Address),
}

impl Mailbox {
    pub(super) fn source(&self) -> Option<Address> {
        if let Some(Peer::Udp([own, _])) = &self.peer { Some(own.address.clone()) } else { None }
    }

    pub(super) fn peer_address(&self) -> Option<Address> {
        match self.peer.as_ref()? {
            Peer::Udp([_, peer]) => Some(peer.address.clone()),
            Peer::Unix(_, address) => Some(address.clone()),
        }
    }

    pub(super) fn next_len(&self) -> usize {
        self.queue.front().map_or(0, |(bytes, _)| bytes.len())
    }
}

impl Socket {
    fn mailbox(&self) -> Option<&Mailbox> {
        if let State::Datagrams(mailbox) = &self.state { Some(mailbox) } else { None }
    }

    fn is_full(&self) -> bool {
        self.mailbox().is_some_and(|mailbox| mailbox.charged >= self.options.size(libc::SO_RCVBUF))
    }

    fn is_connected_to(&self, peer: &Station) -> bool {
        self.mailbox().and_then(Mailbox::peer_address).is_some_and(|address| address == peer.address)
    }

    fn unix_name(&self) -> Address {
        self.name.clone().unwrap_or(Address::unbound(Family::Unix))
    }
}

impl Network {
    fn mailbox(&mut self, id: FileId) -> Result<&mut Mailbox> {
        if let State::Datagrams(mailbox) = &mut self.socket(id)?.state { Ok(mailbox) } else { Err(Errno::PROTOTYPE) }
    }

    pub(super) fn pair_mailboxes(&mut self, [first, second]: [FileId; 2]) -> Result<()> {
        self.mailbox(first)?.peer = Some(Peer::Unix(second, Address::unbound(Family::Unix)));
        self.mailbox(second)?.peer = Some(Peer::Unix(first, Address::unbound(Family::Unix)));
        Ok(())
    }

    fn find_peer(&mut self, id: FileId, address: Address) -> Result<Peer> {
        let host = self.socket(id)?.host;
        match &address {
            Address::Ip(target) => Ok(Peer::Udp(self.route(id, *target)?)),
            Address::Unix(path) => Ok(Peer::Unix(self.find_path(host, path, Style::Datagrams)?, address)),
        }
    }

    /// What `connect` does.
    pub(super) fn choose_peer(&mut self, id: FileId, address: Option<Address>) -> Result<()> {
        self.mailbox(id)?.peer = address.map(|address| self.find_peer(id, address)).transpose()?;
        Ok(())
    }

    pub(super) fn mailbox_readiness(&self, mailbox: &Mailbox) -> PollFlags {
        let is_held_back = match mailbox.peer {
            Some(Peer::Unix(peer, _)) => self.socket_if_open(peer).is_some_and(Socket::is_full),
            _ => false,
        };
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !mailbox.queue.is_empty() || mailbox.has_stopped_reading);
        flags.set(PollFlags::OUT, !is_held_back);
        flags.set(PollFlags::RDHUP, mailbox.has_stopped_reading);
        flags.set(PollFlags::HUP, mailbox.has_stopped_reading && mailbox.has_stopped_writing);
        flags.set(PollFlags::ERR, mailbox.error.is_some());
        flags
    }

    pub(super) fn send_datagram(&mut self, id: FileId, buffers: &[IoSlice<'_>], to: Option<Address>) -> Result<usize> {
        let len = total(buffers);
        let socket = self.socket(id)?;
        let is_unix = socket.family == Family::Unix;
        if len > if is_unix { socket.options.size(libc::SO_SNDBUF) } else { LARGEST_UDP } {
            return Err(Errno::MSGSIZE);
        }
        let peer = match to {
            Some(Address::Ip(target)) if target.port() == 0 => return Err(Errno::INVAL),
            Some(address) => self.find_peer(id, address)?,
            None => self.mailbox(id)?.peer.clone().ok_or(if is_unix { Errno::NOTCONN } else { Errno::DESTADDRREQ })?,
        };
        let mailbox = self.mailbox(id)?;
        if let Some(error) = mailbox.error.take() {
            return Err(error);
        }
        if mailbox.has_stopped_writing {
            return Err(Errno::PIPE);
        }
        let bytes = gather(buffers, len);
        match peer {
            Peer::Udp([from, to]) => self.transmit_unreliably(self.packet(from, to, Body::Datagram(bytes))),
            Peer::Unix(receiver, _) => self.send_unix_datagram(id, receiver, bytes)?,
        }
        Ok(len)
    }

    fn send_unix_datagram(&mut self, id: FileId, to: FileId, bytes: Vec<u8>) -> Result<()> {
        let sender = self.socket(id)?;
        let from = Station { host: sender.host, address: sender.unix_name() };
        let receiver = self.socket(to).map_err(|_| Errno::CONNREFUSED)?;
        let station = Station { host: receiver.host, address: receiver.unix_name() };
        let is_full = receiver.is_full();
        let mailbox = self.mailbox(to)?;
        if matches!(mailbox.peer, Some(Peer::Unix(chosen, _)) if chosen != id) {
            return Err(Errno::PERM);
        }
        if mailbox.has_stopped_reading {
            return Err(Errno::PIPE);
        }
        if !mailbox.senders.contains(&id) {
            mailbox.senders.push(id);
        }
        if is_full {
            return Err(Errno::AGAIN);
        }
        self.log_packet(&self.packet(from.clone(), station, Body::Datagram(bytes.clone())), Fate::Arrived);
        self.post(to, bytes, from.address);
        Ok(())
    }

    pub(super) fn receive_datagram(&mut self, bytes: Vec<u8>, from: Station, to: Station) {
        let is_unconnected = |socket: &Socket| socket.mailbox().is_some_and(|mailbox| mailbox.peer.is_none());
        let connected = self.find_port([&from, &to], Style::Datagrams, |socket| socket.is_connected_to(&from));
        match connected.or_else(|| self.find_port([&from, &to], Style::Datagrams, is_unconnected)) {
            Some(id) if self.socket_if_open(id).is_some_and(Socket::is_full) => {
                self.note(format!("{}:{} is full, and drops it", self.name_of(to.host), to.address.port_or_path()));
            }
            Some(id) => self.post(id, bytes, from.address),
            None => self.transmit_unreliably(self.packet(to, from, Body::Unreachable)),
        }
    }

    /// Only a connected socket hears of it.
    pub(super) fn receive_unreachable(&mut self, from: &Station, to: &Station) {
        if let Some(id) = self.find_port([from, to], Style::Datagrams, |socket| socket.is_connected_to(from))
            && let Ok(mailbox) = self.mailbox(id)
        {
            mailbox.error = Some(Errno::CONNREFUSED);
            self.notify(id, PollFlags::ERR);
        }
    }

    fn post(&mut self, id: FileId, bytes: Vec<u8>, from: Address) {
        if let Ok(mailbox) = self.mailbox(id) {
            mailbox.charged += bytes.len() + OVERHEAD;
            mailbox.queue.push_back((bytes, from));
            self.notify(id, PollFlags::IN);
        }
    }

    pub(super) fn take_datagram(&mut self, id: FileId, request: Request) -> Result<Received> {
        let is_blocking = !self.file(id)?.is_non_blocking;
        let socket = self.socket(id)?;
        let family = socket.family;
        let was_full = socket.is_full();
        let mailbox = self.mailbox(id)?;
        if let Some(error) = mailbox.error.take() {
            return Err(error);
        }
        let next = if request.peeks { mailbox.queue.front().cloned() } else { mailbox.queue.pop_front() };
        let Some((bytes, from)) = next else {
            return if mailbox.has_stopped_reading && is_blocking {
                Ok(Received::default())
            } else {
                Err(Errno::AGAIN)
            };
        };
        if !request.peeks {
            mailbox.charged -= bytes.len() + OVERHEAD;
            if was_full {
                let senders = mailbox.senders.clone();
                self.release_senders(senders);
            }
        }
        Ok(Received::of_message(bytes, request.len, Some(from.shown_by(family))))
    }

    /// Has Unix sockets that were waiting for another one try again.
    pub(super) fn release_senders(&mut self, senders: Vec<FileId>) {
        for sender in senders {
            self.notify(sender, PollFlags::OUT);
        }
    }

    /// UDP reports that it has no peer, and is shut down all the same.
    pub(super) fn shut_down_mailbox(&mut self, id: FileId, how: Shutdown) -> Result<()> {
        let is_unix = self.socket(id)?.family == Family::Unix;
        let mailbox = self.mailbox(id)?;
        mailbox.has_stopped_reading |= how != Shutdown::Write;
        mailbox.has_stopped_writing |= how != Shutdown::Read;
        let result = if is_unix || mailbox.peer.is_some() { Ok(()) } else { Err(Errno::NOTCONN) };
        self.notify(id, BROKEN);
        result
    }
}
