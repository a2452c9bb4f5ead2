//! The line for a lock or a wait group: most urgent first, and then oldest first.

use std::cell::Cell;

use super::{Me, Payload, Target, Token, Waiting};
use crate::sched::priority::inherit::callers_priority;
use crate::sched::{G, Guard, Lock, Outcome, Priority, Section, Wait, WaitList, WaitNode, Wakeup, Wakeups};
use crate::sys::clock::Time;

/// How often more urgent waiters may step in front of one.
const MOST_PASSES: u8 = 64;

/// A waiter's details. The cells are used under the queue's lock, or by whoever has claimed the waiter.
pub(crate) struct Ticket {
    pub(crate) token: Token,
    pub(crate) priority: Priority,
    /// It goes ahead of the others of its priority.
    pub(crate) is_first: bool,
    /// It must be handed the lock, and not only woken to try for it.
    pub(crate) is_starving: bool,
    pub(crate) is_granted: Cell<bool>,
    is_queued: Cell<bool>,
    passes: Cell<u8>,
}

impl Ticket {
    #[inline]
    pub(crate) fn new(token: Token) -> Ticket {
        let (is_granted, is_queued, passes) = Default::default();
        Ticket {
            token,
            priority: callers_priority(),
            is_first: false,
            is_starving: false,
            is_granted,
            is_queued,
            passes,
        }
    }
}

pub(crate) struct Queue {
    list: WaitList<Ticket>,
    /// By priority.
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

impl Queue {
    pub(crate) const fn new() -> Queue {
        Queue { list: WaitList::new(), counts: [0; 3], woken: None }
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&Ticket> {
        self.list.iter().next().map(|(_, ticket)| ticket)
    }

    /// The highest priority in it.
    #[inline]
    pub(crate) fn top(&self) -> Option<Priority> {
        [Priority::High, Priority::Normal, Priority::Low]
            .into_iter()
            .find(|&priority| self.counts[priority as usize] > 0)
    }

    /// Claims the first waiter that `accept`s. Its ticket may be used until the wake-up is spent.
    #[inline]
    pub(crate) fn claim(&mut self, accept: impl Fn(&Ticket) -> bool) -> Option<(Wakeup, &Ticket)> {
        let counts = &mut self.counts;
        let leaves = |_: &_, ticket: &Ticket| {
            let accepted = accept(ticket);
            counts[ticket.priority as usize] -= u32::from(accepted);
            ticket.is_queued.set(!accepted);
            accepted
        };
        // SAFETY: the waiter stays put until it is woken, which our caller does only after unlocking the queue.
        self.list.claim_where(leaves).map(|(wakeup, ticket)| (wakeup, unsafe { ticket.as_ref() }))
    }

    /// Claims every waiter, and marks it as granted.
    pub(crate) fn grant_all(&mut self) -> Wakeups {
        let mut wakeups = Wakeups::new();
        while let Some((wakeup, ticket)) = self.claim(|_| true) {
            ticket.is_granted.set(true);
            wakeups.push(wakeup);
        }
        wakeups
    }

    /// # Safety
    /// As for [`WaitList::push_back`].
    #[inline]
    unsafe fn insert(&mut self, node: &WaitNode<Ticket>) {
        let ticket = &node.data;
        let goes_before = |other: &Ticket| match other.priority.cmp(&ticket.priority) {
            std::cmp::Ordering::Less if other.passes.get() < MOST_PASSES => {
                other.passes.set(other.passes.get() + 1);
                true
            }
            order => order.is_eq() && ticket.is_first,
        };
        // SAFETY: passed on to the caller.
        unsafe {
            if ticket.is_first || self.counts[..ticket.priority as usize].iter().any(|&count| count > 0) {
                self.list.insert_before(node, goes_before);
            } else {
                self.list.push_back(node);
            }
        }
        self.counts[ticket.priority as usize] += 1;
        ticket.is_queued.set(true);
    }

    /// Joins the line, shows it to `queued`, unlocks it, calls `lend`, and parks. Says whether the caller was granted
    /// what it asked for. If not, it should try again.
    ///
    /// # Safety
    /// `queue` must be `lock`'s guard, and the request's target must outlive the call.
    #[inline]
    pub(crate) unsafe fn wait(
        section: &Section,
        (lock, mut queue): (&Lock<Queue>, Guard<'_, Queue>),
        (request, ticket): (Request, Ticket),
        queued: impl FnOnce(&Queue),
        lend: impl FnOnce(Priority),
    ) -> Result<bool, Payload> {
        let target = if request.wait.deadline == Time::NEVER { request.target } else { Target::Unknown };
        let waiting = Waiting::new(section, request.wait, target, request.may_unwind);
        let task = G::current().task().filter(|_| Me::get().party().is_some());
        let node = WaitNode::new(&waiting.waiter, 0, ticket);
        // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
        unsafe { queue.insert(&node) };
        queued(&queue);
        drop(queue);
        task.inspect(|task| task.blocked_on.set_tag(Some(node.data.token.0)));
        let outcome = waiting.park_listed(section, || {
            let Ticket { token, priority, .. } = node.data;
            // A loan that came too early to rouse us shows in our priority by now.
            if callers_priority() > priority { token.rouse(section) } else { lend(priority) }
        });
        task.inspect(|task| task.blocked_on.set_tag(None));
        if outcome != Outcome::Woken(0) {
            let mut queue = lock.lock(section);
            queue.counts[node.data.priority as usize] -= u32::from(node.data.is_queued.get());
            // SAFETY: this is the list that the node went into.
            unsafe { queue.list.remove(&node) };
        }
        let is_granted = node.data.is_granted.get();
        waiting.verdict().map(|()| is_granted)
    }
}
