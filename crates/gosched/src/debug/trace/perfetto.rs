//! Perfetto's format: a run of packets, which may be cut after any of them.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::panic::Location;

use prost::Message;
use prost::bytes::Bytes;

use super::lanes::{Action, Batch, Record, Track};
use crate::sys::clock::Time;

// The parts of Perfetto's schema that we write. A repeated field that we use once is declared optional, and a string
// as bytes. The encodings are the same, and neither needs allocating.

#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, tag = "8")]
    timestamp: u64,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, tag = "5")]
    parent: u64,
    #[prost(int32, tag = "11")]
    child_ordering: i32,
    #[prost(int32, tag = "12")]
    rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, optional, tag = "4")]
    annotation: Option<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(bytes = "bytes", tag = "23")]
    name: Bytes,
    /// An arrow leads from here to the next event that ends the same flow. We use the goroutine's id.
    #[prost(fixed64, optional, tag = "47")]
    begins_flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    ends_flow: Option<u64>,
}

#[derive(Message)]
struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    value: Option<u64>,
    #[prost(bytes = "bytes", tag = "10")]
    name: Bytes,
}

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const ORDER_BY_RANK: i32 = 3;

/// The track that groups all the others.
const ROOT: u64 = 1;

struct TrackState {
    uuid: u64,
    in_slice: bool,
}

pub(super) struct Encoder {
    pub(super) bytes: Vec<u8>,
    tracks: BTreeMap<Track, TrackState>,
    /// The names of goroutines that have none, by the address of their spawn site.
    sites: BTreeMap<usize, Bytes>,
}

impl Encoder {
    pub(super) fn new() -> Encoder {
        let mut encoder = Encoder { bytes: Vec::new(), tracks: BTreeMap::new(), sites: BTreeMap::new() };
        let name = "gosched".to_owned();
        encoder.describe(TrackDescriptor { uuid: ROOT, name, child_ordering: ORDER_BY_RANK, ..Default::default() });
        encoder
    }

    pub(super) fn add(&mut self, batch: &Batch) {
        let mut names = Bytes::copy_from_slice(&batch.names);
        for Record { time, track, action } in &batch.records {
            let event = match *action {
                Action::Run { id, site, name_bytes } => {
                    let name = if name_bytes == 0 { self.site(site) } else { names.split_to(name_bytes.into()) };
                    TrackEvent { kind: SLICE_BEGIN, name, ends_flow: Some(id), ..mark("", Some(("goroutine", id))) }
                }
                Action::Stop => end(),
                Action::Ready { id } => TrackEvent { begins_flow: Some(id), ..mark("ready", None) },
                Action::Steal { victim } => mark("steal", Some(("from", victim as u64))),
                Action::Preempt => mark("preempt", None),
                Action::HandOff { thread } => mark("hand-off", Some(("thread", thread as u64))),
            };
            self.emit(*time, *track, event);
        }
        if let Some(last) = batch.records.last()
            && batch.lost > 0
        {
            self.emit(last.time, last.track, end());
            self.emit(last.time, last.track, mark("events lost", Some(("count", batch.lost))));
        }
    }

    pub(super) fn remark(&mut self, text: String) {
        self.emit(Time::real(), Track::default(), TrackEvent { name: text.into(), ..mark("", None) });
    }

    pub(super) fn end_slices(&mut self) {
        let tracks: Vec<_> = self.tracks.keys().copied().collect();
        for track in tracks {
            self.emit(Time::real(), track, end());
        }
    }

    fn site(&mut self, site: &'static Location<'static>) -> Bytes {
        let name = || {
            let site = crate::adoption::spawn_site(site);
            let file = site.file().rsplit('/').next().unwrap_or_default();
            format!("{file}:{}", site.line()).into()
        };
        self.sites.entry(std::ptr::from_ref(site) as usize).or_insert_with(name).clone()
    }

    /// Writes an event to a track. A slice ends where the next begins.
    fn emit(&mut self, time: Time, track: Track, event: TrackEvent) {
        if !self.tracks.contains_key(&track) {
            self.open(track);
        }
        let Some(state) = self.tracks.get_mut(&track) else { return };
        let uuid = state.uuid;
        let mut write_event = |event| {
            let event = Some(TrackEvent { track: uuid, ..event });
            write(&mut self.bytes, Packet { timestamp: time.0, event, ..Default::default() });
        };
        if event.kind != INSTANT {
            if state.in_slice {
                write_event(end());
            }
            state.in_slice = event.kind == SLICE_BEGIN;
        }
        if event.kind != SLICE_END {
            write_event(event);
        }
    }

    #[cold]
    fn open(&mut self, track: Track) {
        let mut name = match track.runtime {
            0 => "global queue".to_owned(),
            1 => format!("P{}", track.index),
            runtime => format!("P{} of runtime {runtime}", track.index),
        };
        if track.scheduler != track.runtime {
            name += &format!(" (secondary scheduler {})", track.scheduler);
        }
        let uuid = ROOT + 1 + self.tracks.len() as u64;
        let rank = (track.scheduler << 12 | track.index) as i32;
        self.describe(TrackDescriptor { uuid, name, parent: ROOT, rank, ..Default::default() });
        self.tracks.insert(track, TrackState { uuid, in_slice: false });
    }

    fn describe(&mut self, descriptor: TrackDescriptor) {
        write(&mut self.bytes, Packet { descriptor: Some(descriptor), ..Default::default() });
    }
}

fn write(bytes: &mut Vec<u8>, packet: Packet) {
    Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode_raw(bytes);
}

fn mark(name: &'static str, detail: Option<(&'static str, u64)>) -> TrackEvent {
    let annotation = detail.map(|(name, value)| Annotation { name: name.into(), value: Some(value) });
    TrackEvent { kind: INSTANT, name: name.into(), annotation, ..Default::default() }
}

fn end() -> TrackEvent {
    TrackEvent { kind: SLICE_END, ..Default::default() }
}
