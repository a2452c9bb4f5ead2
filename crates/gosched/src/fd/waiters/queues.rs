//! Queues for calls that have one [`Goal`], and that may be made on different descriptors.
//!
//! Only the first in a queue, which has the [`Lead`], waits for the goal, just as it would if it were alone. The others
//! wait for the lead, and need not be in the poller. However the first leaves, it hands the lead to the next, which
//! then tries. So there is always one that will hear of an event, and only one.
//!
//! Each runtime has queues of its own, so that none depends on another's running.

use std::ffi::c_int;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use std::alloc::System;

use super::{Interest, WaitEnd, callers_poller, park_unless};
use crate::context::CancelFlag;
use crate::fd::cache::Facts;
use crate::fd::goal::Goal;
use crate::fd::query::{self, Identity};
use crate::sched::{Guard, Lock, Outcome, Section, Wait, WaitList, WaitNode, Waiter, keeping_errno};
use crate::sys::clock::Time;

type Hasher = BuildHasherDefault<DefaultHasher>;
type Map<K, V> = hashbrown::HashMap<K, V, Hasher, System>;

/// A map in many parts, so that callers with different keys seldom meet at a lock.
struct Table<K, V>([Lock<Map<K, V>>; 61]);

impl<K: Hash, V> Table<K, V> {
    const fn new() -> Self {
        Table([const { Lock::new(Map::with_hasher_in(Hasher::new(), System)) }; _])
    }

    fn part<'a>(&'a self, section: &'a Section, key: K) -> Guard<'a, Map<K, V>> {
        self.0[Hasher::new().hash_one(key) as usize % self.0.len()].lock(section)
    }
}

/// A runtime's poller, and a goal.
type Key = (u32, Goal);

/// It exists for as long as somebody has its lead.
struct Queue {
    /// The descriptor of the call that has the lead.
    first: c_int,
    /// For a [`Goal::File`], the file that those behind have found it to be.
    file: Option<Identity>,
    /// Each with its descriptor.
    behind: WaitList<c_int>,
}

static QUEUES: Table<Key, Queue> = Table::new();

/// Those that wait here, by their descriptors, for whoever closes one.
static BY_NUMBER: Table<c_int, WaitList<()>> = Table::new();

/// The tokens of a waiter's two nodes.
const HANDED_LEAD: u32 = 0;
const CLOSED: u32 = 1;

/// The first place in a queue. Its holder must not stop waiting without [`hand_on`](Self::hand_on).
pub(in crate::fd) struct Lead {
    key: Key,
    pub(in crate::fd) since: Time,
}

/// A place at the back of a queue, which the caller has yet to take.
#[derive(Clone, Copy)]
pub(in crate::fd) struct Behind {
    key: Key,
    first: c_int,
    file: Option<Identity>,
}

/// What came of asking for a place in a queue.
pub(in crate::fd) enum Entry {
    First(Lead),
    Behind(Behind),
    /// The first waits for another file, of which the cache says the same.
    Refused,
}

/// Takes the lead for a call on `fd`, if nobody has it.
pub(in crate::fd) fn enter(goal: Goal, fd: c_int, now: Time) -> Entry {
    let key = (callers_poller(), goal);
    let found = keeping_errno(|| {
        let section = Section::enter();
        let mut queues = QUEUES.part(&section, key);
        let found = queues.get(&key).map(|queue| (queue.first, queue.file));
        if found.is_none() {
            queues.insert(key, Queue { first: fd, file: None, behind: WaitList::new() });
        }
        found
    });
    let Some((first, known)) = found else { return Entry::First(Lead { key, since: now }) };
    if !matches!(goal, Goal::File { .. }) {
        return Entry::Behind(Behind { key, first, file: None });
    }
    let file = query::identity(fd);
    if file.is_some() && file == known.or_else(|| query::identity(first)) {
        Entry::Behind(Behind { key, first, file })
    } else {
        Entry::Refused
    }
}

/// The descriptor of the call that has the lead for this goal.
pub(super) fn first(goal: Goal) -> Option<c_int> {
    let key = (callers_poller(), goal);
    let section = Section::enter();
    QUEUES.part(&section, key).get(&key).map(|queue| queue.first)
}

impl Lead {
    /// Whether a call on `fd` with this goal still waits for what those behind it do.
    pub(in crate::fd) fn is_for(&self, goal: Goal, fd: c_int) -> bool {
        let file = keeping_errno(|| {
            let section = Section::enter();
            QUEUES.part(&section, self.key).get(&self.key).and_then(|queue| queue.file)
        });
        self.key.1 == goal && (file.is_none() || file == query::identity(fd))
    }

