//! Carving slots of one size out of large mappings, and giving their memory back.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;

use super::guard::{self, Kind};
use super::held::HeldSlot;
use super::ledger::{self, Grid, Left, Place};
use super::runs::{members, runs, span};
use super::{Fiber, GUARD_BYTES, Template};
use crate::sys::arch::Context;
use crate::sys::heap;
use crate::sys::memory::{self, Guards, Mapping};
use crate::sys::pointer::Stable;
use crate::sys::signal::preemption_stack_bytes;
use crate::sys::spin::{Backoff, SpinLock};

/// A chunk holds as many slots as fit in this, up to one for each bit of its bitmap.
const CHUNK_BYTES: usize = 128 << 20;

/// The most slots that are built at once.
const BATCH: usize = 16;

/// Where a slot is.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// It is never zero, which keeps an `Option<Slot>` small enough for a G.
    start: NonZeroUsize,
    chunk: u32,
    index: u8,
    guard: Kind,
}

impl Slot {
    /// Gives the slot's guard back to the child of a `fork` that was made in it.
    pub(crate) fn guard_after_fork(self) {
        // SAFETY: it is this slot's guard.
        unsafe { guard::restore_after_fork(self.start.get()..self.start.get() + GUARD_BYTES) };
    }
}

struct Chunk {
    /// It ends with the slots.
    mapping: Mapping,
    guard: Kind,
    /// One bit for each slot that the chunk has.
    all: u64,
    /// The bits of the slots that are free to be built.
    vacant: u64,
    /// The bits of the slots that are built.
    built: u64,
    /// The bits of the slots that have ended, and whose memory has yet to be cleared.
    spent: u64,
    /// Whether it was mapped under a limit on address space, where a spare slot may be one that another P lacks.
    is_scarce: bool,
}

