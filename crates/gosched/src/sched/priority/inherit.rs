//! Lending a priority to the goroutine that holds up a more urgent one, and onwards along the joins that it waits in.
//!
//! A join is too hot for an atomic operation, so the joiner only leaves a pointer to its target. A lender that wants
//! to follow one raises [`FOLLOWING`] and makes a heavy fence. A joiner clears its pointer and then waits for that
//! flag to fall before it lets the target go.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};

use crate::sched::{G, Priority, Runtime, Section, Task, is_forked, run_at};
use crate::sys;
use crate::sys::spin::{Backoff, SpinLock};

static FOLLOWER: SpinLock<()> = SpinLock::new(());
static FOLLOWING: AtomicBool = AtomicBool::new(false);

/// A goroutine's priorities. Lenders raise the two atomics, and only the goroutine itself lowers one.
pub(crate) struct TaskPriority {
    own: Priority,
    /// What it runs at, which is above its own while it holds up a more urgent goroutine.
    current: AtomicU8,
    /// What those that join it have lent, which it keeps until it ends.
    until_end: AtomicU8,
}

impl TaskPriority {
    #[inline]
    pub(in crate::sched) fn new(own: Priority) -> TaskPriority {
        TaskPriority { own, current: AtomicU8::new(own as u8), until_end: AtomicU8::new(Priority::Low as u8) }
    }

    /// The priority that it was given.
    #[inline]
    pub(crate) fn own(&self) -> Priority {
        self.own
    }

    #[inline]
    pub(crate) fn current(&self) -> Priority {
        Priority::from_byte(self.current.load(Relaxed))
    }

    fn until_end(&self) -> Priority {
        Priority::from_byte(self.until_end.load(Relaxed))
    }

    /// Keeps the goroutine from repaying `priority` before it ends. Lend it afterwards.
    pub(crate) fn keep_until_end(&self, priority: Priority) {
        self.until_end.fetch_max(priority as u8, Relaxed);
        // Pairs with the fence in `repay_down_to`: either that sees this, or the loan sees its repayment.
        fence(SeqCst);
    }
}

/// What a goroutine is waiting for, as far as a loan has to follow it. Only the goroutine itself writes it.
#[derive(Default)]
pub(crate) struct BlockedOn(AtomicU64);

impl BlockedOn {
    /// Marks a number from the layer above. Anything else but zero is a task's address.
    const TAG: u64 = 1;

    /// Notes a wait that the layer above knows by `tag`, whose lowest bit is clear.
    #[inline]
    pub(crate) fn set_tag(&self, tag: Option<u64>) {
        self.0.store(tag.map_or(0, |tag| tag | Self::TAG), Relaxed);
    }

    /// # Safety
    /// `target` must stay valid until [`end_join`](Self::end_join) has returned.
    #[inline]
    pub(crate) unsafe fn begin_join(&self, target: &Task) {
        // Release pairs with the acquire in `load`.
        self.0.store(std::ptr::from_ref(target).expose_provenance() as u64, Release);
    }

    #[inline]
    pub(crate) fn end_join(&self) {
        self.0.store(0, Relaxed);
        // Pairs with the heavy fence in `lend_along_joins`.
        sys::fence::light();
        // Acquire pairs with the release in `lend_along_joins`.
        if FOLLOWING.load(Acquire) {
            wait_for_follower();
        }
    }

    fn load(&self) -> Blocker {
        // Acquire pairs with the release in `begin_join`.
        match self.0.load(Acquire) {
            0 => Blocker::Nothing,
            word if word & Self::TAG != 0 => Blocker::Tag(word & !Self::TAG),
            address => Blocker::Join(std::ptr::with_exposed_provenance(address as usize)),
        }
    }
}

#[derive(Clone, Copy)]
enum Blocker {
    Nothing,
    Tag(u64),
    Join(*const Task),
}

#[cold]
fn wait_for_follower() {
    let mut backoff = Backoff::default();
    // Acquire pairs with the release in `lend_along_joins`. A forked child has no follower.
    while FOLLOWING.load(Acquire) && !is_forked() {
        backoff.wait();
    }
}

/// Lends `priority` to `task`, to the goroutine that it joins, and so on. Returns the tag of the wait that the last of
/// them is in, which has yet to hear of the loan.
pub(crate) fn lend(_: &Section, runtime: &Runtime, task: &Task, priority: Priority) -> Option<u64> {
    let mut blocker = lend_to_one(runtime, task, priority);
    if let Blocker::Join(_) = blocker {
        blocker = lend_along_joins(runtime, task, priority);
    }
    match blocker {
        Blocker::Tag(tag) => Some(tag),
        Blocker::Nothing | Blocker::Join(_) => None,
    }
}

/// Returns what the goroutine waits for, or nothing if it had this priority already.
fn lend_to_one(runtime: &Runtime, task: &Task, priority: Priority) -> Blocker {
    let mut is_raised = false;
    if let Some(schedulers) = runtime.schedulers()
        && task.priority.current() < priority
        && task.priority.current.fetch_max(priority as u8, Relaxed) < priority as u8
    {
        schedulers.refile_for_loan(priority);
        is_raised = true;
    }
    // A goroutine that is starting to wait notes what for, takes a lock, and then reads its priority.
    fence(SeqCst);
    if is_raised { task.blocked_on.load() } else { Blocker::Nothing }
}

fn lend_along_joins(runtime: &Runtime, first: &Task, priority: Priority) -> Blocker {
    let _follower = FOLLOWER.lock();
    FOLLOWING.store(true, Relaxed);
    while !sys::fence::heavy() {}
    let mut blocker = first.blocked_on.load();
    while let Blocker::Join(target) = blocker {
        // SAFETY: we read the pointer after the fence, so its joiner keeps the target until the flag falls.
        let target = unsafe { &*target };
        target.priority.keep_until_end(priority);
        blocker = lend_to_one(runtime, target, priority);
    }
    // Release pairs with the acquires in `end_join` and `wait_for_follower`.
    FOLLOWING.store(false, Release);
    blocker
}

/// What the caller runs at. A plain thread is `Normal`.
#[inline]
pub(crate) fn callers_priority() -> Priority {
    G::with_own_task(|task| task.priority.current()).unwrap_or(Priority::Normal)
}

/// Returns the calling goroutine to the highest of its own priority, `still_owed`, and what its joiners have lent.
pub(crate) fn repay_down_to(section: &Section, still_owed: Priority) {
    if !section.is_goroutine() {
        return;
    }
    G::with_own_task(|task| {
        loop {
            let until_end = task.priority.until_end();
            let priority = task.priority.own.max(still_owed).max(until_end);
            task.priority.current.store(priority as u8, Relaxed);
            run_at(section, priority);
            // Pairs with the fence in `keep_until_end`.
            fence(SeqCst);
            if task.priority.until_end() == until_end {
                return;
            }
        }
    });
}
