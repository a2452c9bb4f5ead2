//! Opening and ending a connection, for TCP and for Unix sockets.
//!
//! TCP's handshake has its three parts. The server learns of a connection only with the last, so one that its client has
//! given up never arrives.

use std::collections::{BTreeSet, VecDeque};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::files::{FileId, Kind};
use super::hosts::{HostId, pair};
use super::names::Address;
use super::options::Options;
use super::packets::{Body, Due, Segment, Station};
use super::sockets::{BROKEN, Family, Socket, State, Style};
use super::streams::Flow;
use super::{Network, Result};
use crate::sys::clock::Time;

/// How long Linux goes on with a handshake that gets no answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);

/// How soon a client tries again, at a listener that was full or whose answer was lost.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Linux's `net.core.somaxconn`.
const LONGEST_BACKLOG: usize = 4096;

/// A client's is even, and its server's is the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EndId(u64);

/// One end of a connection. It goes when its socket is closed.
pub(super) struct End {
    /// None while it waits to be accepted.
    pub(super) file: Option<FileId>,
    pub(super) own: Station,
    pub(super) peer: Station,
    pub(super) phase: Phase,
    /// What the next call is to report.
    pub(super) error: Option<Errno>,
    pub(super) flow: Flow,
    pub(super) has_stopped_reading: bool,
    pub(super) has_stopped_writing: bool,
    pub(super) peer_has_finished: bool,
    /// When the last segment that it sent arrives. No later one may overtake that.
    last_arrival: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting {
        since: Time,
    },
    /// A second `connect` has yet to report the success.
    JustOpened,
    Open,
    /// It has been refused or reset, or has timed out.
    Failed,
}

pub(super) struct Listener {
    backlog: usize,
    queue: VecDeque<EndId>,
    /// Unix sockets that found the queue full.
    turned_back: Vec<FileId>,
}

impl EndId {
    pub(super) fn peer(self) -> EndId {
        EndId(self.0 ^ 1)
    }
}

impl End {
    pub(super) fn is_unix(&self) -> bool {
        matches!(self.own.address, Address::Unix(_))
    }

    fn is_open(&self) -> bool {
        let has_ended = !self.is_unix() && self.has_stopped_writing && self.peer_has_finished;
        matches!(self.phase, Phase::JustOpened | Phase::Open) && !has_ended
    }

    pub(super) fn peer_if_open(&self) -> Option<Address> {
        self.is_open().then(|| self.peer.address.clone())
    }
}

impl Listener {
    pub(super) fn readiness(&self) -> PollFlags {
        if self.queue.is_empty() { PollFlags::empty() } else { PollFlags::IN }
    }

    /// Linux queues one more than it is asked to.
    fn is_full(&self) -> bool {
        self.queue.len() > self.backlog
    }
}

impl Network {
    pub(super) fn end(&mut self, id: EndId) -> Result<&mut End> {
        self.ends.get_mut(&id).map(Box::as_mut).ok_or(Errno::NOTCONN)
    }

    /// Makes an end with the options of `socket`, which is its own or its listener.
    fn add_end(&mut self, id: EndId, socket: FileId, [own, peer]: [Station; 2], phase: Phase) -> Result<()> {
        let Socket { options, style, state, .. } = self.socket(socket)?;
        let flow = Flow::new(options, *style == Style::Records);
        let file = if matches!(state, State::Listening(_)) { None } else { Some(socket) };
        if file.is_some() {
            *state = State::Connected(id);
        }
        let end = End {
            file,
            own,
            peer,
            phase,
            error: None,
            flow,
            has_stopped_reading: false,
            has_stopped_writing: false,
            peer_has_finished: false,
            last_arrival: Time::ZERO,
        };
        self.ends.insert(id, Box::new(end));
        self.advertise_buffer(id);
        self.advertise_buffer(id.peer());
        Ok(())
    }

    fn new_client_id(&mut self) -> EndId {
        EndId(2 * self.next_serial())
    }

    fn listener(&mut self, id: FileId) -> Result<&mut Listener> {
        if let State::Listening(listener) = &mut self.socket(id)?.state { Ok(listener) } else { Err(Errno::INVAL) }
    }

    pub(in crate::fd::sim) fn listen(&mut self, id: FileId, backlog: usize) -> Result<()> {
        let socket = self.live_socket(id)?;
        match socket.state {
            State::Datagrams(_) => return Err(Errno::OPNOTSUPP),
            State::Connected(_) => return Err(Errno::INVAL),
            _ => self.bind_if_unbound(id)?,
        }
        if let Address::Ip(address) = self.socket(id)?.name.clone().ok_or(Errno::INVAL)? {
            self.check_port(id, address)?;
        }
        let backlog = backlog.min(LONGEST_BACKLOG);
        match &mut self.socket(id)?.state {
            State::Listening(listener) => listener.backlog = backlog,
            state => *state = State::Listening(Listener { backlog, queue: VecDeque::new(), turned_back: Vec::new() }),
        }
        Ok(())
    }

