//! What a goroutine is before it has a slot, and what identifies it throughout.

use std::fmt;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use super::links::{Floor, Link};
use super::probe::Stamp;
use super::{Priority, Section, StackClass};

/// Runs a task's body. It is entered and left inside the runtime, calls [`Section::end_goroutine`] once, and may
/// free the task after that.
pub(crate) type Body = unsafe fn(NonNull<Task>, &Section);

/// The head of a goroutine's one allocation. The layer above puts the closure and its result behind it.
pub(crate) struct Task {
    pub(super) body: Body,
    pub(super) id: AtomicU64,
    /// The goroutine that spawned it, or zero.
    pub(crate) parent: u64,
    /// The address of the spawner's G, which may since have gone.
    pub(super) spawner: usize,
    pub(crate) site: &'static Location<'static>,
    /// Boxed twice to keep the unnamed ones small.
    #[expect(clippy::box_collection)]
    pub(super) name: Option<Box<String>>,
    pub(super) stack: StackClass,
    /// The priority that it was given, and the one that it runs at, which is higher while it holds others up.
    pub(super) own_priority: Priority,
    pub(super) priority: AtomicU8,
    pub(super) floor: Floor,
    /// Whether it has a record in the wait-for graph, to give up as it ends.
    pub(crate) is_party: AtomicBool,
    pub(crate) link: Link,
    pub(super) stamp: Stamp,
}

/// How a goroutine differs from the default.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack: StackClass,
    pub(crate) priority: Option<Priority>,
}

impl Task {
    /// A child of the caller.
    #[inline]
    #[track_caller]
    pub(crate) fn new(body: Body, options: Options) -> Task {
        let spawner = super::G::current();
        let parent = spawner.task();
        let priority = options.priority.unwrap_or(parent.map_or(Priority::Normal, |parent| parent.own_priority));
        Task {
            body,
            id: AtomicU64::new(0),
            parent: parent.map_or(0, |parent| parent.id()),
            spawner: spawner.address(),
            site: Location::caller(),
            name: options.name.map(Box::new),
            stack: options.stack,
            own_priority: priority,
            priority: AtomicU8::new(priority as u8),
            floor: Floor::default(),
            is_party: AtomicBool::new(false),
            link: Link::default(),
            stamp: Stamp::default(),
        }
    }

    /// Unique in the process, and never zero once the task has been spawned.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_id(&self, id: u64) {
        self.id.store(id, Relaxed);
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref().map(String::as_str)
    }

    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        Priority::from_index(self.priority.load(Relaxed))
    }
}

/// Sets aside `count` goroutine ids, and returns the first.
pub(super) fn reserve_ids(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Relaxed)
}

/// As in `goroutine 7 "worker"`, with the name escaped.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id())?;
        self.name().map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}