struct Chunks {
    table: heap::Vec<Option<Chunk>>,
    unused_entries: heap::Vec<u32>,
    /// Every chunk that has a vacancy, and perhaps entries that no longer do.
    open: heap::Vec<u32>,
    /// Slots that are off glibc's list, and wait until glibc cannot be looking at them.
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
        let pages = (GUARD_BYTES + preemption_stack_bytes() + stack_bytes + template.overhead()).div_ceil(page) | 1;
        let table = heap::vec();
        let unused_entries = heap::vec();
        let open = heap::vec();
        let unlinked = heap::vec();
        let chunks = SpinLock::new(Chunks { table, unused_entries, open, unlinked, occupied: 0 });
        Arena { template, stride: pages * page, chunks }
    }

    /// The slots that hold memory.
    pub(crate) fn occupied(&self) -> usize {
        let chunks = self.chunks.lock();
        chunks.occupied
    }

    /// Whether a slot can be had now, or once one that exists comes free.
    pub(crate) fn can_provide(&self) -> bool {
        self.occupied() > 0 || memory::room().is_none_or(|room| room.in_all >= self.stride)
    }

    fn slot_in(&self, chunk: &Chunk, id: u32, index: u32) -> Slot {
        let start = chunk.mapping.range().end - (chunk.all.count_ones() - index) as usize * self.stride;
        let start = NonZeroUsize::new(start).expect("nothing is mapped at null");
        Slot { start, chunk: id, index: index as u8, guard: chunk.guard }
    }

    fn place(&self, slot: Slot) -> Place {
        let start = slot.start.get() - usize::from(slot.index) * self.stride;
        let fiber_offset = self.template.fiber(self.thread_pointer(slot)) as usize - slot.start.get();
        Place { grid: Grid { start, stride: self.stride, fiber_offset }, index: slot.index.into() }
    }

    fn thread_pointer(&self, slot: Slot) -> usize {
        self.template.thread_pointer_below(slot.start.get() + self.stride)
    }

    pub(crate) fn stack(&self, slot: Slot) -> Range<usize> {
        slot.start.get() + GUARD_BYTES..self.template.stack_top(self.thread_pointer(slot))
    }

    /// The slot's fiber, valid from its building until its release.
    pub(crate) fn fiber(&self, slot: Slot) -> Stable<Fiber> {
        self.place(slot).fiber()
    }

    /// Builds a slot whose first resumption calls `entry`. A batch costs less than its slots one by one, so an arena
    /// that has grown builds more, and gives those to `spare`, the last first.
    pub(crate) fn build(&self, entry: extern "C" fn() -> !, mut spare: impl FnMut(Slot)) -> io::Result<Slot> {
        let mut slots = [Slot { start: NonZeroUsize::MAX, chunk: 0, index: 0, guard: Kind::Moving }; BATCH];
        let count = self.reserve(&mut slots)?;
        let guards = self.claim(&slots[..count])?;
        // SAFETY: a vacant slot is ours alone and zeroed above its stack, and `release` takes it through the three
        // steps.
        let build = |&slot| unsafe { self.finish(slot, self.template.build(self.thread_pointer(slot)), entry, guards) };
        for slot in slots[1..count].iter().rev() {
            if let Ok(slot) = build(slot) {
                spare(slot);
            }
        }
        build(&slots[0])
    }

    /// Builds a slot again where it is, with no page faults. If that fails, it is released.
    ///
    /// # Safety
    /// It must have run its destructors and be off every CPU, and nobody else may use it or its fiber meanwhile.
    pub(crate) unsafe fn rebuild(&self, slot: Slot, entry: extern "C" fn() -> !) -> io::Result<Slot> {
        let left = ledger::forget(self.place(slot));
        // Marks and write protection outlast the slot.
        let is_guarded = left == Left::Gap || left == Left::AsItWas && !self.fiber(slot).occupancy.is_unguarded();
        let guards = if is_guarded { Guards::InPlace } else { Guards::Missing };
        // SAFETY: as the caller promises.
        unsafe { self.finish(slot, self.template.rebuild(self.thread_pointer(slot)), entry, guards) }?;
        if left == Left::Gap {
            ledger::remember_gap(self.place(slot));
        }
        Ok(slot)
    }

    /// # Safety
    /// The slot must be the caller's alone, and `built` must say how the making of its control block went.
    unsafe fn finish(
        &self,
        slot: Slot,
        built: io::Result<()>,
        entry: extern "C" fn() -> !,
        guards: Guards,
    ) -> io::Result<Slot> {
        // SAFETY: as the caller promises.
        unsafe {
            if let Err(error) = built {
                self.release(slot);
                return Err(error);
            }
            let fiber = self.fiber(slot);
            fiber.prepare(Context::new(self.stack(slot).end, entry));
            if guards == Guards::Missing {
                guard::install(self.place(slot), slot.guard);
            }
        }
        Ok(slot)
    }

    /// Takes a suspended slot in order to run it. Where [`Fiber::try_take`] gives up, this waits or moves a guard.
    pub(crate) fn take(&self, slot: Slot) -> io::Result<()> {
        let fiber = self.fiber(slot);
        let mut backoff = Backoff::default();
        while !fiber.try_take() {
            fiber.occupancy.refuse_wish();
            if fiber.occupancy.is_unguarded() && !fiber.is_on_cpu() {
                // SAFETY: `release` forgets it.
                unsafe { ledger::move_guard_to(self.place(slot)) }?;
            } else {
                backoff.wait();
            }
        }
        Ok(())
    }

    /// Makes reserved slots count as built, having guarded them all at once if that can be done.
    fn claim(&self, slots: &[Slot]) -> io::Result<Guards> {
        let set = slots.iter().fold(0, |set, slot| set | 1 << slot.index);
        // SAFETY: the slots are ours and hold nothing yet, and `release` forgets them.
        let guards = unsafe {
            match slots[0].guard {
                _ if slots.len() == 1 => Ok(Guards::Missing),
                Kind::Mark => Ok(memory::mark_guards(&guards_of(slots)[..slots.len()])),
                Kind::Gap if runs(set).count() == 1 => ledger::try_map_apart(self.place(slots[0]), slots.len()),
                _ => Ok(Guards::Missing),
            }
        };
        let mut chunks = self.chunks.lock();
        if guards.is_ok() {
            chunks.get(slots[0].chunk).built |= set;
        } else {
            chunks.get(slots[0].chunk).spent |= set;
            chunks.occupied -= slots.len();
        }
        guards
    }

    /// Takes one vacant slot or more from a chunk, and returns how many.
    fn reserve(&self, slots: &mut [Slot; BATCH]) -> io::Result<usize> {
        let mut chunks = self.chunks.lock();
        let wanted = (chunks.occupied / 4).clamp(1, BATCH);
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
            let count = if chunk.is_scarce { 1 } else { wanted.min(chunk.vacant.count_ones() as usize) };
            for slot in &mut slots[..count] {
                let index = chunk.vacant.trailing_zeros();
                chunk.vacant &= !(1 << index);
                *slot = self.slot_in(chunk, id, index);
            }
            chunks.occupied += count;
            return Ok(count);
        }
    }

    /// Maps a chunk. Chunks grow with the arena, and shrink when address space is short.
    fn map_chunk(&self, occupied: usize) -> io::Result<Chunk> {
        let room = memory::room();
        let is_scarce = room.is_some();
        let mut slots = (if is_scarce { occupied } else { 4 * occupied }).min(CHUNK_BYTES / self.stride).clamp(1, 64);
        // Without one slot there would be no goroutine whose end could make room.
        if let Some(room) = room
            && occupied > 0
        {
            slots = slots.min(room.for_stacks / self.stride);
            if slots == 0 {
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
        }
        loop {
            match guard::map_chunk(slots * self.stride) {
                Ok((mapping, guard)) => {
                    let all = u64::MAX >> (64 - slots);
                    return Ok(Chunk { mapping, guard, all, vacant: all, built: 0, spent: 0, is_scarce });
                }
                Err(error) if slots == 1 => return Err(error),
                Err(_) => slots /= 2,
            }
        }
    }

    /// Visits every slot. Nobody may build or release one meanwhile.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Slot)) {
        let chunks = self.chunks.lock();
        for (id, chunk) in chunks.table.iter().enumerate() {
            let Some(chunk) = chunk else { continue };
            for index in members(chunk.built) {
                visit(self.slot_in(chunk, id as u32, index));
            }
        }
    }

    /// The slots that the chunk with this number has now, some of which may still be being built. None if the number is
    /// past the last.
    pub(crate) fn slots_in_chunk(&self, id: usize) -> Option<heap::Vec<Slot>> {
        let mut slots = heap::vec();
        slots.reserve(u64::BITS as usize);
        let chunks = self.chunks.lock();
        if let Some(chunk) = chunks.table.get(id)? {
            slots.extend(members(chunk.built).map(|index| self.slot_in(chunk, id as u32, index)));
        }
        Some(slots)
    }

    /// Keeps a slot from being resumed. None if it is on a CPU, or about to be.
    ///
    /// # Safety
    /// [`Fiber::wish_to_hold`] must have succeeded for it since the last call, and it must not be released meanwhile.
    pub(crate) unsafe fn hold(&self, slot: Slot) -> Option<HeldSlot<'_>> {
        // SAFETY: as the caller promises.
        unsafe { HeldSlot::new(self.fiber(slot).as_ptr().as_ref(), self.stack(slot)) }
    }

    /// Ends a slot. Its memory goes back at the next [`sweep`](Self::sweep).
    ///
    /// # Safety
    /// The slot must be off every CPU, and neither it nor its fiber may be used again.
    pub(crate) unsafe fn release(&self, slot: Slot) {
        ledger::forget(self.place(slot));
        // SAFETY: as the caller promises.
        unsafe { self.template.unlink(self.thread_pointer(slot)) };
        let mut chunks = self.chunks.lock();
        if let Some(chunk) = &mut chunks.table[slot.chunk as usize] {
            chunk.built &= !(1 << slot.index);
        }
        chunks.unlinked.push(slot);
    }

    /// Gives back the pages and page tables of released slots, and the mappings of chunks that are left empty.
    pub(crate) fn sweep(&self) {
        let mut chunks = self.chunks.lock();
        let mut slots = std::mem::replace(&mut chunks.unlinked, heap::vec());
        drop(chunks);
        if !slots.is_empty() {
            self.template.wait_for_list_walks();
        }
        slots.sort_unstable_by_key(|slot| slot.chunk);
        for neighbours in slots.chunk_by(|a, b| a.chunk == b.chunk) {
            let mut ended = 0;
            for &slot in neighbours {
                // SAFETY: the slot was released and glibc's walks have ended, so nothing refers to it.
                unsafe { self.template.free(self.thread_pointer(slot)) };
                ended |= 1 << slot.index;
            }
            self.clear(neighbours[0], ended);
            self.chunks.lock().occupied -= neighbours.len();
        }
    }

    /// Makes the `ended` slots of `member`'s chunk vacant, with one call for each run of them. A page table serves more
    /// than one slot, so each run takes in the vacant slots around it.
    fn clear(&self, member: Slot, ended: u64) {
        let mut chunks = self.chunks.lock();
        let chunk = chunks.get(member.chunk);
        let spent = std::mem::take(&mut chunk.spent) | ended;
        if spent | chunk.vacant == chunk.all {
            let emptied = chunks.remove(member.chunk);
            drop(chunks);
            return drop(emptied);
        }
        let claimed = runs(spent | chunk.vacant).filter(|run| run & spent != 0).fold(0, |all, run| all | run);
        chunk.vacant &= !claimed;
        drop(chunks);

        let start_of = |index: u32| self.place(member).grid.start + index as usize * self.stride;
        let mut cleared = 0;
        for run in runs(claimed) {
            // SAFETY: those slots have ended or were vacant, and nobody can build in them now.
            if unsafe { guard::clear(start_of(span(run).start)..start_of(span(run).end), member.guard) }.is_ok() {
                cleared |= run;
            }
        }

        let mut chunks = self.chunks.lock();
        chunks.get(member.chunk).spent |= claimed & !cleared;
        chunks.vacate(member.chunk, cleared);
    }
}

