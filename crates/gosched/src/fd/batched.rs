//! Sends and receives that are simple enough for somebody else to make, along with those of other goroutines.
//!
//! `sched::netpoll::batch` makes them, under the policies `io_batch` and `poller_reads`.

use std::ffi::c_int;

use libc::iovec;

use super::cache::{Descriptor, Facts};
use super::retry::Mode;
use super::{Direction, failure};
use crate::sched::netpoll::batch::transfer_in_batch;
use crate::sched::{Section, keeping_errno};
use crate::sys::uring::Transfer;

/// A `send` or a `recv` that is plain enough to share a system call with those of other goroutines.
pub(super) struct Batchable {
    pub(super) transfer: Transfer,
    raises_signal: bool,
}

impl Batchable {
    /// # Safety
    /// The buffer must be valid for that direction, for as long as this lasts.
    #[inline]
    pub(super) unsafe fn new(fd: c_int, direction: Direction, buffer: iovec, flags: c_int) -> Option<Batchable> {
        /// Beyond these, the copying outweighs the system call. Most receives do not fill their buffers.
        const LARGEST_SEND: usize = 16 << 10;
        const LARGEST_RECEIVE: usize = 64 << 10;
        let sends = direction == Direction::Write;
        let (most, allowed) = if sends { (LARGEST_SEND, libc::MSG_NOSIGNAL) } else { (LARGEST_RECEIVE, 0) };
        (flags & !allowed == 0 && (1..=most).contains(&buffer.iov_len)).then(|| Batchable {
            transfer: Transfer::new(fd, sends, buffer.iov_base.cast(), buffer.iov_len as u32),
            raises_signal: flags == 0,
        })
    }

    /// Tries it in company. None if the caller must make the call.
    #[inline]
    pub(super) fn attempt(&self, mode: Mode) -> Option<isize> {
        // Only for a socket that has waited before: a caller that never blocks does not expect to queue.
        let has_waited = Facts::REGISTERED | Facts::blocks(Direction::Read);
        if mode != Mode::Try || !Descriptor::find(self.transfer.socket)?.known().contains(has_waited) {
            return None;
        }
        // SAFETY: as promised to `new`.
        let result = keeping_errno(|| unsafe { transfer_in_batch(&Section::enter(), &self.transfer) });
        // The caller's own call fails in the same way, and raises the signal.
        result.filter(|&result| result != failure(libc::EPIPE) || !self.raises_signal)
    }
}
