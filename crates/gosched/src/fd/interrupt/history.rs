//! Where a descriptor came from and who last wrote to it, which the kernel does not record and `interrupt` must know.
//!
//! Hooks keep this on every thread, goroutine or not. Like the rest of the cache it is a set of hints that order nothing.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32};

use super::last_write::{self, Exchange, LastWrite};
use crate::context::Activity;
use crate::fd::cache::Descriptor;
use crate::fd::query;

/// The call that made a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fd) enum Origin {
    Other,
    Accepted,
    /// `socketpair` with `SOCK_NONBLOCK`, which is how an event loop makes the pipe that its signal handler writes to.
    NonBlockingPair,
}

/// All zeros is a descriptor of which no hook has seen anything. Any caller that uses the descriptor, or its
/// duplicate, may write any field.
pub(in crate::fd) struct History {
    origin: AtomicU8,
    is_duplicated: AtomicBool,
    /// One more than the number that it was last duplicated from or to.
    duplicate: AtomicI32,
    /// The low bits of the inode of a duplicated socket or pipe. Zero for all else.
    inode: AtomicU32,
    is_socket: AtomicBool,
    last_write: LastWrite,
}

impl History {
    pub(in crate::fd) fn origin(&self) -> Origin {
        [Origin::Other, Origin::Accepted, Origin::NonBlockingPair][self.origin.load(Relaxed) as usize]
    }

    pub(in crate::fd) fn set_origin(&self, origin: Origin) {
        self.origin.store(origin as u8, Relaxed);
    }

    #[inline]
    pub(in crate::fd) fn is_duplicated(&self) -> bool {
        self.is_duplicated.load(Relaxed)
    }

    /// Another number for the same file, if a hook saw it made and has not seen it closed.
    #[inline]
    pub(in crate::fd) fn duplicate(&self) -> Option<c_int> {
        Some(self.duplicate.load(Relaxed) - 1).filter(|&duplicate| duplicate >= 0)
    }

    /// The low bits of its inode, if it is a socket or a pipe that has been duplicated.
    #[inline]
    pub(in crate::fd) fn shared_inode(&self) -> Option<u32> {
        Some(self.inode.load(Relaxed)).filter(|&inode| inode != 0)
    }

    /// That by which a socket's numbers share a [`LastWrite`]. Zero for all else.
    #[inline]
    fn socket_inode(&self) -> u32 {
        if self.is_socket.load(Relaxed) { self.inode.load(Relaxed) } else { 0 }
    }

    /// The record that its duplicates share, or else this number's own.
    #[inline]
    fn best_record(&self) -> &LastWrite {
        last_write::shared(self.socket_inode()).unwrap_or(&self.last_write)
    }

    /// `from` has been duplicated as `to`.
    pub(in crate::fd) fn note_duplicate(from: c_int, to: c_int) {
        let Some(Descriptor { history: original, .. }) = Descriptor::get(from) else { return };
        let Some(Descriptor { history: copy, .. }) = Descriptor::get(to) else { return };
        let (inode, is_socket) = match query::status(to).map(|status| (status.st_ino, status.st_mode & libc::S_IFMT)) {
            Some((inode, libc::S_IFSOCK)) => (inode as u32, true),
            Some((inode, libc::S_IFIFO)) => (inode as u32, false),
            _ => (0, false),
        };
        if is_socket {
            last_write::share(inode, &original.last_write);
        }
        copy.set_origin(original.origin());
        copy.last_write.clear();
        for (history, duplicate) in [(original, to), (copy, from)] {
            history.is_duplicated.store(true, Relaxed);
            history.duplicate.store(duplicate + 1, Relaxed);
            history.inode.store(inode, Relaxed);
            history.is_socket.store(is_socket, Relaxed);
        }
    }

    /// The number `fd`, whose history this is, names another file now, or none.
    #[inline]
    pub(in crate::fd) fn clear(&self, fd: c_int) {
        if let Some(duplicate) = self.duplicate().and_then(Descriptor::find) {
            let _ = duplicate.history.duplicate.compare_exchange(fd + 1, 0, Relaxed, Relaxed);
        }
        self.set_origin(Origin::Other);
        self.is_duplicated.store(false, Relaxed);
        self.duplicate.store(0, Relaxed);
        self.inode.store(0, Relaxed);
        self.last_write.clear();
    }

    pub(in crate::fd) fn note_write_by(&self, activity: &Activity) {
        let step = activity.next_step();
        last_write::share(self.socket_inode(), &self.last_write);
        self.best_record().set(activity, step);
        self.last_write.set(activity, step);
    }

    /// Notes a write from outside `interrupt`. It stores nothing unless the write before was inside `interrupt`.
    #[inline]
    pub(in crate::fd) fn note_write_outside_interrupt(&self) {
        self.best_record().clear();
        self.last_write.clear();
    }

    pub(in crate::fd) fn note_read_by(&self, activity: &Activity) {
        if self.exchange_of(activity).is_some() {
            let step = activity.next_step();
            self.best_record().set_answered(step);
            self.last_write.set_answered(step);
        }
    }

    /// None unless `activity` was the last to write.
    pub(in crate::fd) fn exchange_of(&self, activity: &Activity) -> Option<Exchange> {
        self.best_record().exchange_of(activity)
    }
}