/// The guards of a batch of slots, and then those again.
fn guards_of(slots: &[Slot]) -> [libc::iovec; BATCH] {
    let guard = |slot: Slot| libc::iovec { iov_base: slot.start.get() as *mut _, iov_len: GUARD_BYTES };
    std::array::from_fn(|index| guard(slots[index % slots.len()]))
}

impl Chunks {
    fn add(&mut self, chunk: Chunk) {
        let id = self.unused_entries.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() as u32 - 1
        });
        self.table[id as usize] = Some(chunk);
        self.list_as_open(id);
    }

    fn get(&mut self, id: u32) -> &mut Chunk {
        self.table[id as usize].as_mut().expect("a chunk stays until all its slots are vacant")
    }

    /// Returns the chunk, for the caller to unmap outside the lock.
    fn remove(&mut self, id: u32) -> Option<Chunk> {
        self.unused_entries.push(id);
        self.table[id as usize].take()
    }

    fn vacate(&mut self, id: u32, slots: u64) {
        self.get(id).vacant |= slots;
        self.list_as_open(id);
    }

    fn list_as_open(&mut self, id: u32) {
        self.open.push(id);
        // Under steady churn, stale entries would otherwise pile up beneath the live ones.
        if self.open.len() > 2 * self.table.len() {
            self.open.sort_unstable();
            self.open.dedup();
        }
    }
}
