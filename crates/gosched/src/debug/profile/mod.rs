//! Profiles: stacks, each with a count and a time.
//!
//! | File | Job |
//! |---|---|
//! | `profiler` | Starting and finishing a profile |
//! | `events` | Turning waits and hand-offs into samples |
//! | `collect` | The thread that adds samples up |
//! | `pprof` | pprof's format |

#[cfg(goroutines)]
mod collect;
#[cfg(goroutines)]
mod events;
mod pprof;
#[cfg_attr(not(goroutines), path = "profiler_portable.rs")]
mod profiler;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::panic::Location;
use std::time::{Duration, SystemTime};

pub use profiler::Profiler;

use super::stack::Frame;

/// The CPU time between two samples of a thread.
const CPU_PERIOD: Duration = Duration::from_millis(4);

/// What a [`Profiler`] measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProfileKind {
    /// CPU time, on every thread, sampled at 250 Hz. A new thread is noticed within 20 ms.
    Cpu,
    /// Time spent waiting in channels, joins and locks. Sleeps and I/O are left out.
    Block,
    /// Time spent waiting for a mutex or a reader-writer lock: ours, std's or `parking_lot`'s. Waits that have not ended
    /// count too.
    /// The stack is the waiter's, where Go gives the holder's. A stripped program cannot tell the locks of std and
    /// `parking_lot` from their condition variables and channels, so it lists the waits for all of them.
    Mutex,
    /// The calls that held an OS thread instead of parking: how often each made the scheduler hand a P off, and for
    /// how long it then kept the thread.
    HandOff,
}

/// Whose a sample is, and what it waited in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Labels {
    /// The goroutine's name, made [`printable`].
    pub(super) name: Option<String>,
    pub(super) site: Option<&'static Location<'static>>,
    reason: Option<&'static str>,
}

impl Labels {
    fn pairs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let values = [self.name.clone(), self.site.map(Location::to_string), self.reason.map(str::to_owned)];
        ["goroutine", "spawned_at", "state"].into_iter().zip(values).filter_map(|(key, value)| Some((key, value?)))
    }
}

/// A name with whatever could control a terminal escaped.
fn printable(name: &str) -> String {
    let escape = |c: char| {
        if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { format!("a{c}").escape_debug().skip(1).collect() }
    };
    name.chars().map(escape).collect()
}

#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    /// Negative only in a difference.
    count: i64,
    time: Duration,
}

#[derive(Clone, Debug)]
struct Entry {
    stack: Vec<Frame>,
    labels: Labels,
    weight: Weight,
}

impl Entry {
    fn is_on_a_futex(&self) -> bool {
        self.labels.reason == Some(crate::sched::WaitReason::Futex.name())
    }

    fn is_for_a_lock(&self) -> bool {
        !self.is_on_a_futex() || self.stack.iter().any(Frame::is_a_locks_wait)
    }
}

/// A finished profile. `{}` prints it as text, heaviest stack first.
///
/// Each sample is labelled with its goroutine's name (`goroutine`), if it has one, with its spawn site (`spawned_at`),
/// and with what it waited in (`state`).
#[derive(Clone, Debug)]
pub struct Profile {
    /// None for a profile of goroutines, which has counts alone.
    kind: Option<ProfileKind>,
    started: SystemTime,
    duration: Duration,
    lost: u64,
    entries: Vec<Entry>,
}

impl Profile {
    /// A [`dump`](super::dump) as a profile: how many goroutines have each stack.
    pub fn goroutines() -> Profile {
        let started = SystemTime::now();
        let dump = super::dump();
        let mut entries = Vec::new();
        for group in dump.groups() {
            let first = group[0];
            let mut by_name = BTreeMap::new();
            for goroutine in group.iter() {
                *by_name.entry(goroutine.name()).or_default() += 1;
            }
            // A sample with no stack would not be shown.
            let stack = if first.stack().is_empty() { &[Frame::note(first.status())] } else { first.stack() };
            entries.extend(by_name.into_iter().map(|(name, count)| Entry {
                stack: stack.to_vec(),
                labels: Labels {
                    name: name.map(printable),
                    site: Some(first.spawn_site()),
                    reason: Some(first.status()),
                },
                weight: Weight { count, time: Duration::ZERO },
            }));
        }
        Profile { kind: None, started, duration: Duration::ZERO, lost: 0, entries }.sorted()
    }