    /// Fails as `accept` would, but takes nothing.
    pub(in crate::fd::sim) fn check_acceptable(&mut self, id: FileId) -> Result<()> {
        // A listener whose host has crashed gives `EINVAL`, as one that is shut down does, which tells a server to stop.
        if self.socket(id)?.style == Style::Datagrams {
            return Err(Errno::OPNOTSUPP);
        }
        if self.listener(id)?.queue.is_empty() { Err(Errno::AGAIN) } else { Ok(()) }
    }

    /// Gives the new socket, and its peer's address.
    pub(in crate::fd::sim) fn accept(&mut self, id: FileId) -> Result<(FileId, Address)> {
        let listener = self.listener(id)?;
        let end = listener.queue.pop_front().ok_or(Errno::AGAIN)?;
        let turned_back = std::mem::take(&mut listener.turned_back);
        self.release_senders(turned_back);
        let Socket { family, style, host, ref options, .. } = *self.socket(id)?;
        let socket = Socket { family, style, host, options: options.clone(), name: None, state: State::Connected(end) };
        let accepted = self.open(Kind::Socket(socket));
        let end = self.end(end)?;
        end.file = Some(accepted);
        Ok((accepted, end.peer.address.clone().shown_by(family)))
    }

    fn enqueue(&mut self, listener: FileId, id: EndId, stations: [Station; 2]) -> Result<()> {
        self.add_end(id, listener, stations, Phase::Open)?;
        self.listener(listener)?.queue.push_back(id);
        self.notify(listener, PollFlags::IN);
        Ok(())
    }

    fn unix_station(&mut self, id: FileId) -> Result<Station> {
        let socket = self.socket(id)?;
        Ok(Station { host: socket.host, address: socket.name.clone().unwrap_or(Address::unbound(Family::Unix)) })
    }

    pub(super) fn pair_streams(&mut self, [first, second]: [FileId; 2]) -> Result<()> {
        let id = self.new_client_id();
        let station = self.unix_station(first)?;
        self.add_end(id, first, [station.clone(), station.clone()], Phase::Open)?;
        self.add_end(id.peer(), second, [station.clone(), station], Phase::Open)
    }

    pub(super) fn connect_unix(&mut self, id: FileId, path: &[u8]) -> Result<()> {
        let Socket { host, style, ref state, .. } = *self.socket(id)?;
        match state {
            State::Idle(_) => {}
            State::Connected(_) => return Err(Errno::ISCONN),
            _ => return Err(Errno::INVAL),
        }
        let server = self.find_path(host, path, style)?;
        let listener = self.listener(server).map_err(|_| Errno::CONNREFUSED)?;
        if listener.is_full() {
            listener.turned_back.push(id);
            return Err(Errno::AGAIN);
        }
        let end = self.new_client_id();
        let own = self.unix_station(id)?;
        let peer = self.unix_station(server)?;
        self.add_end(end, id, [own.clone(), peer.clone()], Phase::Open)?;
        self.enqueue(server, end.peer(), [peer, own])
    }

    pub(super) fn connect_tcp(&mut self, id: FileId, target: SocketAddr) -> Result<()> {
        match self.socket(id)?.state {
            State::Idle(_) => {}
            State::Connected(end) => return self.report_handshake(id, end),
            _ => return Err(Errno::ISCONN),
        }
        let stations = self.route(id, target)?;
        let end = self.new_client_id();
        self.add_end(end, id, stations, Phase::Connecting { since: self.now })?;
        self.send_segment(end, Segment::Connect);
        Err(Errno::INPROGRESS)
    }

    /// What a second `connect` gives.
    fn report_handshake(&mut self, socket: FileId, id: EndId) -> Result<()> {
        let end = self.end(id)?;
        match end.phase {
            Phase::Connecting { .. } => Err(Errno::ALREADY),
            Phase::JustOpened => {
                end.phase = Phase::Open;
                Ok(())
            }
            Phase::Open => Err(Errno::ISCONN),
            Phase::Failed => {
                let error = end.error.unwrap_or(Errno::CONNABORTED);
                self.disconnect(socket)?;
                Err(error)
            }
        }
    }

    pub(super) fn is_connecting(&self, id: EndId) -> bool {
        self.ends.get(&id).is_some_and(|end| matches!(end.phase, Phase::Connecting { .. }))
    }

