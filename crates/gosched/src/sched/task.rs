//! What a goroutine is before it has a slot, and what identifies it throughout.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicU64};

use super::observe::latency::ReadyAt;
use super::priority::inherit::{BlockedOn, TaskPriority};
use super::{G, Priority, Section, StackClass};

/// Runs a task's closure. It is entered and left inside the runtime, calls [`end_goroutine`](super::end_goroutine)
/// once, and may free the task after that.
pub(crate) type Body = unsafe fn(NonNull<Task>, &Section);

/// The head of a goroutine's one allocation. The layer above puts the closure and its result behind it.
pub(crate) struct Task {
    pub(super) body: Body,
    /// Written once, by its spawner.
    pub(super) id: AtomicU64,
    /// The goroutine that spawned it, or zero.
    pub(crate) parent: u64,
    /// The address of the spawner's G, which may since have gone.
    pub(super) spawner: usize,
    pub(crate) site: &'static Location<'static>,
    pub(super) name: TaskName,
    pub(super) stack: StackClass,
    pub(crate) priority: TaskPriority,
    /// Whether it has a record in the wait-for graph, to give up as it ends. Only the goroutine itself writes this.
    pub(crate) is_participant: AtomicBool,
    pub(crate) blocked_on: BlockedOn,
    pub(super) ready_at: ReadyAt,
    /// How many goroutines it has added to a backlog. Only the goroutine itself writes this.
    #[cfg_attr(not(goroutines), expect(dead_code, reason = "threads have no backlog"))]
    spawns_past_limit: AtomicU16,
}

const _: () = assert!(size_of::<Task>() == 72, "every queued goroutine has one");

/// Null, or a box that it owns. The text is boxed twice to keep unnamed tasks small.
#[repr(transparent)]
pub(super) struct TaskName(AtomicPtr<String>);

impl Drop for TaskName {
    #[inline]
    fn drop(&mut self) {
        if let Some(name) = NonNull::new(*self.0.get_mut()) {
            // SAFETY: it is our box.
            drop(unsafe { Box::from_raw(name.as_ptr()) });
        }
    }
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
        let (parent, parents_priority) =
            G::with_own_task(|parent| (parent.id(), parent.priority.own())).unwrap_or((0, Priority::Normal));
        Task {
            body,
            id: AtomicU64::new(0),
            parent,
            spawner: G::current().address(),
            site: Location::caller(),
            name: TaskName(AtomicPtr::new(options.name.map_or(null_mut(), |name| Box::into_raw(Box::new(name))))),
            stack: options.stack,
            priority: TaskPriority::new(options.priority.unwrap_or(parents_priority)),
            is_participant: AtomicBool::new(false),
            blocked_on: BlockedOn::default(),
            ready_at: ReadyAt::default(),
            spawns_past_limit: AtomicU16::new(0),
        }
    }

    /// Unique in the process, and never zero once the task has been spawned.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// Gives an id to a task whose spawner has no P.
    pub(super) fn take_shared_id(&self) {
        self.id.store(NEXT_ID.fetch_add(1, Relaxed), Relaxed);
    }

    /// Counts a spawn of the goroutine's that has added to a backlog, and returns how many have.
    #[cfg(goroutines)]
    pub(super) fn count_spawn_past_limit(&self) -> usize {
        let count = self.spawns_past_limit.load(Relaxed).saturating_add(1);
        self.spawns_past_limit.store(count, Relaxed);
        count.into()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: a name stays until the task is dropped, or `take_name` is called. Acquire pairs with `name_once`.
        unsafe { self.name.0.load(Acquire).as_ref() }.map(String::as_str)
    }

    /// Names a task that has been spawned, unless it has a name.
    pub(crate) fn name_once(&self, name: String) {
        let name = Box::into_raw(Box::new(name));
        // Release pairs with the acquire in `name`.
        if self.name.0.compare_exchange(null_mut(), name, Release, Relaxed).is_err() {
            drop(TaskName(AtomicPtr::new(name)));
        }
    }

    /// Takes the name away, to be freed when the result is dropped. The task then needs no global allocator.
    ///
    /// # Safety
    /// Nobody may be using the name, or ask for it meanwhile.
    pub(crate) unsafe fn take_name(&self) -> Option<impl Sized + use<>> {
        self.name()?;
        Some(TaskName(AtomicPtr::new(self.name.0.swap(null_mut(), Relaxed))))
    }
}

/// As in `goroutine 7 "worker"`, with the name escaped.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id())?;
        match self.name() {
            Some(name) => write!(f, " {name:?}"),
            None => Ok(()),
        }
    }
}

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// The ids that one P has set aside, so that a spawn seldom touches the process's counter.
#[derive(Default)]
#[repr(C)]
pub(super) struct IdBatch {
    next: Cell<u64>,
    left: Cell<u32>,
}

impl IdBatch {
    const LEN: u32 = 256;

    #[inline]
    pub(super) fn assign(&self, task: &Task) {
        if self.left.get() == 0 {
            self.next.set(NEXT_ID.fetch_add(IdBatch::LEN.into(), Relaxed));
            self.left.set(IdBatch::LEN);
        }
        task.id.store(self.next.get(), Relaxed);
        self.next.set(self.next.get() + 1);
        self.left.set(self.left.get() - 1);
    }
}
