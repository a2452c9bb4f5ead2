//! The calls on a socket, each of which goes on to the file for that kind of socket.

use std::io::IoSlice;
use std::net::Shutdown;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::connections::{EndId, Listener};
use super::datagrams::Mailbox;
use super::files::{FileId, Kind};
use super::hosts::HostId;
use super::names::Address;
use super::options::Options;
use super::{Network, Received, Request, Result};
use crate::sched::sim::Place;

/// The events of a socket that has been cut off, or whose connection has failed.
pub(super) const BROKEN: PollFlags =
    PollFlags::IN.union(PollFlags::OUT).union(PollFlags::RDHUP).union(PollFlags::HUP).union(PollFlags::ERR);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(in crate::fd::sim) enum Family {
    V4 = libc::AF_INET,
    V6 = libc::AF_INET6,
    Unix = libc::AF_UNIX,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i32)]
pub(in crate::fd::sim) enum Style {
    Stream = libc::SOCK_STREAM,
    Datagrams = libc::SOCK_DGRAM,
    /// A Unix connection that keeps the edges of its messages.
    Records = libc::SOCK_SEQPACKET,
}

pub(super) struct Socket {
    pub(super) family: Family,
    pub(super) style: Style,
    pub(super) host: HostId,
    pub(super) options: Options,
    /// What it has been bound to.
    pub(super) name: Option<Address>,
    pub(super) state: State,
}

pub(super) enum State {
    /// It may yet listen or connect. It has an error to report if it has given up a live connection.
    Idle(Option<Errno>),
    Listening(Listener),
    /// Or connecting, or no longer connected.
    Connected(EndId),
    Datagrams(Mailbox),
    /// Its host has crashed.
    Dead,
}

impl Socket {
    /// What a read or a write gives before there is a connection, where TCP gives `tcp`.
    fn unconnected(&mut self, tcp: Errno, unix: Errno) -> Errno {
        if let State::Idle(error) = &mut self.state
            && let Some(error) = error.take()
        {
            return error;
        }
        if self.family == Family::Unix { unix } else { tcp }
    }
}

impl Network {
    pub(in crate::fd::sim) fn open_socket(&mut self, place: Place, family: Family, style: Style) -> Result<FileId> {
        if family != Family::Unix && self.has_crashed(place) {
            return Err(Errno::NETDOWN);
        }
        let state = if style == Style::Datagrams { State::Datagrams(Mailbox::default()) } else { State::Idle(None) };
        let host = self.host_at(place);
        Ok(self.open(Kind::Socket(Socket {
            family,
            style,
            host,
            options: Options::new(family, style),
            name: None,
            state,
        })))
    }

    pub(in crate::fd::sim) fn open_socket_pair(&mut self, place: Place, style: Style) -> Result<[FileId; 2]> {
        let pair = [self.open_socket(place, Family::Unix, style)?, self.open_socket(place, Family::Unix, style)?];
        if style == Style::Datagrams {
            self.pair_mailboxes(pair)?;
        } else {
            self.pair_streams(pair)?;
        }
        Ok(pair)
    }

    pub(super) fn socket(&mut self, id: FileId) -> Result<&mut Socket> {
        if let Kind::Socket(socket) = &mut self.file(id)?.kind { Ok(socket) } else { Err(Errno::NOTSOCK) }
    }

    pub(super) fn live_socket(&mut self, id: FileId) -> Result<&mut Socket> {
        let socket = self.socket(id)?;
        if matches!(socket.state, State::Dead) { Err(Errno::NETDOWN) } else { Ok(socket) }
    }

    /// With no address, it gives up its connection or its peer.
    pub(in crate::fd::sim) fn connect(&mut self, id: FileId, target: Option<Address>) -> Result<()> {
        let socket = self.live_socket(id)?;
        let target = target.map(|target| target.accepted_by(socket.family)).transpose()?;
        match (socket.style, target) {
            (Style::Datagrams, target) => self.choose_peer(id, target),
            (_, Some(Address::Ip(target))) => self.connect_tcp(id, target),
            (_, Some(Address::Unix(path))) => self.connect_unix(id, &path),
            (_, None) => self.disconnect(id),
        }
    }

    pub(in crate::fd::sim) fn receive(&mut self, id: FileId, request: Request) -> Result<Received> {
        let socket = self.live_socket(id)?;
        match socket.state {
            State::Connected(end) => self.receive_from_stream(end, request),
            State::Datagrams(_) => self.take_datagram(id, request),
            _ => Err(socket.unconnected(Errno::NOTCONN, Errno::INVAL)),
        }
    }

