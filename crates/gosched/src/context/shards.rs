//! Spreading the children of a context that many share, such as a server's root.
//!
//! A child writes its parent's reference count, and takes its lock to be linked. So a crowded node gets a hidden child
//! for each P, and its new children become those nodes' children. Nothing else in the tree knows of the difference.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use super::node::Node;
use crate::sched::G;

/// Ps beyond this many share, and plain threads use the first.
const SHARDS: usize = 64;

/// A node is crowded once it has this many children and clones, or its children have found it locked this often. A
/// connection's own context does neither, and so stays small however often it changes P.
const CROWD: u8 = 32;

/// The pointers are weak because a shard owns its parent. The parent's list of children keeps the shard until both end.
type Table = [OnceLock<Weak<Node>>; SHARDS];

#[derive(Default)]
pub(super) struct Shards {
    /// Children write it. It orders nothing, and may miss some.
    collisions: AtomicU8,
    table: OnceLock<Box<Table>>,
}

impl Shards {
    /// Notes that a child has found the node locked.
    pub(super) fn note_collision(&self) {
        self.collisions.store(self.collisions.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// The shard of `owner` that the caller's P uses. None unless `owner` is crowded, and perhaps once it has ended.
    #[inline]
    pub(super) fn for_caller(&self, owner: &Arc<Node>) -> Option<Arc<Node>> {
        let is_crowded = || Arc::strong_count(owner) >= CROWD.into() || self.collisions.load(Relaxed) >= CROWD;
        if self.table.get().is_some() || is_crowded() { self.find_or_make(owner) } else { None }
    }

    #[inline(never)]
    fn find_or_make(&self, owner: &Arc<Node>) -> Option<Arc<Node>> {
        let table = self.table.get_or_init(|| Box::new([const { OnceLock::new() }; SHARDS]));
        let place = &table[G::current().last_proc().unwrap_or(0) % SHARDS];
        if place.get().is_none() {
            // Linking may call an async task's waker, so it is not done while the place is locked.
            let shard = Node::new_shard(owner);
            if place.set(Arc::downgrade(&shard)).is_err() {
                shard.cancel(None);
            }
        }
        place.get()?.upgrade()
    }
}
