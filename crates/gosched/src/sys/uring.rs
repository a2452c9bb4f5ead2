//! Several socket calls for the price of one system call.
//!
//! Every call is made with `MSG_DONTWAIT`, so io_uring finishes it on the spot. Nothing is ever left in flight, to be
//! cancelled or to outlive its buffer.

use std::cell::Cell;
use std::ffi::c_int;

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::pointer::Ref;
use super::seccomp::unless_filtered;

/// The most calls that can be made at once.
pub(crate) const CAPACITY: usize = 32;

/// A `send` or a `recv` that does not wait, and raises no `SIGPIPE`.
pub(crate) struct Transfer {
    pub(crate) socket: c_int,
    pub(crate) sends: bool,
    buffer: *mut u8,
    len: u32,
    /// What the raw system call would have returned, once it has been made.
    result: Cell<Option<c_int>>,
    /// Whether the call received something and the kernel reported no more, which only TCP is sure to report. The
    /// thread that makes the call writes this and `result`.
    pub(crate) left_nothing: Cell<bool>,
}

// SAFETY: whichever one thread makes the call uses the buffer and sets the result, while their owner waits.
unsafe impl Sync for Transfer {}

impl Transfer {
    #[inline]
    pub(crate) fn new(socket: c_int, sends: bool, buffer: *mut u8, len: u32) -> Transfer {
        Transfer { socket, sends, buffer, len, result: Cell::new(None), left_nothing: Cell::new(false) }
    }

    /// Whether the call has been made, and need not be made again.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.result.get().is_some_and(|result| result != -libc::EAGAIN)
    }

    #[inline]
    pub(crate) fn take_result(&self) -> Option<isize> {
        self.result.take().map(|result| result as isize)
    }

    fn entry(&self) -> squeue::Entry {
        let socket = Fd(self.socket);
        let flags = libc::MSG_DONTWAIT;
        let entry = if self.sends {
            opcode::Send::new(socket, self.buffer, self.len).flags(flags | libc::MSG_NOSIGNAL).build()
        } else {
            opcode::Recv::new(socket, self.buffer, self.len).flags(flags).build()
        };
        entry.user_data(std::ptr::from_ref(self) as u64)
    }
}

pub(crate) struct Uring(IoUring);

impl Uring {
    /// Makes a ring. There is none before Linux 5.19, where io_uring is switched off, or under a seccomp filter, which
    /// could kill us for asking and would not see the calls.
    pub(crate) fn new() -> Option<Uring> {
        // The second setting came in the release that began to report what a receive has left.
        let build = || IoUring::builder().dontfork().setup_submit_all().setup_coop_taskrun().build(CAPACITY as u32);
        unless_filtered(build)?.ok().map(Uring)
    }

    /// Makes the calls in order. If it returns false, those with no result have not been made, and the ring must be
    /// dropped with them in it.
    ///
    /// # Safety
    /// Each transfer must live until this returns, with a buffer that is valid for its call. There must be no more than
    /// [`CAPACITY`].
    pub(crate) unsafe fn run(&mut self, transfers: impl Iterator<Item = Ref<Transfer>>) -> bool {
        let mut queue = self.0.submission();
        // SAFETY: as the caller promises, and no call outlasts this one.
        let queued = transfers.take_while(|transfer| unsafe { queue.push(&transfer.get().entry()) }.is_ok()).count();
        drop(queue);
        // A filter may have come since the ring was made.
        let Some(Ok(made)) = unless_filtered(|| self.0.submit()) else { return false };
        while self.0.completion().len() < made {
            // Only if some kernel defers one after all. This submits nothing more.
            // SAFETY: there is no argument.
            let _ = unsafe { self.0.submitter().enter::<()>(0, made as u32, EnterFlags::GETEVENTS.bits(), None) };
        }
        for completion in self.0.completion() {
            // SAFETY: it is one of the caller's transfers.
            let transfer = unsafe { &*(completion.user_data() as *const Transfer) };
            transfer.result.set(Some(completion.result()));
            transfer.left_nothing.set(completion.result() > 0 && !cqueue::sock_nonempty(completion.flags()));
        }
        made == queued
    }
}
