//! A real thread that shows us what glibc puts in a thread control block, then exits and is never joined.
//!
//! A live thread's block is no model: it holds state, such as `getrandom`'s, that must not be shared.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sys::arch::thread_pointer;
use crate::sys::memory::Mapping;
use crate::sys::spin::Backoff;
use crate::sys::thread::{self, Stack, Tid};

/// How much of a control block every slot gets a copy of. glibc keeps the ABI header, the list links, the thread id
/// and the robust-mutex list there; in the rest, zero means "unused".
pub(super) const HEAD_BYTES: usize = 768;

/// Where the ABI's part of the block ends and glibc's own begins.
pub(super) const ABI_BYTES: usize = 0x200;

/// The word at `offset` from a thread pointer.
pub(super) fn word(tp: usize, offset: isize) -> *mut usize {
    tp.wrapping_add_signed(offset) as *mut usize
}

/// What a donor saw. Offsets are from its thread pointer.
pub(super) struct Donor {
    pub(super) memory: Range<usize>,
    pub(super) tp: usize,
    pub(super) libc_block: Range<isize>,
    /// libc's thread-locals as a new thread finds them, and after its first `malloc`.
    pub(super) pristine: Vec<usize>,
    pub(super) after_malloc: Vec<usize>,
    pub(super) tid_offset: Option<usize>,
    tid: AtomicI32,
}

/// A donor that may still be running.
pub(super) struct Started(*mut Donor);

impl Donor {
    pub(super) fn start(libc_block: Range<isize>, static_bytes: usize) -> std::io::Result<Started> {
        let mapping = Mapping::new((static_bytes + (256 << 10)).next_multiple_of(64 << 10))?;
        let room = || Vec::with_capacity(libc_block.len() / 8);
        let (memory, pristine, after_malloc, tid) = (mapping.range(), room(), room(), AtomicI32::new(0));
        let stack = Stack::Given(mapping.range());
        let donor = Donor { memory, tp: 0, libc_block, pristine, after_malloc, tid_offset: None, tid };
        let donor = Box::into_raw(Box::new(donor));
        // SAFETY: the thread has the description to itself until it publishes its id, and its stack for ever.
        unsafe { thread::spawn(stack, observe, donor.cast()).inspect_err(|_| drop(Box::from_raw(donor)))? };
        std::mem::forget(mapping);
        Ok(Started(donor))
    }
}

impl Started {
    pub(super) fn wait_for_exit(self) -> Donor {
        let mut backoff = Backoff::default();
        // SAFETY: only the atomic is shared while the thread runs. Acquire pairs with the release in `observe`.
        while matches!(unsafe { (*self.0).tid.load(Acquire) }, tid if tid == 0 || Tid(tid).exists()) {
            backoff.wait();
        }
        // SAFETY: the thread has gone, so the box is ours again.
        *unsafe { Box::from_raw(self.0) }
    }
}

extern "C" fn observe(donor: *mut c_void) -> *mut c_void {
    let (donor, tp, tid) = (donor.cast::<Donor>(), thread_pointer(), Tid::current().0);
    // SAFETY: these fields are ours until the release, and we read only this thread's own TLS and control block.
    unsafe {
        let block = || (*donor).libc_block.clone().step_by(8).map(|offset| word(tp, offset).read_volatile());
        // The room is reserved, so that the first `malloc` is the one below.
        (*donor).pristine.extend(block());
        libc::free(std::hint::black_box(libc::malloc(24)));
        (*donor).after_malloc.extend(block());
        (*donor).tid_offset = (ABI_BYTES..HEAD_BYTES).step_by(4).find(|offset| *((tp + offset) as *const i32) == tid);
        (*donor).tp = tp;
        (*donor).tid.store(tid, Release);
    }
    std::ptr::null_mut()
}
