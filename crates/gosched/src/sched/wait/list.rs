//! A first-in, first-out list of waiters whose nodes live on the waiters' own stacks.

use std::cell::Cell;
use std::ptr::NonNull;

use crate::sched::{Guard, Lock, Outcome, Section, Wait, Waiter, Wakeup, Wakeups};

type Link<T> = Option<NonNull<WaitNode<T>>>;

/// A waiter's place in one list, with the data that its waker needs.
pub(crate) struct WaitNode<T> {
    waiter: NonNull<Waiter>,
    token: u32,
    linked: Cell<bool>,
    previous: Cell<Link<T>>,
    next: Cell<Link<T>>,
    pub(crate) data: T,
}

impl<T> WaitNode<T> {
    /// A claim through this node gives the waiter `Outcome::Woken(token)`.
    #[inline]
    pub(crate) fn new(waiter: &Waiter, token: u32, data: T) -> Self {
        let previous = Cell::new(None);
        let next = Cell::new(None);
        WaitNode { waiter: NonNull::from(waiter), token, linked: Cell::new(false), previous, next, data }
    }
}

/// Keep it behind a [`Lock`].
pub(crate) struct WaitList<T> {
    head: Link<T>,
    tail: Link<T>,
}

// SAFETY: nodes are touched only through the list, or by a claim's winner, and their data crosses threads.
unsafe impl<T: Send> Send for WaitList<T> {}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        WaitList::new()
    }
}

impl<T> WaitList<T> {
    pub(crate) const fn new() -> Self {
        WaitList { head: None, tail: None }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    #[inline]
    fn follow(&self, link: Link<T>) -> Option<&WaitNode<T>> {
        // SAFETY: a linked node stays put, as `push_back` requires.
        link.map(|node| unsafe { node.as_ref() })
    }

    /// # Safety
    /// The node must be in no list. It and its waiter must stay put until it is removed, or the waiter is woken
    /// through it.
    #[inline]
    pub(crate) unsafe fn push_back(&mut self, node: &WaitNode<T>) {
        node.linked.set(true);
        node.previous.set(self.tail);
        node.next.set(None);
        let link = Some(NonNull::from(node));
        match self.follow(self.tail) {
            Some(tail) => tail.next.set(link),
            None => self.head = link,
        }
        self.tail = link;
    }

    /// # Safety
    /// As for [`push_back`](Self::push_back).
    pub(crate) unsafe fn push_front(&mut self, node: &WaitNode<T>) {
        node.linked.set(true);
        node.previous.set(None);
        node.next.set(self.head);
        let link = Some(NonNull::from(node));
        match self.follow(self.head) {
            Some(head) => head.previous.set(link),
            None => self.tail = link,
        }
        self.head = link;
    }

    /// Takes the node out, unless a waker already has.
    ///
    /// # Safety
    /// The node must be in this list or in none.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, node: &WaitNode<T>) {
        if !node.linked.replace(false) {
            return;
        }
        let previous = node.previous.get();
        let next = node.next.get();
        match self.follow(previous) {
            Some(before) => before.next.set(next),
            None => self.head = next,
        }
        match self.follow(next) {
            Some(after) => after.previous.set(previous),
            None => self.tail = previous,
        }
    }

    /// Moves up to `most` of the oldest waiters whose data `accept` takes to the end of `to`. Returns how many.
    pub(crate) fn move_to(&mut self, to: &mut WaitList<T>, most: usize, mut accept: impl FnMut(&T) -> bool) -> usize {
        let mut cursor = self.head;
        let mut moved = 0;
        while let Some(node) = cursor.filter(|_| moved < most) {
            // SAFETY: the node is linked here, and what keeps it in place holds for whichever list it is in.
            unsafe {
                let node = node.as_ref();
                cursor = node.next.get();
                if accept(&node.data) {
                    self.remove(node);
                    to.push_back(node);
                    moved += 1;
                }
            }
        }
        moved
    }

