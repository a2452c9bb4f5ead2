//! Where events wait to be written. Noting one takes a lock that no other P uses, unless there are more than 63.

#![forbid(unsafe_code)]

use std::io;
use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::sched::observe::events::{Event, Topic};
use crate::sched::{P, Task};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::spin::SpinLock;

pub(super) const CAPACITY: usize = 32 << 10;

/// A longer name is cut.
const NAME_BYTES: usize = 64;

/// A lane for each P index, and a last one for events that belong to no P. Whoever has an event adds to its lane, and
/// the tracer's thread empties them all.
static LANES: [CachePadded<SpinLock<Batch>>; 64] = [const { CachePadded::new(SpinLock::new(Batch::new())) }; _];

/// Set while a [`Recording`] exists, by that recording.
static RECORDING: AtomicBool = AtomicBool::new(false);

/// Identifies a P. The default stands for the global queues.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Track {
    pub(super) runtime: u32,
    /// Equal to `runtime` for the runtime's primary scheduler.
    pub(super) scheduler: u32,
    pub(super) index: u32,
}

impl Track {
    fn of(p: &P) -> Track {
        Track { runtime: p.runtime_id(), scheduler: p.scheduler_number(), index: p.index as u32 }
    }
}

pub(super) enum Action {
    /// A goroutine begins to run. Its name, unless the length is zero, is the next in the batch.
    Run {
        id: u64,
        site: &'static Location<'static>,
        name_bytes: u8,
    },
    Stop,
    Ready {
        id: u64,
    },
    Steal {
        victim: usize,
    },
    Preempt,
    HandOff {
        thread: i32,
    },
}

pub(super) struct Record {
    pub(super) time: Time,
    pub(super) track: Track,
    pub(super) action: Action,
}

/// One lane's records, in order of time.
pub(super) struct Batch {
    pub(super) records: heap::Vec<Record>,
    pub(super) names: heap::Vec<u8>,
    /// How many events came after these, and found no room.
    pub(super) lost: u64,
}

impl Batch {
    const fn new() -> Batch {
        Batch { records: heap::vec(), names: heap::vec(), lost: 0 }
    }

    fn run(&mut self, task: &Task) -> Action {
        let name = task.name().unwrap_or_default();
        let end = (0..=name.len().min(NAME_BYTES)).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
        self.names.extend_from_slice(&name.as_bytes()[..end]);
        Action::Run { id: task.id(), site: task.site, name_bytes: end as u8 }
    }
}

/// Has events noted until it is dropped. There is one at a time.
pub(super) struct Recording {
    spare: Batch,
}

impl Recording {
    pub(super) fn start() -> io::Result<Recording> {
        // Acquire pairs with the release in `drop`.
        if RECORDING.swap(true, Acquire) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "a trace is being taken already"));
        }
        // A listener that was still running may have noted something after the last recording ended.
        empty_lanes();
        Topic::Scheduling.listen(Some(note));
        Ok(Recording { spare: Batch::new() })
    }

    /// Takes what has been noted. For a plain thread only.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(&Batch)) {
        for lane in &LANES {
            let mut batch = lane.lock();
            if !batch.records.is_empty() {
                std::mem::swap(&mut *batch, &mut self.spare);
                drop(batch);
                visit(&self.spare);
                self.spare.records.clear();
                self.spare.names.clear();
                self.spare.lost = 0;
            }
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        Topic::Scheduling.listen(None);
        empty_lanes();
        // Release pairs with the acquire in `start`.
        RECORDING.store(false, Release);
    }
}

fn empty_lanes() {
    crate::sched::as_thread(|| {
        for lane in &LANES {
            let mut batch = lane.lock();
            *batch = Batch::new();
        }
    });
}

fn note(event: Event<'_>) {
    let p = match event {
        Event::Run(p, _) | Event::Steal { thief: p, .. } | Event::Preempt(p) | Event::HandOff(p, _) => Some(p),
        Event::Ready(p, _) => p,
        Event::Waited(..) => return,
    };
    let track = p.map_or(Track::default(), Track::of);
    let outside = LANES.len() - 1;
    let mut batch = LANES[p.map_or(outside, |p| p.index % outside)].lock();
    if batch.records.len() == CAPACITY {
        batch.lost += 1;
        return;
    }
    let action = match event {
        Event::Run(_, Some(task)) => batch.run(task),
        Event::Run(_, None) | Event::Waited(..) => Action::Stop,
        Event::Ready(_, task) => Action::Ready { id: task.id() },
        Event::Steal { victim, .. } => Action::Steal { victim: victim.index },
        Event::Preempt(_) => Action::Preempt,
        Event::HandOff(_, m) => Action::HandOff { thread: m.tid().0 },
    };
    batch.records.push(Record { time: Time::real(), track, action });
}
