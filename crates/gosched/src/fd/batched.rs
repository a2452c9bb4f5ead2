//! Sends and receives that are simple enough for somebody else to make, along with those of other goroutines.
//!
//! `sched::netpoll::batch` makes them, under the policy `io_batch`.

use std::ffi::c_int;

use libc::iovec;

use super::cache::{Descriptor, Facts};
use super::retry::Mode;
use super::{Direction, WOULD_BLOCK, failure};
use crate::sched::netpoll::batch::transfer_in_batch;
use crate::sched::{Section, keeping_errno};
use crate::sys::uring::Transfer;

/// Beyond these sizes, the copying outweighs the system call. Most receives do not fill their buffers.
const LARGEST_SEND: usize = 16 << 10;
const LARGEST_RECEIVE: usize = 64 << 10;

/// A `send` or a `recv` that is simple enough to share a system call with those of other goroutines.
pub(super) struct Batchable {
    transfer: Transfer,
    raises_signal: bool,
}

impl Batchable {
    /// None for a call whose size or flags do not suit a batch.
    ///
    /// # Safety
    /// The buffer must be valid for that direction, for as long as this lasts.
    #[inline]
    pub(super) unsafe fn new(fd: c_int, direction: Direction, buffer: iovec, flags: c_int) -> Option<Batchable> {
        let sends = direction == Direction::Write;
        let largest = if sends { LARGEST_SEND } else { LARGEST_RECEIVE };
        let allowed_flags = if sends { libc::MSG_NOSIGNAL } else { 0 };
        if flags & !allowed_flags != 0 || !(1..=largest).contains(&buffer.iov_len) {
            return None;
        }
        let transfer = Transfer::new(fd, sends, buffer.iov_base.cast(), buffer.iov_len as u32);
        Some(Batchable { transfer, raises_signal: flags == 0 })
    }

    #[inline]
    pub(super) fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    /// Makes a try as part of a batch. None if the caller must make the system call itself.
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

    /// The result of the receive that the poller made while the caller was parked, unless it found nothing.
    #[inline]
    pub(super) fn take_pollers_result(&self) -> Option<isize> {
        self.transfer.take_result().filter(|&result| result != WOULD_BLOCK)
    }

    /// Whether io_uring made the receive, and reported that no data was left.
    #[inline]
    pub(super) fn left_nothing(&self) -> bool {
        self.transfer.left_nothing.get()
    }
}
