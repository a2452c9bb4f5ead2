//! The data that a connection carries.
//!
//! A sender may be ahead of its reader by the two buffers' worth of bytes. It learns of room only from the reader's
//! packets, so across a partition it fills up and stalls.

use std::collections::VecDeque;
use std::io::IoSlice;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::connections::{End, EndId, Phase};
use super::options::Options;
use super::packets::Segment;
use super::{Network, Received, Request, Result, gather, take_front, total};

#[derive(Default)]
pub(super) struct Flow {
    unread: VecDeque<u8>,
    /// The lengths of the unread messages, if the socket keeps their edges.
    records: Option<VecDeque<usize>>,
    /// How many unread bytes the program has been told of, and may count on getting in one read.
    promised: usize,
    /// Bytes that have been read, and that the sender has yet to be told of.
    unreported: usize,
    /// Bytes that have been sent, and are not known to have been read.
    outstanding: usize,
    send_buffer: usize,
    receive_buffer: usize,
    /// The peer's `receive_buffer`, which stays known after the peer has gone.
    peers_buffer: usize,
    low_water_mark: usize,
}

impl Flow {
    pub(super) fn new(options: &Options, keeps_edges: bool) -> Flow {
        let mut flow = Flow { records: keeps_edges.then(VecDeque::new), ..Flow::default() };
        flow.take_sizes(options);
        flow.peers_buffer = flow.receive_buffer;
        flow
    }

    pub(super) fn take_sizes(&mut self, options: &Options) {
        self.send_buffer = options.size(libc::SO_SNDBUF);
        self.receive_buffer = options.size(libc::SO_RCVBUF);
        self.low_water_mark = options.size(libc::SO_RCVLOWAT).min(self.receive_buffer / 2);
    }

    pub(super) fn has_unread(&self) -> bool {
        self.records.as_ref().map_or(!self.unread.is_empty(), |records| !records.is_empty())
    }
}

impl End {
    /// How many more bytes it may send.
    pub(super) fn room(&self) -> usize {
        let window = self.flow.send_buffer + if self.is_unix() { 0 } else { self.flow.peers_buffer };
        window.saturating_sub(self.flow.outstanding)
    }

    pub(super) fn promise_unread(&mut self) -> usize {
        self.flow.promised = self.flow.unread.len();
        self.flow.promised
    }

    /// Whether a read would not wait for more than it has.
    fn expects_no_more(&self) -> bool {
        self.has_stopped_reading || self.peer_has_finished
    }

    /// What a read gives when there is nothing to take.
    fn receive_nothing(&mut self) -> Result<Received> {
        // TCP reports an end that came before the error.
        if (self.is_unix() || !self.peer_has_finished)
            && let Some(error) = self.error.take()
        {
            return Err(error);
        }
        if self.expects_no_more() { Ok(Received::default()) } else { Err(Errno::AGAIN) }
    }
}

impl Network {
    pub(super) fn stream_readiness(&self, id: EndId) -> PollFlags {
        let mut flags = PollFlags::empty();
        let Some(end) = self.ends.get(&id).filter(|end| !matches!(end.phase, Phase::Connecting { .. })) else {
            return flags;
        };
        let has_enough = end.flow.has_unread() && (end.is_unix() || end.flow.unread.len() >= end.flow.low_water_mark);
        flags.set(PollFlags::IN, has_enough || end.expects_no_more());
        flags.set(PollFlags::OUT, end.has_stopped_writing || end.room() > 0);
        flags.set(PollFlags::RDHUP, end.expects_no_more());
        flags.set(PollFlags::HUP, end.expects_no_more() && end.has_stopped_writing);
        flags.set(PollFlags::ERR, end.error.is_some());
        flags
    }