    pub(in crate::fd::sim) fn send(
        &mut self,
        id: FileId,
        buffers: &[IoSlice<'_>],
        to: Option<Address>,
    ) -> Result<usize> {
        let socket = self.live_socket(id)?;
        match socket.state {
            State::Connected(end) => self.send_on_stream(end, buffers),
            State::Datagrams(_) => {
                let to = to.map(|to| to.accepted_by(socket.family)).transpose()?;
                self.send_datagram(id, buffers, to)
            }
            _ => Err(socket.unconnected(Errno::PIPE, Errno::NOTCONN)),
        }
    }

    pub(in crate::fd::sim) fn shut_down(&mut self, id: FileId, how: Shutdown) -> Result<()> {
        let socket = self.live_socket(id)?;
        match socket.state {
            State::Connected(end) => self.shut_down_stream(end, how),
            State::Datagrams(_) => self.shut_down_mailbox(id, how),
            State::Listening(_) if how == Shutdown::Write => Ok(()),
            State::Listening(_) => self.disconnect_listener(id),
            _ if socket.family == Family::Unix => Ok(()),
            _ => Err(Errno::NOTCONN),
        }
    }

    pub(in crate::fd::sim) fn own_address(&mut self, id: FileId) -> Result<Address> {
        let socket = self.socket_if_open(id).ok_or(Errno::NOTSOCK)?;
        let in_use = match &socket.state {
            State::Connected(end) => self.ends.get(end).map(|end| end.own.address.clone()),
            State::Datagrams(mailbox) => mailbox.source(),
            _ => None,
        };
        Ok(in_use.or_else(|| socket.name.clone()).unwrap_or(Address::unbound(socket.family)).shown_by(socket.family))
    }

    pub(in crate::fd::sim) fn peer_address(&mut self, id: FileId) -> Result<Address> {
        let socket = self.socket_if_open(id).ok_or(Errno::NOTSOCK)?;
        let peer = match &socket.state {
            State::Connected(end) => self.ends.get(end).and_then(|end| end.peer_if_open()),
            State::Datagrams(mailbox) => mailbox.peer_address(),
            _ => None,
        };
        Ok(peer.ok_or(Errno::NOTCONN)?.shown_by(socket.family))
    }

    /// What `SO_ERROR` gives.
    pub(super) fn take_error(&mut self, id: FileId) -> Option<Errno> {
        match &mut self.socket(id).ok()?.state {
            &mut State::Connected(end) => self.end(end).ok()?.error.take(),
            State::Datagrams(mailbox) => mailbox.error.take(),
            State::Dead => Some(Errno::NETDOWN),
            State::Idle(error) => error.take(),
            State::Listening(_) => None,
        }
    }

    pub(super) fn unread_on_socket(&mut self, id: FileId) -> Result<usize> {
        match &self.socket(id)?.state {
            &State::Connected(end) => Ok(self.end(end)?.promise_unread()),
            State::Datagrams(mailbox) => Ok(mailbox.next_len()),
            State::Listening(_) => Err(Errno::INVAL),
            State::Idle(_) | State::Dead => Ok(0),
        }
    }

    pub(super) fn socket_readiness(&self, socket: &Socket) -> PollFlags {
        match &socket.state {
            State::Idle(None) => PollFlags::OUT | PollFlags::HUP,
            State::Idle(Some(_)) => PollFlags::OUT | PollFlags::HUP | PollFlags::ERR,
            State::Listening(listener) => listener.readiness(),
            State::Connected(end) => self.stream_readiness(*end),
            State::Datagrams(mailbox) => self.mailbox_readiness(mailbox),
            State::Dead => BROKEN,
        }
    }

    pub(super) fn close_socket(&mut self, id: FileId, socket: Socket) {
        self.unbind(id, &socket);
        match socket.state {
            State::Listening(listener) => self.turn_away(listener),
            State::Connected(end) => self.close_end(end, socket.options.aborts_on_close()),
            State::Datagrams(mailbox) => self.release_senders(mailbox.senders),
            State::Idle(_) | State::Dead => {}
        }
    }

    /// Fails every IP socket on a host, and tells none of their peers.
    pub(super) fn kill_sockets_on(&mut self, host: HostId) {
        self.ends.retain(|_, end| end.own.host != host || end.is_unix());
        let mut killed = Vec::new();
        for (&id, file) in &mut self.files {
            if let Kind::Socket(socket) = &mut file.kind
                && socket.host == host
                && socket.family != Family::Unix
            {
                socket.state = State::Dead;
                killed.push(id);
            }
        }
        killed.sort_unstable();
        for id in killed {
            self.notify(id, BROKEN);
        }
    }
}