    /// Wakes the next in the queue, which then has the lead. `interest` is the caller's.
    #[inline(never)]
    pub(in crate::fd) fn hand_on(self, interest: &Interest) {
        keeping_errno(|| {
            let section = Section::enter();
            let mut queues = QUEUES.part(&section, self.key);
            let Some(queue) = queues.get_mut(&self.key) else { return };
            let Some((wakeup, next)) = queue.behind.claim_first() else {
                queues.remove(&self.key);
                return;
            };
            // SAFETY: a claimed waiter's data stays put until it is woken.
            let next = unsafe { next.read() };
            queue.first = next;
            drop(queues);
            if let Goal::File { inode, .. } = self.key.1
                && next != interest.fd
            {
                // Otherwise every copy would end up in the poller, and each event would be reported for them all.
                interest.leave_poller(&section, inode);
            }
            wakeup.wake(&section);
        });
    }
}

impl Behind {
    /// False if the queue may not be the one that the caller looked at.
    ///
    /// # Safety
    /// The node must be new, and stay put until it has been woken through or given to `leave`.
    unsafe fn join(self, section: &Section, node: &WaitNode<c_int>) -> bool {
        let mut queues = QUEUES.part(section, self.key);
        let is_as_found =
            |queue: &&mut Queue| if queue.file.is_some() { queue.file == self.file } else { queue.first == self.first };
        let Some(queue) = queues.get_mut(&self.key).filter(is_as_found) else { return false };
        queue.file = self.file;
        // SAFETY: as the caller promises.
        unsafe { queue.behind.push_back(node) };
        true
    }

    /// # Safety
    /// The node must have joined this queue or none.
    unsafe fn leave(self, section: &Section, node: &WaitNode<c_int>) {
        if let Some(queue) = QUEUES.part(section, self.key).get_mut(&self.key) {
            // SAFETY: a queue is replaced only once it is empty, so the node is in this list or in none.
            unsafe { queue.behind.remove(node) };
        }
    }
}

/// Parks where no event reaches the caller, until its descriptor is closed or the flag is set. One that is `behind`
/// others is also woken by being handed the lead, which is returned.
#[inline(never)]
pub(in crate::fd) fn park(
    interest: &Interest,
    behind: Option<Behind>,
    wait: Wait,
    cancel_flag: Option<&CancelFlag>,
) -> (WaitEnd, Option<Lead>) {
    let fd = interest.fd;
    let closings = interest.closings();
    interest.descriptor.learn(Facts::QUEUED);
    let outcome = keeping_errno(|| {
        let section = Section::enter();
        let waiter = Waiter::new(&section, wait.on_descriptor(fd));
        let in_queue = WaitNode::new(&waiter, HANDED_LEAD, fd);
        let by_number = WaitNode::new(&waiter, CLOSED, ());
        // SAFETY: the nodes are new, and both leave below.
        let has_joined = unsafe {
            BY_NUMBER.part(&section, fd).entry(fd).or_default().push_back(&by_number);
            behind.is_none_or(|behind| behind.join(&section, &in_queue))
        };
        // A closer counts itself before it takes the lock that we have just had.
        let outcome = park_unless(!has_joined || interest.closings() != closings, &section, &waiter, cancel_flag);
        if let Some(behind) = behind {
            // SAFETY: it is that queue's node.
            unsafe { behind.leave(&section, &in_queue) };
        }
        let mut lists = BY_NUMBER.part(&section, fd);
        if let Some(list) = lists.get_mut(&fd) {
            // SAFETY: a list is replaced only once it is empty, so the node is in this one or in none.
            unsafe { list.remove(&by_number) };
            if list.is_empty() {
                lists.remove(&fd);
            }
        }
        outcome
    });
    let handed = behind.filter(|_| outcome == Some(Outcome::Woken(HANDED_LEAD as usize)));
    let lead = handed.map(|behind| Lead { key: behind.key, since: Time::now() });
    (WaitEnd::of(outcome, interest.closings() != closings), lead)
}

/// Ends the waits here of calls on `fd`, whose closing has been counted.
pub(in crate::fd) fn end_waits_on(section: &Section, fd: c_int) {
    loop {
        let claimed = BY_NUMBER.part(section, fd).get_mut(&fd).and_then(WaitList::claim_first);
        let Some((wakeup, _)) = claimed else { return };
        wakeup.wake(section);
    }
}