    pub(super) fn send_on_stream(&mut self, id: EndId, buffers: &[IoSlice<'_>]) -> Result<usize> {
        let wanted = total(buffers);
        let end = self.end(id)?;
        let room = end.room();
        let keeps_edges = end.flow.records.is_some();
        if !end.is_unix()
            && let Some(error) = end.error.take()
        {
            return Err(error);
        }
        if end.has_stopped_writing {
            return Err(Errno::PIPE);
        }
        if keeps_edges && wanted > end.flow.send_buffer {
            return Err(Errno::MSGSIZE);
        }
        if wanted == 0 && !keeps_edges {
            return Ok(0);
        }
        if room == 0 || matches!(end.phase, Phase::Connecting { .. }) {
            return Err(Errno::AGAIN);
        }
        let len = if keeps_edges { wanted } else { wanted.min(room) };
        end.flow.outstanding += len;
        self.send_segment(id, Segment::Data(gather(buffers, len)));
        Ok(len)
    }

    /// Data has arrived.
    pub(super) fn store(&mut self, id: EndId, bytes: Vec<u8>) {
        let Ok(end) = self.end(id) else { return };
        if let Some(records) = &mut end.flow.records {
            records.push_back(bytes.len());
        }
        if end.flow.unread.is_empty() {
            end.flow.unread = bytes.into();
        } else {
            end.flow.unread.extend(&bytes);
        }
        let file = end.file;
        self.notify_if_some(file, PollFlags::IN);
    }

    pub(super) fn receive_from_stream(&mut self, id: EndId, request: Request) -> Result<Received> {
        let end = self.end(id)?;
        if !end.flow.has_unread() {
            return end.receive_nothing();
        }
        let record = end.flow.records.as_ref().and_then(|records| records.front().copied());
        let len = match record {
            Some(len) => len,
            None => self.choose_len(id, request)?,
        };
        let End { flow, own, peer, .. } = self.end(id)?;
        let bytes = take_front(&mut flow.unread, len, request.peeks);
        if request.peeks {
            flow.promised = flow.promised.max(len);
        } else {
            flow.promised = flow.promised.saturating_sub(len);
            flow.unreported += len;
            flow.records.as_mut().and_then(VecDeque::pop_front);
            if own.host == peer.host || flow.unreported >= flow.receive_buffer / 2 {
                self.report_room(id);
            }
        }
        Ok(Received::of_message(bytes, request.len, None))
    }

    /// How many of the unread bytes a read gets. The seed may have it get fewer than it could, as if the rest were late.
    fn choose_len(&mut self, id: EndId, request: Request) -> Result<usize> {
        let end = self.ends.get(&id).ok_or(Errno::NOTCONN)?;
        let available = request.len.min(end.flow.unread.len());
        let awaited = if request.peeks && request.wants_all { request.len } else { end.flow.low_water_mark };
        if request.is_patient && available < awaited.min(request.len) && !end.expects_no_more() {
            return Err(Errno::AGAIN);
        }
        let least = end.flow.promised.max(end.flow.low_water_mark);
        if request.wants_all || request.peeks || available <= least || self.random.f64() >= self.conditions.short_reads
        {
            return Ok(available);
        }
        let len = self.random.usize(least..available);
        let file = end.file;
        self.log_short_read(end.own.clone(), len, available);
        // An event loop takes a short read to mean that it must wait for the next event.
        self.notify_if_some(file, PollFlags::IN);
        Ok(len)
    }

    /// Tells the sender what has been read.
    pub(super) fn report_room(&mut self, id: EndId) {
        let bytes = self.end(id).map_or(0, |end| std::mem::take(&mut end.flow.unreported));
        if bytes > 0 {
            self.send_segment(id, Segment::Room(bytes));
        }
    }

    /// Tells an end's peer the size of its buffer.
    pub(super) fn advertise_buffer(&mut self, id: EndId) {
        if let Ok(size) = self.end(id).map(|end| end.flow.receive_buffer) {
            self.change_room(id.peer(), |flow| flow.peers_buffer = size);
        }
    }

    pub(super) fn regain_room(&mut self, id: EndId, bytes: usize) {
        self.change_room(id, |flow| flow.outstanding -= bytes);
    }

    fn change_room(&mut self, id: EndId, change: impl FnOnce(&mut Flow)) {
        let Ok(end) = self.end(id) else { return };
        let was_full = end.room() == 0;
        change(&mut end.flow);
        let file = end.file;
        if was_full {
            self.notify_if_some(file, PollFlags::OUT);
        }
    }
}
