//! Starting a profile, and finishing it.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use super::collect::{Collection, Collector};
use super::events::kinds_of;
use super::{Entry, Labels, Profile, ProfileKind, Weight, printable};
use crate::debug::helper::Helper;
use crate::debug::stack::{Frame, Symbols};
use crate::sys::clock::Time;

/// Takes a profile of the whole process, from [`start`](Self::start) to [`finish`](Self::finish).
///
/// A wait counts if it begins and ends in that time. A mutex profile also counts those that have not ended, for the part
/// of them that it covers. When there are very many, the short ones are sampled and scaled.
/// Up to 16 profiles can be taken at once. No system call fails with `EINTR` because of one.
///
/// ```
/// use gosched::debug::{ProfileKind, Profiler};
///
/// let profiler = Profiler::start(ProfileKind::Cpu)?;
/// gosched::run(|| (0..1_000_000u64).map(std::hint::black_box).sum::<u64>());
/// let for_go_tool_pprof: Vec<u8> = profiler.finish().to_pprof();
/// # std::io::Result::Ok(())
/// ```
#[doc(alias = "StartCPUProfile", alias = "SetBlockProfileRate", alias = "SetMutexProfileFraction")]
#[must_use = "the profile is thrown away when this is dropped"]
pub struct Profiler {
    kind: ProfileKind,
    started: (SystemTime, Time),
    helper: Helper<Collection>,
}

impl Profiler {
    /// Fails if 16 profiles are being taken already, or if there is no thread or memory for it.
    pub fn start(kind: ProfileKind) -> io::Result<Profiler> {
        let started = (SystemTime::now(), Time::real());
        let collector = Collector::new(kind)?;
        Ok(Profiler { kind, started, helper: Helper::start(c"gosched-profile", |stop| collector.run(&stop))? })
    }

    /// Stops, and names the frames.
    pub fn finish(self) -> Profile {
        let kind = self.kind;
        let (started, since) = self.started;
        let collection = self.collect();
        let mut symbols = Symbols::default();
        let duration = Time::real() - since;
        let has_names = symbols.function_at(Profiler::finish as fn(_) -> _ as usize).is_some();
        let entries = collection.stacks.into_iter().map(|((addresses, labels), weight)| {
            let stack =
                if kind == ProfileKind::Cpu { symbols.frames(&addresses) } else { symbols.frames_at_rest(&addresses) };
            // A sample with no stack would not be shown.
            let stack = if stack.is_empty() { vec![Frame::note("no stack could be read")] } else { stack };
            Entry { stack, labels, weight }
        });
        let mut entries: Vec<_> = entries.collect();
        if kind == ProfileKind::Mutex {
            entries.extend(unfinished_waits(duration));
        }
        if kind == ProfileKind::Mutex && has_names {
            entries.retain(Entry::is_for_a_lock);
        } else if kind == ProfileKind::Mutex {
            for entry in entries.iter_mut().filter(|entry| entry.is_on_a_futex()) {
                entry.stack.insert(0, Frame::note("a lock or another futex: the program has no symbols to tell by"));
            }
        }
        Profile { kind: Some(kind), started, duration, lost: collection.lost, entries }.sorted()
    }

    pub(in crate::debug) fn collect(self) -> Collection {
        self.helper.finish()
    }
}

/// The waits in progress that may be for locks, each counted for at most the last `period`.
fn unfinished_waits(period: Duration) -> Vec<Entry> {
    let dump = crate::debug::dump();
    let mut entries = Vec::new();
    for group in dump.groups() {
        let first = group[0];
        if !first.wait.is_some_and(|(wait, _)| kinds_of(wait.reason).contains(&ProfileKind::Mutex)) {
            continue;
        }
        let mut by_name = BTreeMap::<_, Weight>::new();
        for goroutine in &group {
            let weight = by_name.entry(goroutine.name()).or_default();
            weight.count += 1;
            weight.time += goroutine.wait_time().unwrap_or_default().min(period);
        }
        entries.extend(by_name.into_iter().map(|(name, weight)| Entry {
            stack: first.stack().to_vec(),
            labels: Labels { name: name.map(printable), site: Some(first.spawn_site()), reason: first.wait_reason() },
            weight,
        }));
    }
    entries
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("kind", &self.kind).finish_non_exhaustive()
    }
}
