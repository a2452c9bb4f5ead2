//! The part of pprof's `profile.proto` that we write.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::hash::Hash;
use std::io::Write;
use std::time::UNIX_EPOCH;

use flate2::write::GzEncoder;
use prost::Message;

use super::{CPU_PERIOD, Entry, ProfileKind};
use crate::debug::stack::Frame;
#[cfg(goroutines)]
use crate::debug::stack::LoadedObject;

// An `i64` that is not a quantity is an index into the table of strings.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    value: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "4")]
    file_offset: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    /// If it is false, pprof looks for the file and names the addresses itself.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first: each but the last was inlined into the next.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

/// It has no `system_name`, which tells pprof not to simplify the name as if it were C++.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

pub(super) fn encode(profile: &super::Profile) -> Vec<u8> {
    let mut tables = Tables::default();
    tables.string("");
    #[cfg(goroutines)]
    for object in LoadedObject::all() {
        tables.add_mapping(&object);
    }
    let (counted, timed) = profile.measures();
    let measures = [Some((counted, "count")), timed.map(|timed| (timed, "nanoseconds"))].into_iter().flatten();
    let sample_types: Vec<_> =
        measures.map(|(name, unit)| ValueType { name: tables.string(name), unit: tables.string(unit) }).collect();
    let is_cpu = profile.kind == Some(ProfileKind::Cpu);
    let message = Profile {
        samples: profile.entries.iter().map(|entry| tables.sample(entry, sample_types.len())).collect(),
        comments: profile.caveat().iter().map(|caveat| tables.string(caveat)).collect(),
        time_nanos: profile.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64,
        duration_nanos: profile.duration.as_nanos() as i64,
        period_type: Some(sample_types[usize::from(is_cpu)]),
        period: if is_cpu { CPU_PERIOD.as_nanos() as i64 } else { 1 },
        sample_types,
        mappings: tables.mappings,
        locations: tables.locations.entries,
        functions: tables.functions.entries,
        strings: tables.strings.entries,
    };
    let mut zipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&message.encode_to_vec()).and_then(|()| zipped.finish()).expect("writing to memory cannot fail")
}

/// A list with one entry for each key.
struct Table<K, T> {
    indices: HashMap<K, usize>,
    entries: Vec<T>,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Table { indices: HashMap::new(), entries: Vec::new() }
    }
}

impl<K: Eq + Hash, T> Table<K, T> {
    /// The id of the key's entry, which is one more than its index. `make` is given it for a new one.
    fn id(&mut self, key: K, make: impl FnOnce(u64) -> T) -> u64 {
        let index = *self.indices.entry(key).or_insert(self.entries.len());
        if index == self.entries.len() {
            self.entries.push(make(index as u64 + 1));
        }
        index as u64 + 1
    }
}

#[derive(Default)]
struct Tables<'a> {
    strings: Table<String, String>,
    functions: Table<(i64, i64), Function>,
    locations: Table<&'a [Frame], Location>,
    /// The executable's is the first, as pprof expects.
    mappings: Vec<Mapping>,
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: &str) -> i64 {
        self.strings.id(text.to_owned(), |_| text.to_owned()) as i64 - 1
    }

    /// Adds an object's code, in whole pages, as the kernel maps it and pprof expects.
    #[cfg(goroutines)]
    fn add_mapping(&mut self, object: &LoadedObject) {
        let page = rustix::param::page_size();
        let padding = object.code.start % page;
        let build_id: String = object.build_id.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        let mapping = Mapping {
            id: self.mappings.len() as u64 + 1,
            start: (object.code.start - padding) as u64,
            limit: object.code.end.next_multiple_of(page) as u64,
            file_offset: object.code_offset.saturating_sub(padding) as u64,
            file: self.string(&object.path.to_string_lossy()),
            build_id: self.string(&build_id),
            has_functions: true,
        };
        self.mappings.push(mapping);
    }

    /// The id of the location that holds `frames`, which are all at one address.
    fn location(&mut self, frames: &'a [Frame]) -> u64 {
        if let Some(index) = self.locations.indices.get(frames) {
            return self.locations.entries[*index].id;
        }
        let mut lines = Vec::new();
        for frame in frames {
            let Some(name) = frame.function() else { continue };
            let name = self.string(name);
            let file = self.string(frame.file().unwrap_or_default());
            let function = self.functions.id((name, file), |id| Function { id, name, file });
            lines.push(Line { function, line: frame.line().unwrap_or(0).into() });
        }
        let address = frames[0].address() as u64;
        let mut mapping = 0;
        if let Some(found) = self.mappings.iter_mut().find(|found| (found.start..found.limit).contains(&address)) {
            found.has_functions &= !lines.is_empty();
            mapping = found.id;
        }
        self.locations.id(frames, |id| Location { id, mapping, address, lines })
    }

    fn sample(&mut self, Entry { stack, labels, weight }: &'a Entry, values: usize) -> Sample {
        Sample {
            locations: stack.split_inclusive(|frame| !frame.is_inlined).map(|frames| self.location(frames)).collect(),
            values: [weight.count, weight.time.as_nanos() as i64][..values].to_vec(),
            labels: labels
                .pairs()
                .map(|(key, text)| Label { key: self.string(key), value: self.string(&text) })
                .collect(),
        }
    }
}
