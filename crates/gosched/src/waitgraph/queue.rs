//! The waiters of a lock or a wait group: most urgent first, and then oldest first.
//!
//! Each priority has a list of its own, so joining and leaving cost the same however many wait.

use std::cell::Cell;

use super::protocol::ownership::WaitQueue;
use super::{Payload, Target, Token, Waiting};
use crate::sched::priority::inherit::callers_priority;
use crate::sched::{Guard, Lock, Outcome, Priority, Section, Wait, WaitList, WaitNode, Wakeup, Wakeups};
use crate::sys::clock::Time;

/// How many more urgent waiters may be served before the first of a list is. The bound keeps that list from starving.
const MOST_PASSES: u8 = 64;

/// From the least urgent to the most.
const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];

/// A waiter's details. Whoever has claimed the waiter writes the cell.
pub(crate) struct Entry {
    token: Token,
    pub(crate) priority: Priority,
    /// The waiter goes ahead of the others of its priority.
    pub(crate) is_first: bool,
    /// The waiter must be handed the lock, and not only woken to try for it.
    pub(crate) is_starving: bool,
    is_granted: Cell<bool>,
}

impl Entry {
    #[inline]
    pub(crate) fn new(token: Token) -> Entry {
        Entry { token, priority: callers_priority(), is_first: false, is_starving: false, is_granted: Cell::new(false) }
    }
}

pub(crate) struct Queue {
    /// One for each priority.
    lists: [WaitList<Entry>; 3],
    /// For each list, how many more urgent waiters have been served since it last was.
    passes: [u8; 3],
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
        Queue { lists: [const { WaitList::new() }; 3], passes: [0; 3], woken: None }
    }

    /// The priorities that have waiters, from the least urgent to the most.
    #[inline]
    fn occupied(&self) -> impl DoubleEndedIterator<Item = Priority> {
        PRIORITIES.into_iter().filter(|&priority| !self.lists[priority as usize].is_empty())
    }

    /// The highest priority of any waiter.
    #[inline]
    pub(crate) fn top(&self) -> Option<Priority> {
        self.occupied().next_back()
    }

    /// The priority that is to be served next.
    #[inline]
    fn next_priority(&self) -> Option<Priority> {
        self.occupied().find(|&priority| self.passes[priority as usize] >= MOST_PASSES).or_else(|| self.top())
    }

    #[inline]
    fn front(&self) -> Option<&Entry> {
        self.lists[self.next_priority()? as usize].front()
    }

    /// Claims the waiter whose turn it is. Its entry may be used until the wake-up is spent.
    #[inline]
    fn claim(&mut self) -> Option<(Wakeup, &Entry)> {
        loop {
            let served = self.next_priority()? as usize;
            // A list whose waiters have all been claimed elsewhere is left empty.
            let Some((wakeup, entry)) = self.lists[served].claim_first() else { continue };
            self.passes[served] = 0;
            for passes in &mut self.passes[..served] {
                *passes = passes.saturating_add(1);
            }
            // SAFETY: the waiter stays put until it is woken, which our caller does only after unlocking the queue.
            return Some((wakeup, unsafe { entry.as_ref() }));
        }
    }

    /// Claims the one waiter that [`is_first`](Entry::is_first), whatever its priority.
    pub(crate) fn claim_the_first(&mut self) -> Option<Wakeup> {
        let list = self.lists.iter_mut().find(|list| list.front().is_some_and(|entry| entry.is_first))?;
        list.claim_where(|_, entry| entry.is_first).map(|(wakeup, _)| wakeup)
    }

    /// Claims every waiter, and marks it as granted.
    pub(crate) fn grant_all(&mut self) -> Wakeups {
        let mut wakeups = Wakeups::new();
        while let Some((wakeup, entry)) = self.claim() {
            entry.is_granted.set(true);
            wakeups.push(wakeup);
        }
        wakeups
    }

    /// # Safety
    /// As for [`WaitList::push_back`].
    #[inline]
    unsafe fn insert(&mut self, node: &WaitNode<Entry>) {
        let priority = node.data.priority as usize;
        let list = &mut self.lists[priority];
        if list.is_empty() {
            self.passes[priority] = 0;
        }
        // SAFETY: passed on to the caller.
        unsafe { if node.data.is_first { list.push_front(node) } else { list.push_back(node) } }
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
            // SAFETY: this is the list that the node went into.
            unsafe { queue.lists[node.data.priority as usize].remove(&node) };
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
        let (wakeup, entry) = self.claim()?;
        entry.is_granted.set(is_granted);
        let Entry { token, priority, .. } = *entry;
        if !is_granted {
            self.woken = Some(priority);
        }
        Some((wakeup, token.0))
    }
}
