//! Carving slots of one size out of large mappings, and giving their memory back.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::{Fiber, GUARD_BYTES, Template, guard};
use crate::sys::arch::Context;
use crate::sys::heap;
use crate::sys::memory::{self, Mapping};
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;

/// Room beyond the size asked for, because a preemption signal's frame goes on the goroutine's stack.
const SIGNAL_FRAME_BYTES: usize = 16 << 10;

/// A chunk holds as many slots as fit in this, up to one for each bit of its bitmap.
const CHUNK_BYTES: usize = 128 << 20;

const PRIMED_TOGETHER: usize = 16;

/// Where a slot is.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    start: usize,
    chunk: u32,
    index: u32,
}

struct Chunk {
    mapping: Mapping,
    /// One bit for each slot that it has, that is free to be built, and that is built.
    all: u64,
    vacant: u64,
    built: u64,
    /// And one for each whose guard [`Arena::prime`] has marked, which lasts as long as the mapping.
    primed: u64,
}

struct Chunks {
    table: heap::Vec<Option<Chunk>>,
    unused_entries: heap::Vec<u32>,
    /// Every chunk that has a vacancy, and perhaps entries that no longer do.
    open: heap::Vec<u32>,
    /// Off glibc's list, and waiting until glibc cannot be looking at them.
    unlinked: heap::Vec<Slot>,
    occupied: usize,
}

/// All of one runtime's slots of one size.
pub(crate) struct Arena {
    template: &'static Template,
    stride: usize,
    chunks: SpinLock<Chunks>,
}

impl Arena {
    pub(crate) fn new(template: &'static Template, stack_bytes: usize) -> Arena {
        let page = memory::page_size();
        // An odd number of pages spreads the slots' hot pages over the sets of the TLB.
        let pages = (GUARD_BYTES + SIGNAL_FRAME_BYTES + stack_bytes + template.overhead()).div_ceil(page) | 1;
        let (table, unused_entries, open, unlinked) = (heap::vec(), heap::vec(), heap::vec(), heap::vec());
        let chunks = SpinLock::new(Chunks { table, unused_entries, open, unlinked, occupied: 0 });
        Arena { template, stride: pages * page, chunks }
    }

    /// The slots that hold memory.
    pub(crate) fn occupied(&self) -> usize {
        self.chunks.lock().occupied
    }

    /// Whether a slot can be had now, or once one that exists comes free.
    pub(crate) fn can_provide(&self) -> bool {
        self.occupied() > 0 || memory::room().is_none_or(|room| room.in_all >= self.stride)
    }

    fn thread_pointer(&self, slot: Slot) -> usize {
        self.template.thread_pointer_below(slot.start + self.stride)
    }

    pub(crate) fn stack(&self, slot: Slot) -> Range<usize> {
        slot.start + GUARD_BYTES..self.template.stack_top(self.thread_pointer(slot))
    }

    /// The slot's fiber, valid from its building until its release.
    pub(crate) fn fiber(&self, slot: Slot) -> Ref<Fiber> {
        // SAFETY: the address is inside the slot, and a `Slot` is handed out only while it is built.
        unsafe { Ref::new(NonNull::new_unchecked(self.template.fiber(self.thread_pointer(slot)))) }
    }

    /// Builds a slot whose first resumption calls `entry`.
    pub(crate) fn build(&self, entry: extern "C" fn() -> !) -> io::Result<Slot> {
        let (slot, primed) = self.reserve()?;
        let guarded = primed || self.prime(slot);
        // SAFETY: a vacant slot is zeroed and ours alone, and `release` takes it through the three steps.
        unsafe { self.finish(slot, self.template.build(self.thread_pointer(slot)), entry, guarded) }
    }

    /// Builds a slot again where it is, with no page faults. If that fails, it is released.
    ///
    /// # Safety
    /// It must have run its destructors and be off every CPU, and nobody else may use it or its fiber meanwhile.
    #[cfg(feature = "sim")]
    pub(crate) unsafe fn rebuild(&self, slot: Slot, entry: extern "C" fn() -> !) -> io::Result<Slot> {
        guard::forget(self.fiber(slot));
        // SAFETY: as the caller promises.
        unsafe { self.finish(slot, self.template.rebuild(self.thread_pointer(slot)), entry, false) }
    }

    /// # Safety
    /// The slot must be the caller's alone, and `built` must say how the making of its control block went.
    unsafe fn finish(
        &self,
        slot: Slot,
        built: io::Result<()>,
        entry: extern "C" fn() -> !,
        guarded: bool,
    ) -> io::Result<Slot> {
        // SAFETY: as the caller promises.
        unsafe {
            built.inspect_err(|_| self.release(slot))?;
            let fiber = self.fiber(slot);
            fiber.prepare(Context::new(self.stack(slot).end, entry));
            if !guarded {
                guard::install(&fiber, slot.start..slot.start + GUARD_BYTES);
            }
        }
        Ok(slot)
    }

    /// Takes a suspended slot in order to run it. Where [`Fiber::try_take`] gives up, this waits or moves a guard.
    pub(crate) fn take(&self, slot: Slot) -> io::Result<()> {
        // SAFETY: it is this slot's guard, and `release` forgets it.
        unsafe { guard::take_guarded(self.fiber(slot), slot.start) }
    }

