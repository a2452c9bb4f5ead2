//! What a goroutine waits for, as far as a loan of priority has to follow it.
//!
//! A join is too hot for an atomic operation, so the joiner only leaves a pointer to its target. A lender that wants
//! to follow one raises [`FOLLOWING`] and makes a heavy fence. A joiner clears its pointer and then waits for that
//! flag to fall before it lets the target go.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};

use super::{Priority, Runtime, Section, Task};
use crate::sys::pointer::Ref;
use crate::sys::spin::{Backoff, SpinLock};

static FOLLOWER: SpinLock<()> = SpinLock::new(());
static FOLLOWING: AtomicBool = AtomicBool::new(false);

/// What a goroutine is waiting for.
#[derive(Default)]
pub(crate) struct Link(AtomicU64);

/// The priority that a goroutine has been lent until it ends, by those that join it.
#[derive(Default)]
pub(crate) struct Floor(AtomicU8);

impl Link {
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
        // Release pairs with the acquire in `lend_onwards`.
        self.0.store(std::ptr::from_ref(target).expose_provenance() as u64, Release);
    }

    #[inline]
    pub(crate) fn end_join(&self) {
        self.0.store(0, Relaxed);
        // Pairs with the heavy fence in `lend_onwards`.
        crate::sys::fence::light();
        // Acquire pairs with the release in `lend_onwards`.
        if FOLLOWING.load(Acquire) {
            wait_for_follower();
        }
    }
}

#[cold]
fn wait_for_follower() {
    let mut backoff = Backoff::default();
    // Acquire pairs with the release in `lend_onwards`. A forked child has no follower.
    while FOLLOWING.load(Acquire) && !super::is_forked() {
        backoff.wait();
    }
}

impl Task {
    #[inline]
    pub(crate) fn own_priority(&self) -> Priority {
        self.own_priority
    }

    fn floor(&self) -> Priority {
        Priority::from_index(self.floor.0.load(Relaxed))
    }

    /// Keeps it from repaying `priority` before it ends. Lend it afterwards.
    pub(crate) fn raise_floor(&self, priority: Priority) {
        self.floor.0.fetch_max(priority as u8, Relaxed);
        // Pairs with the fence in `repay_down_to`: either that sees the floor, or the loan sees its repayment.
        fence(SeqCst);
    }
}

impl Runtime {
    /// Lends `priority` to `task`, to the goroutine that it joins, and so on. Returns the tag of the wait that the
    /// last of them is in, which has yet to hear of the loan.
    pub(crate) fn lend_onwards(&self, _: &Section, task: &Task, priority: Priority) -> Option<u64> {
        let lend = |task: &Task| {
            let raised = self.lend_priority(task, priority);
            // A goroutine that is starting to wait sets its link, takes a lock, and then reads its priority.
            fence(SeqCst);
            if raised { task.link.0.load(Acquire) } else { 0 }
        };
        let is_join = |link| link != 0 && link & Link::TAG == 0;
        let mut link = lend(task);
        if is_join(link) {
            let _follower = FOLLOWER.lock();
            FOLLOWING.store(true, Relaxed);
            while !crate::sys::fence::heavy() {}
            link = task.link.0.load(Acquire);
            while let Some(target) = NonNull::new(std::ptr::with_exposed_provenance_mut::<Task>(link as usize))
                && is_join(link)
            {
                // SAFETY: we read the link after the fence, so its joiner keeps the target until the flag falls.
                let target = unsafe { Ref::new(target) };
                target.raise_floor(priority);
                link = lend(&target);
            }
            FOLLOWING.store(false, Release);
        }
        (link != 0).then_some(link & !Link::TAG)
    }
}

impl Section {
    /// What the caller runs at. A plain thread is `Normal`.
    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        self.g().priority()
    }

    /// As [`repay_priority`](Self::repay_priority), but keeps what joiners have lent.
    pub(crate) fn repay_down_to(&self, still_owed: Priority) {
        let Some(task) = self.g().task() else { return };
        loop {
            let floor = task.floor();
            self.repay_priority(still_owed.max(floor));
            // Pairs with the fence in `raise_floor`.
            fence(SeqCst);
            if task.floor() == floor {
                return;
            }
        }
    }
}
