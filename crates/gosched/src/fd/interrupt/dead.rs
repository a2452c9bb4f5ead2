//! Ending a stream for good, and recognising one that has been ended.
//!
//! The kernel does most of it, for every descriptor and thread alike. But a stream that has been shut down reads as
//! if its peer had finished, and TCP goes on delivering what arrives later. So the open file also gets a mark, which its
//! duplicates share and which goes when it is closed, and the hooks fail a read of a file that has the mark.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use crate::fd::cache::Descriptor;
use crate::fd::query;
use crate::sched::os_thread::descriptor_table;

const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;

/// The mark is the signal that the file would send under `O_ASYNC`. This one is ignored by default, and nobody has
/// reason to choose it for I/O.
const MARK: c_int = libc::SIGWINCH;

/// Counts the streams that were ended while they had duplicates, and that may still receive data. Whoever ends one
/// writes it.
static ENDED_WITH_DUPLICATES: AtomicU32 = AtomicU32::new(0);

/// What saves asking for the mark at a read that gives data. All zeros is a stream that has not been ended.
///
/// Whoever reads, ends or closes the stream writes these. They order nothing.
pub(in crate::fd) struct MarkCache {
    was_ended: AtomicBool,
    /// [`ENDED_WITH_DUPLICATES`] when the file was last found to have no mark.
    cleared_at: AtomicU32,
}

impl MarkCache {
    #[inline]
    pub(in crate::fd) fn clear(&self) {
        self.was_ended.store(false, Relaxed);
        self.cleared_at.store(0, Relaxed);
    }
}

/// Whether the stream has been ended, at least for reading. It costs a system call.
pub(in crate::fd) fn is_marked(fd: c_int) -> bool {
    // SAFETY: the command touches no memory.
    unsafe { kernel!(SYS_fcntl, fd, F_GETSIG) == MARK as isize }
}

/// Whether the stream has been ended. It asks the kernel only if this number was ended, or a duplicate of it may have been.
#[inline]
pub(in crate::fd) fn is_known_to_be_marked(fd: c_int) -> bool {
    let Some(descriptor) = Descriptor::find(fd) else { return descriptor_table::has_left() && is_marked(fd) };
    let mark_cache = &descriptor.mark_cache;
    if mark_cache.was_ended.load(Relaxed) {
        return is_marked(fd);
    }
    if !descriptor.history.is_duplicated() {
        return false;
    }
    // Pairs with the release in `end_reading`.
    let endings = ENDED_WITH_DUPLICATES.load(Acquire);
    if mark_cache.cleared_at.load(Relaxed) == endings {
        return false;
    }
    let has_mark = is_marked(fd);
    if !has_mark {
        mark_cache.cleared_at.store(endings, Relaxed);
    }
    has_mark
}

/// Passes on to `to` that `from` was ended. The history must already say that both are duplicated.
pub(in crate::fd) fn note_duplicate(from: c_int, to: c_int) {
    let Some(original) = Descriptor::find(from) else { return };
    let Some(copy) = Descriptor::find(to) else { return };
    copy.mark_cache.clear();
    // Pairs with the fence in `end_reading`: either it sees the duplicate, or we see the end.
    fence(SeqCst);
    copy.mark_cache.was_ended.store(original.mark_cache.was_ended.load(Relaxed), Relaxed);
}

/// The mark comes before anything that wakes a reader.
fn mark(fd: c_int) {
    // SAFETY: the command touches no memory.
    unsafe { kernel!(SYS_fcntl, fd, F_SETSIG, MARK) };
    if let Some(descriptor) = Descriptor::get(fd) {
        descriptor.mark_cache.was_ended.store(true, Relaxed);
    }
}

/// Makes every read fail from now on, and leaves writing alone.
pub(in crate::fd) fn end_reading(fd: c_int) {
    mark(fd);
    // Pairs with the fence in `note_duplicate`.
    fence(SeqCst);
    if Descriptor::find(fd).is_some_and(|descriptor| descriptor.history.is_duplicated()) {
        // Pairs with the acquire in `is_known_to_be_marked`.
        ENDED_WITH_DUPLICATES.fetch_add(1, Release);
    }
    // SAFETY: the call touches no memory.
    unsafe { kernel!(SYS_shutdown, fd, libc::SHUT_RD) };
    discard_unread(fd);
}

/// Makes every read and write fail from now on.
pub(in crate::fd) fn end(fd: c_int) {
    mark(fd);
    if !reset_tcp(fd) {
        // SAFETY: the call touches no memory.
        unsafe { kernel!(SYS_shutdown, fd, libc::SHUT_WR) };
        end_reading(fd);
    }
}

/// Connecting to no address empties both queues and resets the peer, which so cannot take half a message for a whole
/// one. False if it is not TCP, or the kernel refuses.
pub(in crate::fd) fn reset_tcp(fd: c_int) -> bool {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    query::number(fd, libc::SO_PROTOCOL) == Some(libc::IPPROTO_TCP)
        // SAFETY: the address has that size.
        && unsafe { kernel!(SYS_connect, fd, &raw const nowhere, size_of_val(&nowhere)) } == 0
}

/// Takes only what is queued now, since a TCP peer can go on sending.
#[inline(never)]
fn discard_unread(fd: c_int) {
    let mut discarded = [0u8; 4096];
    let mut left = query::unread(fd);
    while left > 0 {
        // SAFETY: the buffer has that size.
        let taken = unsafe { kernel!(SYS_recvfrom, fd, discarded.as_mut_ptr(), discarded.len(), libc::MSG_DONTWAIT) };
        if taken <= 0 {
            return;
        }
        left = left.saturating_sub(taken as usize);
    }
}