    /// For a client whose handshake has been held up.
    pub(super) fn give_up_later(&mut self, id: EndId) {
        if let Ok(&mut End { phase: Phase::Connecting { since }, .. }) = self.end(id) {
            self.schedule(since + CONNECT_TIMEOUT, Due::Retry(id));
        }
    }

    pub(super) fn retry_later(&mut self, id: EndId) {
        self.schedule(self.now + RETRY_INTERVAL, Due::Retry(id));
    }

    pub(super) fn retry_connecting(&mut self, id: EndId) {
        let Ok(&mut End { phase: Phase::Connecting { since }, .. }) = self.end(id) else { return };
        if self.now >= since + CONNECT_TIMEOUT {
            self.fail_end(id, Errno::TIMEDOUT);
        } else {
            self.send_segment(id, Segment::Connect);
        }
    }

    pub(super) fn send_segment(&mut self, id: EndId, segment: Segment) {
        let Some(end) = self.ends.get(&id) else { return };
        let packet = self.packet(end.own.clone(), end.peer.clone(), Body::Segment(id.peer(), segment));
        let arrival = self.transmit(packet, end.last_arrival);
        if let Ok(end) = self.end(id) {
            end.last_arrival = arrival;
        }
    }

    pub(super) fn receive_segment(&mut self, id: EndId, segment: Segment, from: Station, to: Station) {
        let Some(end) = self.ends.get_mut(&id).filter(|end| end.phase != Phase::Failed) else {
            return self.receive_without_end(id, segment, from, to);
        };
        let file = end.file;
        match segment {
            Segment::Accept(life) if matches!(end.phase, Phase::Connecting { .. }) => {
                end.phase = Phase::JustOpened;
                self.send_segment(id, Segment::Confirm(life));
                self.notify_if_some(file, PollFlags::OUT);
            }
            Segment::Connect | Segment::Accept(_) | Segment::Confirm(_) | Segment::Probe => {}
            Segment::Data(_) if end.has_stopped_reading && end.has_stopped_writing => self.abort(id),
            Segment::Data(bytes) => self.store(id, bytes),
            Segment::Room(bytes) => self.regain_room(id, bytes),
            Segment::Finish => {
                end.peer_has_finished = true;
                let hang_up = if end.has_stopped_writing { PollFlags::HUP } else { PollFlags::empty() };
                self.notify_if_some(file, PollFlags::IN | PollFlags::RDHUP | hang_up);
            }
            Segment::Reset => self.take_reset(id),
        }
    }

    /// The host answers for a connection that it has yet to make, or has forgotten.
    fn receive_without_end(&mut self, id: EndId, segment: Segment, from: Station, to: Station) {
        let now = self.now;
        let is_listening = |socket: &Socket| matches!(socket.state, State::Listening(_));
        let life = self.place_of(to.host);
        let is_handshake = match segment {
            Segment::Confirm(accepted_by) => accepted_by == life,
            _ => matches!(segment, Segment::Connect),
        };
        let listener = if is_handshake { self.find_port([&from, &to], Style::Stream, is_listening) } else { None };
        let (answer, earliest) = match (segment, listener) {
            (Segment::Connect, Some(listener)) if self.listener(listener).is_ok_and(|queue| queue.is_full()) => {
                return self.retry_later(id.peer());
            }
            (Segment::Connect, Some(_)) => (Segment::Accept(life), now),
            (Segment::Connect, None) => (Segment::Reset, now),
            (Segment::Confirm(_), Some(listener)) => return self.enqueue(listener, id, [to, from]).unwrap_or(()),
            // It must not overtake what the end sent before it went.
            (Segment::Confirm(_) | Segment::Data(_) | Segment::Probe, _) => {
                (Segment::Reset, now + self.conditions.longest)
            }
            (Segment::Accept(_) | Segment::Room(_) | Segment::Finish | Segment::Reset, _) => return,
        };
        self.transmit(self.packet(to, from, Body::Segment(id.peer(), answer)), earliest);
    }

    fn take_reset(&mut self, id: EndId) {
        let Ok(end) = self.end(id) else { return };
        match end.phase {
            Phase::Connecting { .. } => self.fail_end(id, Errno::CONNREFUSED),
            _ if !end.is_open() => {}
            _ if end.peer_has_finished => self.fail_end(id, Errno::PIPE),
            _ => self.fail_end(id, Errno::CONNRESET),
        }
    }

    /// What has arrived can still be read.
    fn fail_end(&mut self, id: EndId, error: Errno) {
        let Ok(end) = self.end(id) else { return };
        end.phase = Phase::Failed;
        end.error = Some(error);
        end.has_stopped_reading = true;
        end.has_stopped_writing = true;
        let file = end.file;
        self.notify_if_some(file, BROKEN);
    }