    /// If `first` begins a whole group of slots, guards them all and faults in their top pages, which is cheaper than
    /// one by one. Says whether it did.
    fn prime(&self, first: Slot) -> bool {
        let group = u64::MAX >> (64 - PRIMED_TOGETHER) << first.index;
        let is_whole =
            |chunk: &Chunk| (first.index as usize).is_multiple_of(PRIMED_TOGETHER) && chunk.all & group == group;
        if !guard::marks_work() || !self.chunks.lock().table[first.chunk as usize].as_ref().is_some_and(is_whole) {
            return false;
        }
        let page = memory::page_size();
        let ranges = |start: usize, iov_len| -> [_; PRIMED_TOGETHER] {
            std::array::from_fn(|index| libc::iovec { iov_base: (start + index * self.stride) as *mut _, iov_len })
        };
        let top_page = self.thread_pointer(first) / page * page;
        // SAFETY: our slot keeps the chunk mapped. Another P may be building one of these, which neither step harms.
        let primed = unsafe { memory::prime(&ranges(first.start, GUARD_BYTES), &ranges(top_page, page)) };
        if let Some(chunk) = self.chunks.lock().table[first.chunk as usize].as_mut().filter(|_| primed) {
            chunk.primed |= group;
        }
        primed
    }

    /// A vacant slot, and whether it is primed.
    fn reserve(&self) -> io::Result<(Slot, bool)> {
        let mut chunks = self.chunks.lock();
        loop {
            let Some(&id) = chunks.open.last() else {
                let chunk = self.map_chunk(chunks.occupied)?;
                chunks.add(chunk);
                continue;
            };
            let Some(chunk) = chunks.table[id as usize].as_mut().filter(|chunk| chunk.vacant != 0) else {
                chunks.open.pop();
                continue;
            };
            let index = chunk.vacant.trailing_zeros();
            chunk.vacant &= !(1 << index);
            chunk.built |= 1 << index;
            let start = chunk.mapping.range().start + index as usize * self.stride;
            let primed = chunk.primed >> index & 1 != 0;
            chunks.occupied += 1;
            return Ok((Slot { start, chunk: id, index }, primed));
        }
    }

    /// Chunks grow with the arena, and shrink when address space is short.
    fn map_chunk(&self, occupied: usize) -> io::Result<Chunk> {
        let mut slots = occupied.min(CHUNK_BYTES / self.stride).clamp(1, 64);
        // Without one slot there would be no goroutine whose end could make room.
        if let Some(room) = memory::room().filter(|_| occupied > 0) {
            slots = slots.min(room.for_stacks / self.stride);
            if slots == 0 {
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
        }
        loop {
            match Mapping::new(slots * self.stride) {
                Ok(mapping) => {
                    let all = u64::MAX >> (64 - slots);
                    return Ok(Chunk { mapping, all, vacant: all, built: 0, primed: 0 });
                }
                Err(error) if slots == 1 => return Err(error),
                Err(_) => slots /= 2,
            }
        }
    }

    /// Visits every slot. Nobody may build or release one meanwhile.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Slot)) {
        for (id, chunk) in self.chunks.lock().table.iter().enumerate() {
            let Some(chunk) = chunk else { continue };
            for index in (0..64).filter(|index| chunk.built >> index & 1 != 0) {
                let start = chunk.mapping.range().start + index as usize * self.stride;
                visit(Slot { start, chunk: id as u32, index });
            }
        }
    }

    /// Ends a slot. Its memory goes back at the next [`sweep`](Self::sweep).
    ///
    /// # Safety
    /// The slot must be off every CPU, and neither it nor its fiber may be used again.
    pub(crate) unsafe fn release(&self, slot: Slot) {
        guard::forget(self.fiber(slot));
        // SAFETY: as the caller promises.
        unsafe { self.template.unlink(self.thread_pointer(slot)) };
        let mut chunks = self.chunks.lock();
        if let Some(chunk) = &mut chunks.table[slot.chunk as usize] {
            chunk.built &= !(1 << slot.index);
        }
        chunks.unlinked.push(slot);
    }

    /// Gives back the pages of released slots, and the mappings and page tables of chunks that are left empty.
    pub(crate) fn sweep(&self) {
        let slots = std::mem::replace(&mut self.chunks.lock().unlinked, heap::vec());
        if !slots.is_empty() {
            self.template.outwait_glibc();
        }
        for slot in slots {
            // SAFETY: the slot was released and glibc has been outwaited, so nothing refers to it.
            unsafe {
                self.template.free(self.thread_pointer(slot));
                memory::discard(slot.start + GUARD_BYTES..slot.start + self.stride);
            }
            let emptied = self.chunks.lock().vacate(slot);
            drop(emptied);
        }
    }
}

impl Chunks {
    fn add(&mut self, chunk: Chunk) {
        let id = self.unused_entries.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() as u32 - 1
        });
        self.table[id as usize] = Some(chunk);
        self.open.push(id);
    }

    /// Returns the slot's chunk if that is now empty, for the caller to unmap outside the lock.
    fn vacate(&mut self, slot: Slot) -> Option<Chunk> {
        self.occupied -= 1;
        let entry = &mut self.table[slot.chunk as usize];
        let chunk = entry.as_mut()?;
        if chunk.vacant == 0 {
            self.open.push(slot.chunk);
        }
        chunk.vacant |= 1 << slot.index;
        let emptied = entry.take_if(|chunk| chunk.vacant == chunk.all)?;
        self.unused_entries.push(slot.chunk);
        // Under steady churn, stale entries would otherwise pile up beneath the live ones.
        if self.open.len() > 2 * self.table.len() {
            self.open.sort_unstable();
            self.open.dedup();
        }
        Some(emptied)
    }
}
