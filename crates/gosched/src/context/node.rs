//! The tree of contexts that can end.
//!
//! Most contexts are made, asked for their error and cancelled without anybody waiting on them. So a new node only
//! points to its parent, and learns of an ancestor's end by looking up. It is *linked* into its parent, which then
//! tells it, only when somebody is about to wait on it or below it. No timer is set either: a deadline has passed when
//! the clock says so, and every ending records its time, so a late look still finds which came first.
//!
//! A node that many share puts its new children under [`Shards`], so that Ps do not fight for its lock and its count.
//!
//! A parent's lock is taken before its child's.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use super::shards::Shards;
use super::{CancelFlag, Cause, Error};
use crate::chan::{self, Receiver};
use crate::contain::discard;
use crate::signal::Subscription;
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;

/// Nodes at multiples of this depth are linked at once, which bounds every look upwards.
const LINK_EVERY: u8 = 8;

const LIVE: u8 = 0;
const CANCELED: u8 = 1;
const EXPIRED: u8 = 2;
/// Added while its channel may still be open. Whoever sees this closes it, so that the two never disagree.
const CLOSING: u8 = 4;

pub(super) struct Node {
    parent: Option<Arc<Node>>,
    /// The top of its tree, which `parent` keeps alive. None at the top itself.
    top: Option<Ref<Node>>,
    /// No later than its parent's.
    pub(super) deadline: Time,
    /// Modulo [`LINK_EVERY`].
    depth: u8,
    /// Whoever ends the node writes it, under the lock. Whoever closes the channel then clears [`CLOSING`].
    status: AtomicU8,
    /// Whether it and all its ancestors are known to their parents. Set under both its parent's lock and its own.
    linked: AtomicBool,
    /// Its index among its parent's children, under the parent's lock.
    place: AtomicUsize,
    /// At the top: how many endings are on their way down the tree. Until none is, a linked node may not have been
    /// told. Whoever ends a node that has children writes it.
    spreading: AtomicUsize,
    /// None if it is a shard itself.
    shards: Option<Shards>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ending: Option<Ending>,
    done: Option<Receiver<()>>,
    /// The linked ones. Each leaves as it ends, which its `Cancel` sees to at the latest.
    children: Vec<Arc<Node>>,
    flag: Option<Arc<CancelFlag>>,
    /// The signals that end the node.
    subscription: Option<Box<Subscription>>,
}

#[derive(Clone)]
struct Ending {
    at: Time,
    cause: Option<Cause>,
}

/// The last share in a cause may go in the middle of ending a tree, or of dropping a chain of nodes.
impl Drop for Ending {
    #[inline]
    fn drop(&mut self) {
        if let Some(cause) = self.cause.take() {
            discard(cause);
        }
    }
}

impl Node {
    pub(super) fn new(parent: Option<&Arc<Node>>, deadline: Time) -> Arc<Node> {
        let parent = parent.map(|parent| {
            parent.shards.as_ref().and_then(|shards| shards.for_caller(parent)).unwrap_or_else(|| parent.clone())
        });
        Node::directly_under(parent, deadline, Some(Shards::default()))
    }

    /// A child that ends only with `parent`, and that `parent` keeps alive until then.
    pub(super) fn new_shard(parent: &Arc<Node>) -> Arc<Node> {
        let shard = Node::directly_under(Some(parent.clone()), Time::NEVER, None);
        shard.link();
        shard
    }

    fn directly_under(parent: Option<Arc<Node>>, deadline: Time, shards: Option<Shards>) -> Arc<Node> {
        let above = parent.as_deref();
        let node = Arc::new(Node {
            // SAFETY: the new node owns a share in its parent, and so in every ancestor.
            top: above.map(|parent| unsafe { Ref::new(NonNull::from(parent.top())) }),
            deadline: above.map_or(deadline, |parent| parent.deadline.min(deadline)),
            depth: above.map_or(0, |parent| (parent.depth + 1) % LINK_EVERY),
            status: AtomicU8::new(LIVE),
            linked: AtomicBool::new(above.is_none()),
            place: AtomicUsize::new(0),
            spreading: AtomicUsize::new(0),
            shards,
            state: Mutex::default(),
            parent,
        });
        if node.depth == 0 {
            node.link();
        }
        node
    }