    /// How a profile of goroutines differs from an `earlier` one. Stacks whose counts are the same are left out.
    pub(super) fn since(self, earlier: Profile) -> Profile {
        // A dump gives stacks that read the same the addresses of any one of them.
        let mut changes = HashMap::<(Vec<String>, Labels), Entry>::new();
        for (entries, sign) in [(self.entries, 1), (earlier.entries, -1)] {
            for entry in entries {
                let count = entry.weight.count;
                let key = (entry.stack.iter().map(Frame::to_string).collect(), entry.labels.clone());
                changes.entry(key).or_insert(Entry { weight: Weight::default(), ..entry }).weight.count += sign * count;
            }
        }
        let entries = changes.into_values().filter(|entry| entry.weight.count != 0).collect();
        let duration = self.started.duration_since(earlier.started).unwrap_or_default();
        Profile { duration, entries, ..self }.sorted()
    }

    fn sorted(mut self) -> Profile {
        self.entries.sort_by_key(|entry| std::cmp::Reverse((entry.weight.time, entry.weight.count)));
        self
    }

    /// The profile in pprof's format, a gzipped protocol buffer.
    pub fn to_pprof(&self) -> Vec<u8> {
        pprof::encode(self)
    }

    /// The profile as flame graph tools read it: a line for each stack, outermost frame first, with its time in
    /// microseconds or its number of goroutines.
    pub fn to_folded(&self) -> String {
        self.fold(false)
    }

    /// The folded form. With `by_name`, each stack begins with a frame for its goroutine's name.
    pub(super) fn fold(&self, by_name: bool) -> String {
        let mut totals = BTreeMap::<_, u128>::new();
        for Entry { stack, labels, weight } in &self.entries {
            let mut frames = Vec::new();
            if by_name {
                // The quotes keep a name from being read as a comment or a count.
                frames.push(labels.name.as_ref().map_or("(unnamed)".into(), |name| format!("“{name}”")));
            }
            frames.extend(stack.iter().rev().map(Frame::label));
            // The type `[u8; 4]` has the separator in it.
            let names: Vec<_> = frames.iter().map(|frame| frame.replace(';', ",")).collect();
            let value = if self.kind.is_some() { weight.time.as_micros() } else { weight.count.max(0) as u128 };
            *totals.entry(names.join(";")).or_default() += value;
        }
        let mut text = String::new();
        for (stack, total) in totals {
            if total > 0 {
                text += &format!("{stack} {total}\n");
            }
        }
        text
    }

    /// The names of what the profile counts, and of what it times.
    fn measures(&self) -> (&'static str, Option<&'static str>) {
        match self.kind {
            None => ("goroutine", None),
            Some(ProfileKind::Cpu) => ("samples", Some("cpu")),
            Some(ProfileKind::Block | ProfileKind::Mutex) => ("contentions", Some("delay")),
            Some(ProfileKind::HandOff) => ("handoffs", Some("held")),
        }
    }

    fn caveat(&self) -> Option<String> {
        if self.lost == 0 {
            return None;
        }
        Some(format!("{} samples were lost, because they came too fast", self.lost))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (counted, timed) = self.measures();
        writeln!(f, "{} stacks in {:.1?}", self.entries.len(), self.duration)?;
        if let Some(caveat) = self.caveat() {
            writeln!(f, "{caveat}")?;
        }
        for Entry { stack, labels, weight } in &self.entries {
            write!(f, "\n{counted}={}", weight.count)?;
            if let Some(timed) = timed {
                write!(f, " {timed}={:.1?}", weight.time)?;
            }
            for (key, value) in labels.pairs() {
                write!(f, " {key}={value:?}")?;
            }
            for frame in stack.iter() {
                write!(f, "\n{frame}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
