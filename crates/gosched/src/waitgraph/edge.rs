//! A wait that is an edge of the graph.

use std::any::Any;
use std::cell::Cell;
use std::panic::Location;
use std::ptr::NonNull;

use super::queue::Queue;
use super::{Local, LockState, Token, trigger};
use crate::sched::priority::inherit;
use crate::sched::{self, G, Lock, Outcome, Priority, Section, Task, Wait, WaitReason, Waiter, Wakeup};
use crate::sys::pointer::{Ref, Stable};

/// What a caller on a cycle is to unwind with, once it has left its section.
pub(crate) type Payload = Box<dyn Any + Send>;

/// The token of a claim that does not come from what the caller waits for.
pub(super) const INTERRUPTED: usize = 1;

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Nobody in particular, so the wait is no edge.
    Unknown,
    /// The end of a goroutine, or of all in a scope. Those know who waits for them.
    End,
    /// The owner of this mutex.
    Owner(Ref<LockState>),
    /// The readers of the lock with this name.
    Readers(u64),
    /// The goroutines of the wait group that has this queue.
    Members(Ref<Lock<Queue>>),
}

/// A wait in progress. It lives on its caller's stack, and others read it while the caller cannot return.
pub(super) struct Waiting {
    pub(super) waiter: Waiter,
    target: Target,
    pub(super) g: Stable<G>,
    pub(super) local: Stable<Local>,
    pub(super) site: &'static Location<'static>,
    pub(super) reason: WaitReason,
    may_unwind: bool,
    /// Only the detector reads and writes this.
    pub(super) is_reported: Cell<bool>,
    /// The detector writes this once it has claimed the waiter, and the caller reads it once it has been woken.
    pub(super) deadlock: Cell<Option<Payload>>,
}

// SAFETY: the waiter may be claimed from any thread, the cells are the detector's, and the rest does not change.
unsafe impl Sync for Waiting {}

impl Waiting {
    /// Unless the target is `End`, the waiter may be claimed from anywhere.
    ///
    /// # Safety
    /// What `target` points at must outlive the wait.
    #[inline(always)]
    pub(super) unsafe fn new(section: &Section, wait: Wait, target: Target, may_unwind: bool) -> Waiting {
        Waiting {
            waiter: if let Target::End = target { Waiter::sole(section, wait) } else { Waiter::new(section, wait) },
            target,
            g: G::current(),
            local: Local::get(),
            site: wait.site,
            reason: wait.reason,
            may_unwind: may_unwind && !std::thread::panicking(),
            is_reported: Cell::new(false),
            deadlock: Cell::new(None),
        }
    }

    /// The wait of a join or a scope.
    #[inline(always)]
    pub(super) fn for_end(section: &Section, wait: Wait, may_unwind: bool) -> Waiting {
        // SAFETY: this target points at nothing.
        unsafe { Waiting::new(section, wait, Target::End, may_unwind) }
    }

    pub(super) fn target(&self) -> Target {
        self.target
    }

    /// The mutex whose owner the wait is for.
    pub(super) fn lock(&self) -> Option<&LockState> {
        let Target::Owner(lock) = self.target else { return None };
        // SAFETY: promised to `new`.
        Some(unsafe { lock.get() })
    }

    /// The caller's task, if the caller is a goroutine.
    #[inline(always)]
    pub(super) fn task(&self) -> Option<&Task> {
        // SAFETY: the wait is on the goroutine's stack, so the goroutine has not ended.
        self.g.task().map(|task| unsafe { task.get() })
    }

    /// Whether the detector may end the wait with a panic.
    pub(super) fn may_unwind(&self) -> bool {
        // A slot with no goroutine is running destructors, which must not unwind.
        self.may_unwind && (self.g.task().is_some() || self.g.runtime().is_none())
    }

    /// # Safety
    /// No copy may be used once the wait has returned.
    #[inline(always)]
    pub(super) unsafe fn share(&self) -> Ref<Waiting> {
        // SAFETY: as the caller promises.
        unsafe { Ref::new(NonNull::from(self)) }
    }

    /// Parks in a wait for younger goroutines, which has been published under a lock of theirs.
    #[inline(always)]
    pub(super) fn park_unlisted(&self, section: &Section) {
        trigger::note_unlisted_wait();
        self.waiter.park(section);
    }

    /// Lists a published wait, calls `listed`, and parks. The caller must have asked for its token.
    #[inline]
    pub(super) fn park_listed(&self, section: &Section, listed: impl FnOnce()) -> Outcome {
        let participant = self.local.participant().filter(|_| !sched::is_forked());
        if let Some(participant) = participant {
            // SAFETY: the wait is unlisted below.
            unsafe { participant.list_wait(section, self) };
            // A simulation reports its own stuck states.
            if !self.g.runtime().is_some_and(|runtime| runtime.is_simulated()) {
                participant.show_waiting();
                trigger::note_listed_wait();
            }
        }
        listed();
        let outcome = self.waiter.park(section);
        if let Some(participant) = participant {
            participant.unlist_wait(section);
        }
        outcome
    }

    /// Waits for `target`, in whose header this has been published, and lends it the caller's priority. If the wait
    /// `is_listed`, the caller must have asked for its token.
    #[inline(always)]
    pub(super) fn park_in_join(&self, section: &Section, target: &Task, is_listed: bool) {
        let priority = inherit::callers_priority();
        if target.priority.own() < priority {
            lend_until_end(section, target, priority);
        }
        if is_listed { self.park_listed_in_join(section) } else { self.park_unlisted(section) }
    }

    #[inline(never)]
    fn park_listed_in_join(&self, section: &Section) {
        self.park_listed(section, || ());
    }

    /// Ends a wait for a lock without granting the lock. A join need not start again: a lender follows it by itself.
    pub(super) fn claim_to_restart(&self) -> Option<Wakeup> {
        match self.target {
            Target::Owner(_) | Target::Readers(_) => self.waiter.claim(INTERRUPTED),
            Target::Unknown | Target::End | Target::Members(_) => None,
        }
    }

    /// Fails if the detector has ended the wait.
    #[inline(always)]
    pub(super) fn check_deadlock(&self) -> Result<(), Payload> {
        self.deadlock.take().map_or(Ok(()), Err)
    }
}

#[cold]
fn lend_until_end(section: &Section, target: &Task, priority: Priority) {
    let Some(runtime) = G::current().runtime() else { return };
    target.priority.keep_until_end(priority);
    if let Some(token) = inherit::lend(section, &runtime, target, priority) {
        Token(token).restart_wait(section);
    }
}