    /// The data of the first waiter, which may have been claimed elsewhere.
    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.follow(self.head).map(|node| &node.data)
    }

    /// The waiters from oldest to newest, some of which may have been claimed elsewhere.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Waiter, &T)> {
        std::iter::successors(self.follow(self.head), |node| self.follow(node.next.get()))
            // SAFETY: a linked node's waiter stays put, as `push_back` requires.
            .map(|node| (unsafe { node.waiter.as_ref() }, &node.data))
    }

    /// Claims and removes the oldest waiter that can still be claimed. Its data may be used until the wake-up is spent;
    /// an async task's, only while the list's lock is held.
    #[inline]
    pub(crate) fn claim_first(&mut self) -> Option<(Wakeup, NonNull<T>)> {
        self.claim_where(|_, _| true)
    }

    /// Removes the first waiter, and claims it unless it has been claimed elsewhere.
    #[inline]
    pub(crate) fn claim_front(&mut self) -> Option<Wakeup> {
        // SAFETY: the node is linked here. It and its waiter stay put even if the claim fails, as in `claim_from`.
        unsafe {
            let node = self.head?.as_ref();
            self.remove(node);
            node.waiter.as_ref().claim(node.token as usize)
        }
    }

    /// As [`claim_first`](Self::claim_first), among the waiters that `accept`. It walks past all the others.
    #[inline]
    pub(crate) fn claim_where(&mut self, mut accept: impl FnMut(&Waiter, &T) -> bool) -> Option<(Wakeup, NonNull<T>)> {
        let mut cursor = self.head;
        self.claim_from(&mut cursor, &mut accept)
    }

    /// Claims and removes up to `most` waiters that `accept`, oldest first. Returns the last one's data.
    #[inline]
    pub(crate) fn claim_many(
        &mut self,
        most: usize,
        into: &mut Wakeups,
        mut accept: impl FnMut(&Waiter, &T) -> bool,
    ) -> Option<NonNull<T>> {
        let mut cursor = self.head;
        let mut last = None;
        for _ in 0..most {
            let Some((wakeup, data)) = self.claim_from(&mut cursor, &mut accept) else { break };
            into.push(wakeup);
            last = Some(data);
        }
        last
    }

    #[inline]
    fn claim_from(
        &mut self,
        cursor: &mut Link<T>,
        accept: &mut impl FnMut(&Waiter, &T) -> bool,
    ) -> Option<(Wakeup, NonNull<T>)> {
        loop {
            // SAFETY: the cursor's node is linked here, so it and its waiter stay put. One that we remove but fail
            // to claim stays too: its owner needs this list's lock to learn that it is gone.
            let (node, waiter) = unsafe {
                let node = (*cursor)?.as_ref();
                (node, node.waiter.as_ref())
            };
            *cursor = node.next.get();
            if accept(waiter, &node.data) {
                // SAFETY: we reached the node through this list.
                unsafe { self.remove(node) };
                if let Some(wakeup) = waiter.claim(node.token as usize) {
                    return Some((wakeup, NonNull::from(&node.data)));
                }
            }
        }
    }
}

/// Joins the list that `list` picks out of `guard`, unlocks, and parks. Gives `data` back as the waker left it.
///
/// # Safety
/// `guard` must be `lock`'s, `list` must always pick the same list, and nodes must leave it only by being claimed.
#[inline]
pub(crate) unsafe fn wait_in_list<S, T>(
    section: &Section,
    lock: &Lock<S>,
    mut guard: Guard<'_, S>,
    list: impl Fn(&mut S) -> &mut WaitList<T>,
    wait: Wait,
    data: T,
) -> (Outcome, T) {
    let waiter = Waiter::sole(section, wait);
    let node = WaitNode::new(&waiter, 0, data);
    // SAFETY: the node is new, and we return only after a waker or we ourselves have removed it.
    unsafe { list(&mut guard).push_back(&node) };
    drop(guard);
    let outcome = waiter.park(section);
    if outcome == Outcome::TimedOut {
        // SAFETY: this is the list that the node went into.
        unsafe { list(&mut lock.lock(section)).remove(&node) };
    }
    (outcome, node.data)
}
