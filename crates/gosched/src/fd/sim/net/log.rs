//! What has happened on the network, for a failure's message and for comparing two runs.

use std::collections::VecDeque;
use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use super::Network;
use super::packets::{Body, Packet, Segment, Station};
use crate::sched::sim::EPOCH;

/// How many events a failure shows.
const SHOWN_EVENTS: usize = 32;

/// How many of a packet's bytes it shows.
const SHOWN_BYTES: usize = 40;

pub(in crate::fd::sim) struct Log {
    entries: VecDeque<Entry>,
    count: u64,
    keeps_all: bool,
    /// The run's step. It is kept up to date only if all entries are kept.
    pub(in crate::fd::sim) step: u64,
}

/// An entry, in words.
#[derive(PartialEq)]
pub(crate) struct Event {
    pub(crate) step: u64,
    pub(crate) elapsed: Duration,
    pub(crate) text: String,
    /// Of all of a packet's bytes.
    pub(crate) digest: u64,
}

/// It is put into words only if somebody reads it.
struct Entry {
    step: u64,
    elapsed: Duration,
    what: What,
}

enum What {
    Packet { from: Station, to: Station, content: Content, fate: Fate },
    ShortRead { reader: Station, taken: usize, available: usize },
    Note(String),
}

enum Content {
    Signal(&'static str),
    Bytes { len: usize, start: [u8; SHOWN_BYTES], digest: u64 },
}

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Arrived,
    Held,
    Lost,
}

impl Log {
    pub(super) fn new(keeps_all: bool) -> Log {
        Log { entries: VecDeque::new(), count: 0, keeps_all, step: 0 }
    }

    pub(in crate::fd::sim) fn keeps_all(&self) -> bool {
        self.keeps_all
    }

    fn content_of(&self, bytes: &[u8]) -> Content {
        let mut start = [0; SHOWN_BYTES];
        let shown = bytes.len().min(SHOWN_BYTES);
        start[..shown].copy_from_slice(&bytes[..shown]);
        let digest = if self.keeps_all { BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes) } else { 0 };
        Content::Bytes { len: bytes.len(), start, digest }
    }
}

impl Network {
    fn record(&mut self, what: What) {
        let log = &mut self.log;
        if !log.keeps_all && log.entries.len() == SHOWN_EVENTS {
            log.entries.pop_front();
        }
        log.count += 1;
        log.entries.push_back(Entry { step: log.step, elapsed: self.now - EPOCH, what });
    }

    pub(crate) fn note(&mut self, text: String) {
        self.record(What::Note(text));
    }

    pub(super) fn log_short_read(&mut self, reader: Station, taken: usize, available: usize) {
        self.record(What::ShortRead { reader, taken, available });
    }

    pub(super) fn log_packet(&mut self, packet: &Packet, fate: Fate) {
        let content = match &packet.body {
            Body::Segment(_, Segment::Data(bytes)) | Body::Datagram(bytes) => self.log.content_of(bytes),
            Body::Segment(_, Segment::Room(_)) => return,
            Body::Segment(_, Segment::Connect) => Content::Signal("connect"),
            Body::Segment(_, Segment::Accept(_)) => Content::Signal("accept"),
            Body::Segment(_, Segment::Confirm(_)) => Content::Signal("established"),
            Body::Segment(_, Segment::Probe) => Content::Signal("probe"),
            Body::Segment(_, Segment::Finish) => Content::Signal("end of stream"),
            Body::Segment(_, Segment::Reset) => Content::Signal("reset"),
            Body::Unreachable => Content::Signal("port unreachable"),
        };
        self.record(What::Packet { from: packet.from.clone(), to: packet.to.clone(), content, fate });
    }

    /// Those that have been kept, oldest first.
    pub(crate) fn events(&self) -> impl Iterator<Item = Event> {
        self.log.entries.iter().map(|entry| self.event(entry))
    }

    /// The last events, as a paragraph. None if there have been none.
    pub(crate) fn recent_events(&self) -> Option<String> {
        let Log { entries, count, .. } = &self.log;
        let shown = entries.range(entries.len().checked_sub(entries.len().clamp(1, SHOWN_EVENTS))?..);
        let mut text = format!("The last {} of {count} network events ({}):", shown.len(), self.conditions);
        for Event { elapsed, text: event, .. } in shown.map(|entry| self.event(entry)) {
            let _ = write!(text, "\n{:12.6}s  {event}", elapsed.as_secs_f64());
        }
        Some(text)
    }

    fn event(&self, entry: &Entry) -> Event {
        let name = |station: &Station| format!("{}:{}", self.name_of(station.host), station.address.port_or_path());
        let mut digest = 0;
        let text = match &entry.what {
            What::Note(text) => escape(text.as_bytes()),
            What::ShortRead { reader, taken, available } => {
                format!("{} reads only {taken} of {available} bytes", name(reader))
            }
            What::Packet { from, to, content, fate } => {
                let content = match content {
                    Content::Signal(signal) => (*signal).to_owned(),
                    Content::Bytes { len, start, digest: of_all } => {
                        digest = *of_all;
                        let unit = if *len == 1 { "byte" } else { "bytes" };
                        let more = if *len > SHOWN_BYTES { "..." } else { "" };
                        format!("{len} {unit} \"{}\"{more}", escape(&start[..SHOWN_BYTES.min(*len)]))
                    }
                };
                let fate = match fate {
                    Fate::Arrived => "",
                    Fate::Held => " (held up)",
                    Fate::Lost => " (lost)",
                };
                format!("{} -> {}  {content}{fate}", name(from), name(to))
            }
        };
        Event { step: entry.step, elapsed: entry.elapsed, text, digest }
    }
}

/// Text stays as it is, but for what would break a line or command a terminal.
pub(super) fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                text.extend(letter.escape_debug());
            } else {
                text.push(letter);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}
