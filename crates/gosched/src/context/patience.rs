//! What lets one of our own waits give up: a timeout, or the end of a context.

use std::sync::Arc;

use super::node::Node;
use super::{Cancel, CancelFlag, Context, Error};
use crate::sched::{Guard, Lock, Outcome, Section, Wait, WaitList, WaitNode, WaitReason, Waiter, wait_in_list};
use crate::sys::clock::Time;

/// The token with which the flag ends a wait.
const CANCELED: u32 = 1;

/// How long a caller is willing to wait. Make it and drop it outside a section.
pub(crate) struct Patience {
    deadline: Time,
    /// A flag, and the child of the context that sets it.
    listener: Option<(Arc<CancelFlag>, Cancel)>,
}

/// How a wait that may give up has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waited {
    Served,
    GaveUp,
}

impl Patience {
    #[inline]
    pub(crate) fn until(deadline: Time) -> Patience {
        Patience { deadline, listener: None }
    }

    /// Joins the list that `list` picks out of `guard`, unlocks, and parks.
    ///
    /// # Safety
    /// As for [`wait_in_list`].
    #[inline]
    #[track_caller]
    pub(crate) unsafe fn wait_in_list<S, T>(
        &self,
        section: &Section,
        (lock, mut guard): (&Lock<S>, Guard<'_, S>),
        list: impl Fn(&mut S) -> &mut WaitList<T>,
        reason: WaitReason,
        data: T,
    ) -> Waited {
        let wait = Wait::new(reason, self.deadline);
        let Some((flag, _)) = &self.listener else {
            // SAFETY: as the caller promises.
            let (outcome, _) = unsafe { wait_in_list(section, lock, guard, list, wait, data) };
            return if outcome == Outcome::TimedOut { Waited::GaveUp } else { Waited::Served };
        };
        let waiter = Waiter::new(section, wait);
        let node = WaitNode::new(&waiter, 0, data);
        // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
        unsafe { list(&mut guard).push_back(&node) };
        drop(guard);
        if flag.park(section, &waiter, CANCELED) == Outcome::Woken(0) {
            return Waited::Served;
        }
        // SAFETY: this is the list that the node went into.
        unsafe { list(&mut lock.lock(section)).remove(&node) };
        Waited::GaveUp
    }

    /// Parks until `until`, unless patience runs out first.
    #[track_caller]
    pub(super) fn sleep(&self, until: Time) -> Waited {
        let section = Section::enter();
        let waiter = Waiter::new(&section, Wait::new(WaitReason::Sleep, until.min(self.deadline)));
        let outcome = match &self.listener {
            Some((flag, _)) => flag.park(&section, &waiter, CANCELED),
            None => waiter.park(&section),
        };
        if outcome == Outcome::TimedOut && until < self.deadline { Waited::Served } else { Waited::GaveUp }
    }
}

impl Context {
    /// Patience that lasts until the context ends.
    pub(crate) fn patience(&self) -> Patience {
        let Some(node) = &self.node else { return Patience::until(Time::NEVER) };
        let flag = Arc::new(CancelFlag::default());
        Patience { deadline: node.deadline, listener: Some((flag.clone(), Cancel(Node::with_flag(node, flag)))) }
    }

    /// The result of a wait that had this context's [`patience`](Self::patience).
    pub(crate) fn result_of(&self, waited: Waited) -> Result<(), Error> {
        match waited {
            Waited::Served => Ok(()),
            Waited::GaveUp => Err(self.err().unwrap_or(Error::DeadlineExceeded)),
        }
    }

    /// Fails if the context has ended.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.err().map_or(Ok(()), Err)
    }
}