    /// A child that sets `flag` when it is cancelled.
    pub(super) fn with_flag(parent: &Arc<Node>, flag: Arc<CancelFlag>) -> Arc<Node> {
        let node = Node::new(Some(parent), Time::NEVER);
        node.state().flag = Some(flag.clone());
        node.link();
        if node.error().is_some() {
            flag.set();
        }
        node
    }

    /// Keeps `subscription` until the node ends.
    pub(super) fn keep_until_end(self: &Arc<Node>, subscription: Subscription) {
        self.link();
        self.error();
        let mut state = self.state();
        if state.ending.is_none() {
            state.subscription = Some(Box::new(subscription));
        }
    }

    fn top(&self) -> &Node {
        match self.top {
            // SAFETY: this node owns a share in its parent, and so in every ancestor.
            Some(top) => unsafe { top.get() },
            None => self,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the node for a child that comes or goes.
    fn state_for_child(&self) -> MutexGuard<'_, State> {
        match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                if let Some(shards) = &self.shards {
                    shards.note_collision();
                }
                self.state()
            }
        }
    }

    #[inline]
    fn recorded_error(&self) -> Option<Error> {
        // Acquire pairs with the release in `record`.
        match self.status.load(Acquire) {
            LIVE => None,
            CANCELED => Some(Error::Canceled),
            EXPIRED => Some(Error::DeadlineExceeded),
            _ => self.close_channel(),
        }
    }

    /// Closes the `done` channel. It does so outside the lock, because that may call an async task's waker.
    #[cold]
    fn close_channel(&self) -> Option<Error> {
        let done = self.state().done.clone();
        if let Some(done) = &done {
            chan::raise(done);
        }
        // Release pairs with the acquire in `recorded_error`.
        self.status.fetch_and(!CLOSING, Release);
        self.recorded_error()
    }

    #[inline]
    pub(super) fn error(&self) -> Option<Error> {
        self.recorded_error().or_else(|| self.look_for_ending())
    }

    fn look_for_ending(&self) -> Option<Error> {
        if let Some(ending) = self.ending_above() {
            self.end(&ending);
        } else if self.deadline.has_passed() {
            self.end(&Ending { at: self.deadline, cause: None });
        }
        self.recorded_error()
    }

    /// The ending of the nearest node, from this one up, that has recorded one.
    fn ending_above(&self) -> Option<Ending> {
        // Acquire pairs with the release in `end`: at zero, every linked node has been told.
        let links_are_proof = self.top().spreading.load(Acquire) == 0;
        let mut node = self;
        loop {
            // Acquire pairs with the release in `link`.
            let linked = node.linked.load(Acquire);
            if node.recorded_error().is_some() {
                return node.state().ending.clone();
            }
            if linked && links_are_proof {
                return None;
            }
            node = node.parent.as_deref()?;
        }
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.state().ending.as_ref()?.cause.clone()
    }

    #[inline]
    pub(super) fn cancel(&self, cause: Option<Cause>) {
        if self.recorded_error().is_none() {
            self.end(&self.ending_above().unwrap_or_else(|| Ending { at: Time::now(), cause }));
        }
    }

    pub(super) fn done(self: &Arc<Node>) -> Receiver<()> {
        self.link();
        self.error();
        let mut state = self.state();
        let deadline = if state.ending.is_some() { Time::ZERO } else { self.deadline };
        state.done.get_or_insert_with(|| chan::signal(deadline)).clone()
    }

    /// Makes sure that the node has ended, or will be told when an ancestor is cancelled.
    fn link(self: &Arc<Node>) {
        // Acquire pairs with the release below.
        if self.linked.load(Acquire) || self.recorded_error().is_some() {
            return;
        }
        let Some(parent) = &self.parent else { return };
        parent.link();
        let mut above = parent.state_for_child();
        if let Some(ending) = above.ending.clone() {
            drop(above);
            return self.end(&ending);
        }
        let state = self.state();
        if state.ending.is_none() && !self.linked.load(Relaxed) {
            self.place.store(above.children.len(), Relaxed);
            above.children.push(self.clone());
            // Release pairs with the acquires above and in `ending_above`.
            self.linked.store(true, Release);
        }
    }

    fn unlink(&self) {
        let Some(parent) = &self.parent else { return };
        let mut above = parent.state_for_child();
        // A parent that has ended has let go of all its children.
        if above.ending.is_none() {
            let children = &mut above.children;
            let place = self.place.load(Relaxed);
            children.swap_remove(place);
            if let Some(moved) = children.get(place) {
                moved.place.store(place, Relaxed);
            }
            if children.capacity() > 4 * children.len().max(16) {
                children.shrink_to(2 * children.len());
            }
        }
    }

    /// Ends the node and its linked descendants, unless it has ended.
    fn end(&self, ending: &Ending) {
        let state = self.state();
        if state.ending.is_some() {
            return;
        }
        let linked = self.linked.load(Relaxed);
        let spreads = !state.children.is_empty();
        if spreads {
            // The release of the status publishes it.
            self.top().spreading.fetch_add(1, Relaxed);
        }
        let mut pending = self.record(state, ending);
        while let Some(node) = pending.pop() {
            let state = node.state();
            if state.ending.is_none() {
                pending.append(&mut node.record(state, ending));
            }
        }
        if spreads {
            // Release pairs with the acquire in `ending_above`.
            self.top().spreading.fetch_sub(1, Release);
        }
        if linked {
            self.unlink();
        }
    }

    /// Ends this node alone, and returns its children.
    #[inline]
    fn record(&self, mut state: MutexGuard<'_, State>, ending: &Ending) -> Vec<Arc<Node>> {
        // Whoever sees the ending must find that the signals are no longer caught.
        state.subscription = None;
        let expired = self.deadline <= ending.at;
        state.ending = Some(Ending { at: ending.at, cause: if expired { None } else { ending.cause.clone() } });
        let closing = if state.done.is_some() { CLOSING } else { 0 };
        // Release pairs with the acquire in `recorded_error`.
        self.status.store(closing | if expired { EXPIRED } else { CANCELED }, Release);
        let flag = state.flag.take();
        let children = std::mem::take(&mut state.children);
        drop(state);
        if closing != 0 {
            self.close_channel();
        }
        if let Some(flag) = flag {
            flag.set();
        }
        children
    }
}

/// A loop, because recursion would overflow the stack on a deep chain.
impl Drop for Node {
    fn drop(&mut self) {
        while let Some(mut parent) = self.parent.take().and_then(Arc::into_inner) {
            self.parent = parent.parent.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Context;

    #[test]
    fn the_children_of_a_crowded_node_leave_its_count_and_its_list_alone() {
        let (root, cancel) = Context::background().with_cancel();
        let node = Arc::downgrade(root.node.as_ref().unwrap());
        let children = Vec::from_iter((0..1000).map(|_| root.with_cancel()));
        let channels = Vec::from_iter(children.iter().map(|(child, _)| child.done()));
        assert!(node.strong_count() < 50, "{} shares", node.strong_count());
        assert!(node.upgrade().unwrap().state().children.len() < 50);

        cancel.cancel_with_cause("closing");
        assert!(channels.iter().all(|done| done.try_recv() == Err(chan::TryRecvError::Disconnected)));
        let late = root.with_cancel();
        for (child, _) in children.iter().chain([&late]) {
            assert_eq!(child.cause().unwrap().to_string(), "closing");
        }
        drop((root, cancel, children, late));
        assert_eq!(node.strong_count(), 0);
    }
}
