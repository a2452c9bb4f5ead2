//! Who last wrote to a socket, under one number or under any of its duplicates.
//!
//! Every hook that writes updates these records. They are hints that order nothing.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::Activity;

/// When a call to `interrupt` last used a descriptor, in that call's own steps.
#[derive(Clone, Copy)]
pub(in crate::fd) struct Exchange {
    pub(in crate::fd) written_at: u32,
    /// None if it has read nothing since it wrote.
    pub(in crate::fd) answered_at: Option<u32>,
}

/// All zeros is a socket that nobody has written to inside `interrupt`.
pub(super) struct LastWrite {
    /// The id of the activity that wrote last, or zero if that write was outside `interrupt`.
    writer: AtomicU32,
    written_at: AtomicU32,
    answered_at: AtomicU32,
}

impl LastWrite {
    const fn none() -> LastWrite {
        LastWrite { writer: AtomicU32::new(0), written_at: AtomicU32::new(0), answered_at: AtomicU32::new(0) }
    }

    pub(super) fn set(&self, activity: &Activity, step: u32) {
        self.writer.store(activity.id(), Relaxed);
        self.written_at.store(step, Relaxed);
        self.answered_at.store(0, Relaxed);
    }

    pub(super) fn set_answered(&self, step: u32) {
        self.answered_at.store(step, Relaxed);
    }

    /// Forgets the writer. It stores nothing if there is none.
    #[inline]
    pub(super) fn clear(&self) {
        if self.writer.load(Relaxed) != 0 {
            self.writer.store(0, Relaxed);
        }
    }

    fn copy_from(&self, other: &LastWrite) {
        self.writer.store(other.writer.load(Relaxed), Relaxed);
        self.written_at.store(other.written_at.load(Relaxed), Relaxed);
        self.answered_at.store(other.answered_at.load(Relaxed), Relaxed);
    }

    /// None unless `activity` was the last to write.
    pub(super) fn exchange_of(&self, activity: &Activity) -> Option<Exchange> {
        if !activity.has_written() || self.writer.load(Relaxed) != activity.id() {
            return None;
        }
        let answered_at = Some(self.answered_at.load(Relaxed)).filter(|&step| step != 0);
        Some(Exchange { written_at: self.written_at.load(Relaxed), answered_at })
    }
}

/// The record that all the numbers of one socket share.
struct Shared {
    inode: AtomicU32,
    last_write: LastWrite,
}

/// The records of duplicated sockets, by inode. The kernel numbers sockets in sequence, so two seldom want one place.
/// When they do, the one that was written to last has it, and the other falls back on each number's own record.
static SHARED: [Shared; 1 << 14] = [const { Shared { inode: AtomicU32::new(0), last_write: LastWrite::none() } }; _];

fn place_of(inode: u32) -> &'static Shared {
    &SHARED[inode as usize % SHARED.len()]
}

/// The shared record of the socket with this inode, if it has one. Zero stands for a socket with no duplicates.
#[inline]
pub(super) fn shared(inode: u32) -> Option<&'static LastWrite> {
    if inode == 0 {
        return None;
    }
    let place = place_of(inode);
    if place.inode.load(Relaxed) == inode { Some(&place.last_write) } else { None }
}

/// Gives the socket with this inode a shared record that begins as a copy of `own`, unless it has one.
pub(super) fn share(inode: u32, own: &LastWrite) {
    if inode != 0 && shared(inode).is_none() {
        let place = place_of(inode);
        place.inode.store(inode, Relaxed);
        place.last_write.copy_from(own);
    }
}
