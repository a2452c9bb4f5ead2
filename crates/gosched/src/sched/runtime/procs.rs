//! A scheduler's table of Ps.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::{MAX_PROCS, P, Scheduler};
use crate::sys::heap;
use crate::sys::pointer::Stable;

/// Ps are made in blocks of this many, so that a small scheduler does not pay for a table of the largest.
const BLOCK_LEN: usize = 64;

type Block = [OnceLock<heap::Box<P>>; BLOCK_LEN];

/// It only ever grows, so it can be read without a lock. It changes only while the world is stopped.
#[repr(C)]
pub(crate) struct ProcTable {
    /// How many of the Ps are active. The rest are retired.
    count: AtomicUsize,
    blocks: [OnceLock<heap::Box<Block>>; MAX_PROCS / BLOCK_LEN],
}

impl ProcTable {
    pub(super) fn new() -> ProcTable {
        ProcTable { count: AtomicUsize::new(0), blocks: [const { OnceLock::new() }; _] }
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(super) fn set_count(&self, count: usize) {
        self.count.store(count, Relaxed);
    }

    pub(crate) fn get(&self, index: usize) -> Option<Stable<P>> {
        let block = self.blocks.get(index / BLOCK_LEN)?.get()?;
        block[index % BLOCK_LEN].get().map(pointer_to)
    }

    /// The P with this index, which is made if need be.
    pub(super) fn get_or_make(&self, scheduler: &Scheduler, index: usize) -> Stable<P> {
        let block = self.blocks[index / BLOCK_LEN].get_or_init(|| heap::boxed([const { OnceLock::new() }; _]));
        pointer_to(block[index % BLOCK_LEN].get_or_init(|| heap::boxed(P::new(scheduler.pointer(), index))))
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = Stable<P>> {
        self.all().take(self.count())
    }

    /// The active Ps, and then the retired ones.
    pub(crate) fn all(&self) -> impl Iterator<Item = Stable<P>> {
        (0..).map_while(|index| self.get(index))
    }
}

fn pointer_to(p: &heap::Box<P>) -> Stable<P> {
    // SAFETY: a P is freed only with its scheduler.
    unsafe { Stable::new(NonNull::from(&**p)) }
}
