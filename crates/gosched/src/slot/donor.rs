//! A real thread that shows us what glibc puts in a thread control block, then exits and is never joined.
//!
//! A live thread's block is no model: it holds state, such as `getrandom`'s, that must not be shared.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::layout::{Layout, MAX_TAIL_BYTES, StaticTls};
use crate::sys::arch::{THREAD_ABI, thread_pointer};
use crate::sys::memory::Mapping;
use crate::sys::spin::Backoff;
use crate::sys::thread::{self, Stack, Tid};

/// The word at `offset` from a thread pointer.
pub(super) fn word(tp: usize, offset: isize) -> *mut usize {
    tp.wrapping_add_signed(offset) as *mut usize
}

/// What a donor is to look at.
#[derive(Clone)]
pub(super) struct Study {
    pub(super) tls: StaticTls,
    /// Where libc's thread-locals are.
    pub(super) libc_block: Range<isize>,
    /// libc's own, even if the program uses others.
    pub(super) malloc: unsafe extern "C" fn(usize) -> *mut c_void,
    pub(super) free: unsafe extern "C" fn(*mut c_void),
    pub(super) getrandom: unsafe extern "C" fn(*mut u8, usize, u32) -> isize,
}

impl Study {
    /// Each word of libc's thread-locals, with its offset.
    ///
    /// # Safety
    /// `tp` must be a thread pointer whose thread-locals stay mapped, and that no other thread is using.
    pub(super) unsafe fn libc_words(&self, tp: usize) -> impl Iterator<Item = (isize, usize)> {
        // SAFETY: as the caller promises.
        self.libc_block.clone().step_by(8).map(move |offset| (offset, unsafe { word(tp, offset).read_volatile() }))
    }

    pub(super) fn use_malloc(&self) {
        // SAFETY: a plain allocation.
        unsafe { (self.free)((self.malloc)(24)) };
    }
}

/// What a donor saw. Offsets are from its thread pointer.
pub(super) struct Donor {
    pub(super) memory: Range<usize>,
    pub(super) tp: usize,
    pub(super) study: Study,
    pub(super) layout: Option<Layout>,
    /// libc's thread-locals as a new thread finds them, and after its first `malloc`.
    pub(super) pristine: Vec<usize>,
    pub(super) after_malloc: Vec<usize>,
    /// The words of the control block that were zero until its first `getrandom`.
    pub(super) set_by_getrandom: Vec<isize>,
    /// The fields of the head that were equal to its thread id.
    pub(super) like_tid: Vec<isize>,
    /// Zero until the donor has filled in the rest, and then its thread id.
    tid: AtomicI32,
}

/// A donor that may still be running.
pub(super) struct Started(*mut Donor);

impl Donor {
    pub(super) fn start(study: &Study) -> std::io::Result<Started> {
        let mapping = Mapping::new((study.tls.bytes + (256 << 10)).next_multiple_of(64 << 10))?;
        let room = || Vec::with_capacity(study.libc_block.len() / 8);
        let stack = Stack::Given(mapping.range());
        let donor = Donor {
            memory: mapping.range(),
            tp: 0,
            study: study.clone(),
            layout: None,
            pristine: room(),
            after_malloc: room(),
            set_by_getrandom: Vec::with_capacity(MAX_TAIL_BYTES / 8),
            like_tid: Vec::with_capacity(THREAD_ABI.head_bytes / 4),
            tid: AtomicI32::new(0),
        };
        let donor = Box::into_raw(Box::new(donor));
        // SAFETY: the thread has the description to itself until it publishes its id, and its stack for ever.
        if let Err(error) = unsafe { thread::spawn(stack, observe, donor.cast()) } {
            // SAFETY: no thread has started, so the box is still ours.
            drop(unsafe { Box::from_raw(donor) });
            return Err(error);
        }
        std::mem::forget(mapping);
        Ok(Started(donor))
    }

    /// One of the donor's words, as the thread at `tp` should have it.
    pub(super) fn relocate(&self, value: usize, tp: usize) -> usize {
        if self.memory.contains(&value) { value.wrapping_sub(self.tp).wrapping_add(tp) } else { value }
    }
}

/// Where the thread id is, given two donors' `like_tid`. One is not enough: half of an address can equal its id.
pub(super) fn find_tid(first: &[isize], second: &[isize]) -> Option<isize> {
    first.iter().copied().find(|offset| second.contains(offset))
}

impl Started {
    pub(super) fn wait_for_exit(self) -> Donor {
        let mut backoff = Backoff::default();
        loop {
            // SAFETY: only the atomic is shared while the thread runs. Acquire pairs with the release in `observe`.
            let tid = unsafe { (*self.0).tid.load(Acquire) };
            if tid != 0 && !Tid(tid).exists() {
                break;
            }
            backoff.wait();
        }
        // SAFETY: the thread has gone, so the box is ours again.
        *unsafe { Box::from_raw(self.0) }
    }
}

extern "C" fn observe(donor: *mut c_void) -> *mut c_void {
    let donor = donor.cast::<Donor>();
    let tp = thread_pointer();
    let tid = Tid::current().0;
    // SAFETY: these fields are ours until the release, and we read only this thread's own TLS and control block.
    unsafe {
        let block = || (*donor).study.libc_words(tp).map(|(_, value)| value);
        // The room is reserved, so that the first `malloc` is the one below.
        (*donor).pristine.extend(block());
        (*donor).study.use_malloc();
        (*donor).after_malloc.extend(block());
        (*donor).layout = Layout::of_caller((*donor).memory.end, (*donor).study.tls, &(*donor).study.libc_block);
        if let Some(layout) = &(*donor).layout {
            let is_zero = |offset: &isize| word(tp, *offset).read_volatile() == 0;
            (*donor).set_by_getrandom.extend(layout.tail.clone().step_by(8).filter(is_zero));
            ((*donor).study.getrandom)([0].as_mut_ptr(), 1, libc::GRND_NONBLOCK);
            (*donor).set_by_getrandom.retain(|offset| !is_zero(offset));
            (*donor).like_tid.extend(layout.fields().step_by(4).filter(|&at| *word(tp, at).cast::<i32>() == tid));
        }
        (*donor).tp = tp;
        (*donor).tid.store(tid, Release);
    }
    std::ptr::null_mut()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_equals_one_donors_id_by_chance_is_passed_over() {
        assert_eq!(find_tid(&[708, 716, 720], &[720]), Some(720));
        assert_eq!(find_tid(&[720], &[708, 716, 720]), Some(720));
        assert_eq!(find_tid(&[708], &[716]), None);
    }
}
