//! Epoll sets. As in Linux, an event puts a member in a queue, and a wait reports those in the queue that are still ready.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::files::{FileId, Kind, TROUBLE};
use super::{Network, Result};

/// A file, and the number under which it was added.
type Key = (FileId, c_int);

#[derive(Default)]
pub(super) struct Set {
    members: BTreeMap<Key, Member>,
    queue: VecDeque<Key>,
}

struct Member {
    /// None once it has been reported under `EPOLLONESHOT`.
    subscription: Option<Subscription>,
    is_queued: bool,
}

/// An `epoll_event`.
#[derive(Clone, Copy)]
pub(in crate::fd::sim) struct Subscription {
    pub(in crate::fd::sim) events: u32,
    pub(in crate::fd::sim) data: u64,
}

pub(in crate::fd::sim) enum Change {
    Add(Subscription),
    Modify(Subscription),
    Remove,
}

impl Subscription {
    /// epoll gives its events the same bits as poll.
    fn wants(self) -> PollFlags {
        PollFlags::from_bits_truncate(self.events as _)
    }

    fn has(self, flag: c_int) -> bool {
        self.events & flag as u32 != 0
    }
}

impl Network {
    pub(in crate::fd::sim) fn open_set(&mut self) -> FileId {
        self.open(Kind::Set(Set::default()))
    }

    fn set(&mut self, id: FileId) -> Result<&mut Set> {
        if let Kind::Set(set) = &mut self.file(id)?.kind { Ok(set) } else { Err(Errno::INVAL) }
    }

    pub(in crate::fd::sim) fn members(&mut self, id: FileId) -> Result<impl Iterator<Item = c_int>> {
        Ok(self.set(id)?.members.keys().map(|(_, number)| *number))
    }

    pub(in crate::fd::sim) fn change_set(
        &mut self,
        id: FileId,
        file: FileId,
        number: c_int,
        change: Change,
    ) -> Result<()> {
        let is_member = self.set(id)?.members.contains_key(&(file, number));
        match change {
            _ if file == id => return Err(Errno::INVAL),
            Change::Add(_) if is_member => return Err(Errno::EXIST),
            Change::Add(_) if self.contains(file, id) => return Err(Errno::LOOP),
            Change::Modify(_) | Change::Remove if !is_member => return Err(Errno::NOENT),
            Change::Add(subscription) | Change::Modify(subscription) => {
                let member = Member { subscription: None, is_queued: false };
                self.set(id)?.members.entry((file, number)).or_insert(member).subscription = Some(subscription);
                if !is_member {
                    self.file(file)?.sets.push((id, number));
                }
                self.notify_set(id, file, number, self.readiness(file, subscription.wants()));
            }
            Change::Remove => {
                self.file(file)?.sets.retain(|&membership| membership != (id, number));
                self.forget_member(id, file, number);
            }
        }
        Ok(())
    }

    /// Whether `inner` is in the set `outer`, at any depth.
    fn contains(&self, outer: FileId, inner: FileId) -> bool {
        let mut around = self.files.get(&inner).into_iter().flat_map(|file| &file.sets);
        around.any(|&(set, _)| set == outer || self.contains(outer, set))
    }

    pub(super) fn forget_member(&mut self, id: FileId, file: FileId, number: c_int) {
        if let Ok(set) = self.set(id)
            && set.members.remove(&(file, number)).is_some_and(|member| member.is_queued)
        {
            set.queue.retain(|&key| key != (file, number));
        }
    }

    pub(super) fn close_set(&mut self, id: FileId, set: Set) {
        for (file, _) in set.members.into_keys() {
            if let Ok(file) = self.file(file) {
                file.sets.retain(|&(set, _)| set != id);
            }
        }
    }

    /// Passes a member's event on to the set.
    pub(super) fn notify_set(&mut self, id: FileId, file: FileId, number: c_int, events: PollFlags) {
        let Ok(set) = self.set(id) else { return };
        let Some(member) = set.members.get_mut(&(file, number)) else { return };
        if member.subscription.is_some_and(|subscription| events.intersects(subscription.wants() | TROUBLE)) {
            if !std::mem::replace(&mut member.is_queued, true) {
                set.queue.push_back((file, number));
            }
            self.notify(id, PollFlags::IN);
        }
    }

    pub(super) fn set_readiness(&self, set: &Set) -> PollFlags {
        let is_ready = |key: &Key| {
            let subscription = set.members.get(key).and_then(|member| member.subscription);
            subscription.is_some_and(|subscription| !self.readiness(key.0, subscription.wants()).is_empty())
        };
        if set.queue.iter().any(is_ready) { PollFlags::IN } else { PollFlags::empty() }
    }

    /// What `epoll_wait` reports.
    pub(in crate::fd::sim) fn take_events(&mut self, id: FileId, most: usize) -> Result<Vec<Subscription>> {
        let mut reported = Vec::new();
        for _ in 0..self.set(id)?.queue.len() {
            let set = self.set(id)?;
            let Some(key) = set.queue.pop_front() else { break };
            let Some(subscription) = set.members.get(&key).and_then(|member| member.subscription) else { continue };
            let ready = self.readiness(key.0, subscription.wants());
            let set = self.set(id)?;
            let Some(member) = set.members.get_mut(&key) else { continue };
            member.is_queued = false;
            if ready.is_empty() {
                continue;
            }
            reported.push(Subscription { events: ready.bits() as u32, data: subscription.data });
            if subscription.has(libc::EPOLLONESHOT) {
                member.subscription = None;
            } else if !subscription.has(libc::EPOLLET) {
                member.is_queued = true;
                set.queue.push_back(key);
            }
            if reported.len() == most {
                break;
            }
        }
        Ok(reported)
    }
}
