//! A wait that is an edge of the graph.

use std::any::Any;
use std::cell::Cell;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::queue::Queue;
use super::{Me, Token, trigger};
use crate::sched::priority::inherit;
use crate::sched::{self, G, Lock, Outcome, Priority, Section, Task, Wait, WaitReason, Waiter, Wakeup};
use crate::sync::raw_mutex::RawMutex;
use crate::sys::pointer::Ref;
use crate::sys::pointer::Stable;

/// What a caller on a cycle is to unwind with, once it has left its section.
pub(crate) type Payload = Box<dyn Any + Send>;

/// The token of a claim that does not come from what the caller waits for.
pub(super) const DISTURBED: usize = 1;

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Nobody in particular: it is no edge.
    Unknown,
    /// The end of a goroutine, or of all in a scope. Those know who waits for them.
    End,
    Owner(Ref<RawMutex>),
    /// The readers of the lock with this name.
    Readers(u64),
    /// The goroutines of the wait group that has this queue.
    Members(Ref<Lock<Queue>>),
}

/// It lives on its caller's stack, and others read it while the caller cannot return.
pub(crate) struct Waiting {
    pub(crate) waiter: Waiter,
    pub(super) target: Target,
    pub(super) g: Stable<G>,
    pub(super) me: Ref<Me>,
    pub(super) site: &'static Location<'static>,
    pub(super) reason: WaitReason,
    pub(super) may_unwind: bool,
    /// Only the detector uses this, and it writes the verdict only once it has claimed the waiter.
    pub(super) reported: Cell<bool>,
    pub(super) verdict: Cell<Option<Payload>>,
}

// SAFETY: the waiter may be claimed from any thread, the cells are the detector's, and the rest does not change.
unsafe impl Sync for Waiting {}

impl Waiting {
    /// Unless the target is `End`, the waiter may be claimed from anywhere. A wait with a deadline is no edge.
    #[inline(always)]
    pub(crate) fn new(section: &Section, wait: Wait, target: Target, may_unwind: bool) -> Waiting {
        Waiting {
            waiter: if let Target::End = target { Waiter::sole(section, wait) } else { Waiter::new(section, wait) },
            target,
            g: G::current(),
            me: Me::get(),
            site: wait.site,
            reason: wait.reason,
            may_unwind: may_unwind && !std::thread::panicking(),
            reported: Cell::new(false),
            verdict: Cell::new(None),
        }
    }

    /// # Safety
    /// No copy may be used once the wait has returned.
    #[inline(always)]
    pub(crate) unsafe fn share(&self) -> Ref<Waiting> {
        // SAFETY: as the caller promises.
        unsafe { Ref::new(NonNull::from(self)) }
    }

    /// Parks in a wait for younger goroutines, which has been published under a lock of theirs.
    #[inline(always)]
    pub(crate) fn park_unlisted(&self, section: &Section) {
        trigger::note_unlisted_wait();
        self.waiter.park(section);
    }

    /// Lists a published wait, calls `listed`, and parks. The caller must have asked for its token.
    #[inline]
    pub(crate) fn park_listed(&self, section: &Section, listed: impl FnOnce()) -> Outcome {
        let party = self.me.party().filter(|_| !sched::is_forked());
        if let Some(party) = party {
            // SAFETY: it is withdrawn below, under the lock that its readers hold.
            party.state.lock(section).waiting = Some(unsafe { self.share() });
            // A simulation reports its own stuck states.
            if !self.g.runtime().is_some_and(|runtime| runtime.is_simulated()) {
                // Pairs with the detector, which disarms the alarm and then looks at this.
                party.is_waiting.store(true, SeqCst);
                trigger::note_listed_wait();
            }
        }
        listed();
        let outcome = self.waiter.park(section);
        if let Some(party) = party {
            party.is_waiting.store(false, Relaxed);
            party.state.lock(section).waiting = None;
        }
        outcome
    }

    /// Waits for `target`, in whose packet this has been published, and lends it the caller's priority. If it is
    /// `listed`, the caller must have asked for its token.
    #[inline(always)]
    pub(crate) fn park_in_join(&self, section: &Section, target: &Task, listed: bool) {
        let priority = inherit::callers_priority();
        if target.priority.own() < priority {
            lend_until_end(section, target, priority);
        }
        if listed { self.park_listed_in_join(section) } else { self.park_unlisted(section) }
    }

    #[inline(never)]
    fn park_listed_in_join(&self, section: &Section) {
        self.park_listed(section, || ());
    }

    /// Ends a lock's wait without giving it the lock. A join needs no rousing: a lender follows its link.
    pub(super) fn rouse(&self) -> Option<Wakeup> {
        matches!(self.target, Target::Owner(_) | Target::Readers(_)).then(|| self.waiter.claim(DISTURBED))?
    }

    /// Fails if the detector has ended the wait.
    #[inline(always)]
    pub(crate) fn verdict(&self) -> Result<(), Payload> {
        self.verdict.take().map_or(Ok(()), Err)
    }
}

#[cold]
fn lend_until_end(section: &Section, target: &Task, priority: Priority) {
    if let Some(runtime) = G::current().runtime() {
        target.priority.keep_until_end(priority);
        inherit::lend(section, &runtime, target, priority).inspect(|&token| Token(token).rouse(section));
    }
}
