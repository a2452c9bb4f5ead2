//! The waiters of a lock or a wait group: most urgent first, and then oldest first.

use std::cell::Cell;

use super::protocol::ownership::WaitQueue;
use super::{Payload, Target, Token, Waiting};
use crate::sched::priority::inherit::callers_priority;
use crate::sched::{Guard, Lock, Outcome, Priority, Section, Wait, WaitList, WaitNode, Wakeup, Wakeups};
use crate::sys::clock::Time;

/// How often more urgent waiters may step in front of one. The bound keeps that one from starving.
const MOST_PASSES: u8 = 64;

/// A waiter's details. The cells are used under the queue's lock, or by whoever has claimed the waiter.
pub(crate) struct Entry {
    token: Token,
    pub(crate) priority: Priority,
    /// The waiter goes ahead of the others of its priority.
    pub(crate) is_first: bool,
    /// The waiter must be handed the lock, and not only woken to try for it.
    pub(crate) is_starving: bool,
    is_granted: Cell<bool>,
    is_queued: Cell<bool>,
    passes: Cell<u8>,
}

impl Entry {
    #[inline]
    pub(crate) fn new(token: Token) -> Entry {
        Entry {
            token,
            priority: callers_priority(),
            is_first: false,
            is_starving: false,
            is_granted: Cell::new(false),
            is_queued: Cell::new(false),
            passes: Cell::new(0),
        }
    }
}

pub(crate) struct Queue {
    list: WaitList<Entry>,
    /// How many waiters have each priority.
    counts: [u32; 3],
    /// The priority of a mutex's waiter that has been woken, and has yet to try for it.
    pub(crate) woken: Option<Priority>,
}

/// What a caller waits for, and how.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) wait: Wait,
    pub(crate) target: Target,
    pub(crate) may_unwind: bool,
}

/// How a wait in a queue ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The caller has what it asked for.
    Granted,
    TryAgain,
}

impl Queue {
    pub(crate) const fn new() -> Queue {
        Queue { list: WaitList::new(), counts: [0; 3], woken: None }
    }

    #[inline]
    fn front(&self) -> Option<&Entry> {
        self.list.iter().next().map(|(_, entry)| entry)
    }

    /// The highest priority of any waiter.
    #[inline]
    pub(crate) fn top(&self) -> Option<Priority> {
        [Priority::High, Priority::Normal, Priority::Low]
            .into_iter()
            .find(|&priority| self.counts[priority as usize] > 0)
    }

    /// Claims the first waiter that `accept`s. Its entry may be used until the wake-up is spent.
    #[inline]
    pub(crate) fn claim(&mut self, accept: impl Fn(&Entry) -> bool) -> Option<(Wakeup, &Entry)> {
        let counts = &mut self.counts;
        let leaves = |_: &_, entry: &Entry| {
            let accepted = accept(entry);
            counts[entry.priority as usize] -= u32::from(accepted);
            entry.is_queued.set(!accepted);
            accepted
        };
        // SAFETY: the waiter stays put until it is woken, which our caller does only after unlocking the queue.
        self.list.claim_where(leaves).map(|(wakeup, entry)| (wakeup, unsafe { entry.as_ref() }))
    }

    /// Claims every waiter, and marks it as granted.
    pub(crate) fn grant_all(&mut self) -> Wakeups {
        let mut wakeups = Wakeups::new();
        while let Some((wakeup, entry)) = self.claim(|_| true) {
            entry.is_granted.set(true);
            wakeups.push(wakeup);
        }
        wakeups
    }

    /// # Safety
    /// As for [`WaitList::push_back`].
    #[inline]
    unsafe fn insert(&mut self, node: &WaitNode<Entry>) {
        let entry = &node.data;
        let goes_before = |other: &Entry| match other.priority.cmp(&entry.priority) {
            std::cmp::Ordering::Less if other.passes.get() < MOST_PASSES => {
                other.passes.set(other.passes.get() + 1);
                true
            }
            order => order.is_eq() && entry.is_first,
        };
        // SAFETY: passed on to the caller.
        unsafe {
            if entry.is_first || self.counts[..entry.priority as usize].iter().any(|&count| count > 0) {
                self.list.insert_before(node, goes_before);
            } else {
                self.list.push_back(node);
            }
        }
        self.counts[entry.priority as usize] += 1;
        entry.is_queued.set(true);
    }

    /// Joins the queue, shows it to `queued`, unlocks it, calls `lend`, and parks. A wait with a deadline is no edge.
    ///
    /// # Safety
    /// `queue` must be `lock`'s guard, and the request's target must outlive the call.
    #[inline]
    pub(crate) unsafe fn wait(
        section: &Section,
        (lock, mut queue): (&Lock<Queue>, Guard<'_, Queue>),
        (request, entry): (Request, Entry),
        queued: impl FnOnce(&Queue),
        lend: impl FnOnce(Priority),
    ) -> Result<Answer, Payload> {
        let target = if request.wait.deadline == Time::NEVER { request.target } else { Target::Unknown };
        // SAFETY: the caller vouches for the target.
        let waiting = unsafe { Waiting::new(section, request.wait, target, request.may_unwind) };
        let task = waiting.task().filter(|_| waiting.local.participant().is_some());
        let node = WaitNode::new(&waiting.waiter, 0, entry);
        // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
        unsafe { queue.insert(&node) };
        queued(&queue);
        drop(queue);
        if let Some(task) = task {
            task.blocked_on.set_tag(Some(node.data.token.0));
        }
        let outcome = waiting.park_listed(section, || {
            let Entry { token, priority, .. } = node.data;
            // A loan that came too early to restart our wait shows in our priority by now.
            if callers_priority() > priority { token.restart_wait(section) } else { lend(priority) }
        });
        if let Some(task) = task {
            task.blocked_on.set_tag(None);
        }
        if outcome != Outcome::Woken(0) {
            let mut queue = lock.lock(section);
            queue.counts[node.data.priority as usize] -= u32::from(node.data.is_queued.get());
            // SAFETY: this is the list that the node went into.
            unsafe { queue.list.remove(&node) };
        }
        waiting.check_deadlock()?;
        Ok(if node.data.is_granted.get() { Answer::Granted } else { Answer::TryAgain })
    }
}

impl WaitQueue for Queue {
    type Wakeup = Wakeup;

    const IN_TRANSIT: u64 = Token::ANONYMOUS.0;

    /// A waiter that is already awake will see to the rest.
    #[inline]
    fn needs_wakeup(&self) -> bool {
        self.front().is_some_and(|front| front.is_starving || self.woken < self.top())
    }

    #[inline]
    fn must_hand_over(&self) -> bool {
        // One that needs a loan to run at all can get that only as the owner.
        self.front().zip(self.top()).is_some_and(|(front, top)| front.is_starving || front.token.is_outranked_by(top))
    }

    #[inline]
    fn claim_next(&mut self, is_granted: bool) -> Option<(Wakeup, u64)> {
        let (wakeup, entry) = self.claim(|_| true)?;
        entry.is_granted.set(is_granted);
        let Entry { token, priority, .. } = *entry;
        if !is_granted {
            self.woken = Some(priority);
        }
        Some((wakeup, token.0))
    }
}
