//! Where a descriptor came from and who last wrote to it, which the kernel does not record and `interrupt` must know.
//!
//! Hooks keep this on every thread, goroutine or not. Like the rest of the cache it is a set of hints that order nothing.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32};

use crate::context::Activity;
use crate::fd::cache::Descriptor;

/// The call that made a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fd) enum Origin {
    Other,
    Accepted,
    /// `socketpair` with `SOCK_NONBLOCK`, which is how an event loop makes the pipe that its signal handler writes to.
    NonBlockingPair,
}

/// When a call to `interrupt` last used a descriptor, in that call's own steps.
#[derive(Clone, Copy)]
pub(in crate::fd) struct Exchange {
    pub(in crate::fd) written_at: u32,
    /// None if it has read nothing since it wrote.
    pub(in crate::fd) answered_at: Option<u32>,
}

/// All zeros is a descriptor of which no hook has seen anything. Any caller that uses the descriptor, or its
/// duplicate, may write any field.
pub(in crate::fd) struct History {
    origin: AtomicU8,
    is_duplicated: AtomicBool,
    /// One more than the number that it was last duplicated from or to.
    duplicate: AtomicI32,
    /// The id of the activity that wrote last, or zero if that write was outside `interrupt`.
    writer: AtomicU32,
    written_at: AtomicU32,
    answered_at: AtomicU32,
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

    /// This history and its duplicate's.
    #[inline]
    fn with_duplicate(&self) -> impl Iterator<Item = &History> {
        let duplicate = self.duplicate().and_then(Descriptor::find);
        std::iter::once(self).chain(duplicate.map(|duplicate| &duplicate.history))
    }

    /// `from` has been duplicated as `to`.
    pub(in crate::fd) fn note_duplicate(from: c_int, to: c_int) {
        let Some(Descriptor { history: original, .. }) = Descriptor::get(from) else { return };
        let Some(Descriptor { history: copy, .. }) = Descriptor::get(to) else { return };
        copy.set_origin(original.origin());
        copy.writer.store(0, Relaxed);
        for (history, duplicate) in [(original, to), (copy, from)] {
            history.is_duplicated.store(true, Relaxed);
            history.duplicate.store(duplicate + 1, Relaxed);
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
        self.writer.store(0, Relaxed);
    }

    pub(in crate::fd) fn note_write_by(&self, activity: &Activity) {
        let step = activity.next_step();
        for history in self.with_duplicate() {
            history.writer.store(activity.id(), Relaxed);
            history.written_at.store(step, Relaxed);
            history.answered_at.store(0, Relaxed);
        }
    }

    /// Notes a write from outside `interrupt`. It stores nothing unless the write before was inside `interrupt`.
    #[inline]
    pub(in crate::fd) fn note_write_outside_interrupt(&self) {
        for history in self.with_duplicate() {
            if history.writer.load(Relaxed) != 0 {
                history.writer.store(0, Relaxed);
            }
        }
    }

    pub(in crate::fd) fn note_read_by(&self, activity: &Activity) {
        if self.exchange_of(activity).is_some() {
            let step = activity.next_step();
            for history in self.with_duplicate() {
                history.answered_at.store(step, Relaxed);
            }
        }
    }

    /// None unless `activity` was the last to write.
    pub(in crate::fd) fn exchange_of(&self, activity: &Activity) -> Option<Exchange> {
        if !activity.has_written() || self.writer.load(Relaxed) != activity.id() {
            return None;
        }
        let answered_at = Some(self.answered_at.load(Relaxed)).filter(|&step| step != 0);
        Some(Exchange { written_at: self.written_at.load(Relaxed), answered_at })
    }
}