    /// Resets a TCP connection from this end.
    fn abort(&mut self, id: EndId) {
        if self.end(id).is_ok_and(|end| end.is_open()) {
            self.send_segment(id, Segment::Reset);
            self.fail_end(id, Errno::CONNRESET);
        }
    }

    /// Resets every TCP connection between two hosts, at both ends at once.
    pub(crate) fn reset(&mut self, a: HostId, b: HostId) {
        self.note(format!("reset between {} and {}", self.name_of(a), self.name_of(b)));
        let is_between = |end: &End| !end.is_unix() && pair(end.own.host, end.peer.host) == pair(a, b);
        let between: BTreeSet<_> = self.ends.iter().filter(|(_, end)| is_between(end)).map(|(&id, _)| id).collect();
        for id in between {
            self.abort(id);
        }
    }

    /// The writers that are stalled on a host that has restarted probe it, as TCP would.
    pub(super) fn probe_connections_to(&mut self, host: HostId) {
        let is_stalled = |end: &End| end.peer.host == host && !end.is_unix() && end.is_open() && end.room() == 0;
        let stalled: BTreeSet<_> = self.ends.iter().filter(|(_, end)| is_stalled(end)).map(|(&id, _)| id).collect();
        for id in stalled {
            self.send_segment(id, Segment::Probe);
        }
    }

    /// What `connect` does with no address.
    pub(super) fn disconnect(&mut self, id: FileId) -> Result<()> {
        let socket = self.socket(id)?;
        match socket.state {
            _ if socket.family == Family::Unix => return Err(Errno::INVAL),
            State::Listening(_) => return self.disconnect_listener(id),
            State::Connected(end) => {
                let was_live = self.end(end)?.is_open() || self.is_connecting(end);
                self.socket(id)?.state = State::Idle(was_live.then_some(Errno::CONNRESET));
                self.close_end(end, true);
                self.notify(id, BROKEN);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn disconnect_listener(&mut self, id: FileId) -> Result<()> {
        if let State::Listening(listener) = std::mem::replace(&mut self.socket(id)?.state, State::Idle(None)) {
            self.turn_away(listener);
        }
        self.notify(id, PollFlags::IN | PollFlags::HUP);
        Ok(())
    }

    /// Resets the connections that a listener will now never accept.
    pub(super) fn turn_away(&mut self, listener: Listener) {
        self.release_senders(listener.turned_back);
        for end in listener.queue {
            self.close_end(end, true);
        }
    }

    pub(super) fn shut_down_stream(&mut self, id: EndId, how: Shutdown) -> Result<()> {
        if self.is_connecting(id) {
            self.fail_end(id, Errno::CONNRESET);
            return Ok(());
        }
        let end = self.end(id)?;
        let result = if end.is_open() { Ok(()) } else { Err(Errno::NOTCONN) };
        let file = end.file;
        let is_unix = end.is_unix();
        let finishes = how != Shutdown::Read && !std::mem::replace(&mut end.has_stopped_writing, true);
        end.has_stopped_reading |= how != Shutdown::Write;
        if is_unix && how != Shutdown::Write {
            self.stop_unix_writer(id.peer());
        }
        if finishes {
            self.send_segment(id, Segment::Finish);
        }
        self.notify_if_some(file, BROKEN);
        result
    }

    /// A Unix socket can no longer write once its peer no longer reads.
    fn stop_unix_writer(&mut self, id: EndId) {
        if let Ok(end) = self.end(id) {
            end.has_stopped_writing = true;
            let file = end.file;
            self.notify_if_some(file, BROKEN);
        }
    }

    /// The peer is reset if the caller `aborts`, or leaves anything unread.
    pub(super) fn close_end(&mut self, id: EndId, aborts: bool) {
        let Ok(end) = self.end(id) else { return };
        let resets = end.flow.has_unread() || aborts && (!end.is_unix() || end.file.is_none());
        if end.is_unix() {
            let _ = self.shut_down_stream(id, Shutdown::Both);
            if resets && let Ok(peer) = self.end(id.peer()) {
                peer.error = Some(Errno::CONNRESET);
            }
        } else if resets {
            self.abort(id);
        } else if end.is_open() {
            if !end.has_stopped_writing {
                self.send_segment(id, Segment::Finish);
            }
            // The peer must be able to send again, for that is how it learns that we have gone.
            self.report_room(id);
        }
        self.ends.remove(&id);
    }

    /// The options of the end's socket have changed.
    pub(super) fn resize(&mut self, id: EndId, options: &Options) {
        let Ok(end) = self.end(id) else { return };
        end.flow.take_sizes(options);
        self.advertise_buffer(id);
        self.report_room(id);
        for id in [id, id.peer()] {
            let file = self.end(id).ok().and_then(|end| end.file);
            self.notify_if_some(file, PollFlags::IN | PollFlags::OUT);
        }
    }
}
