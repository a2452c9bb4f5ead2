//! Guards: the pages below a stack that turn an overflow into a fault.
//!
//! Since Linux 6.13 a guard is a mark in the page tables, and every slot keeps one. Before that it is a mapping of
//! its own, and a process may have only some 65,000 mappings. Only a running goroutine can overflow, so there a fixed
//! number of guards move to the slots that ran most recently.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Fiber;
use super::protocol::occupancy::Occupancy;
use crate::sys::pointer::Stable;
use crate::sys::spin::{Backoff, SpinLock};
use crate::sys::{heap, memory, text};

/// Large enough that C code, which may not probe its frames page by page, does not step over it.
pub(crate) const GUARD_BYTES: usize = 64 << 10;

/// How many guards are taken back at once, to share the cost of the fence.
const EVICTION_BATCH: usize = 128;

/// Whether the kernel has guard marks. `configure` writes it, before there is any slot.
static MARKS_WORK: AtomicBool = AtomicBool::new(false);
static MOVABLE: SpinLock<Movable> = SpinLock::new(Movable { holders: heap::vec(), budget: 0, next_to_evict: 0 });

/// A slot that has a movable guard.
#[derive(Clone, Copy)]
struct Holder {
    fiber: Stable<Fiber>,
    guard_start: usize,
}

impl Holder {
    fn protect(self, faults: bool) -> io::Result<()> {
        // SAFETY: the range is this slot's guard, which holds nothing.
        unsafe { memory::protect(self.guard_start..self.guard_start + GUARD_BYTES, faults) }
    }
}

struct Movable {
    holders: heap::Vec<Holder>,
    /// How many guards there may be. Zero until the first is needed.
    budget: usize,
    next_to_evict: usize,
}

pub(super) fn configure() {
    MARKS_WORK.store(memory::guard_marks_work(), Relaxed);
}

pub(super) fn marks_work() -> bool {
    MARKS_WORK.load(Relaxed)
}

/// Gives a new slot its lasting guard, or notes that it needs a movable one before it runs.
///
/// # Safety
/// `guard` must be the guard of `fiber`'s slot.
pub(super) unsafe fn install(fiber: &Fiber, guard: Range<usize>) {
    // SAFETY: as the caller promises. Marking fails on locked memory even where it otherwise works.
    let marked = marks_work() && unsafe { memory::mark_guard(guard) }.is_ok();
    fiber.occupancy.set_unguarded(!marked);
}

/// Takes a suspended slot in order to run it, waiting for it to leave its last CPU and moving a guard to it.
///
/// # Safety
/// `guard_start` must be the start of `fiber`'s slot, and the slot must go through [`forget`] before it is freed.
pub(super) unsafe fn take_guarded(fiber: Stable<Fiber>, guard_start: usize) -> io::Result<()> {
    let mut backoff = Backoff::default();
    while !fiber.try_take() {
        if fiber.is_on_cpu() {
            backoff.wait();
            continue;
        }
        let mut movable = MOVABLE.lock();
        if fiber.occupancy.is_unguarded() {
            movable.grant(Holder { fiber, guard_start })?;
        }
    }
    Ok(())
}

/// Takes back the movable guard of a slot that will not run again, if it has one.
pub(super) fn forget(fiber: Stable<Fiber>) {
    let mut movable = MOVABLE.lock();
    let index = fiber.guard_index.load(Relaxed) as usize;
    if movable.holders.get(index).is_some_and(|holder| holder.fiber == fiber) {
        // If the guard stays, it harms nothing.
        let _ = movable.remove(index).protect(false);
    }
}

impl Movable {
    fn grant(&mut self, holder: Holder) -> io::Result<()> {
        if self.budget == 0 {
            // Each guard costs two mappings. Leave half of the limit to the application.
            let [limit] = text::read_numbers(c"/proc/sys/vm/max_map_count").unwrap_or([65_530]);
            self.budget = (limit as usize / 4).max(1);
        }
        if self.holders.len() >= self.budget {
            self.evict();
        }
        if holder.protect(true).is_err() {
            // The application has used more than its half.
            self.evict();
            holder.protect(true)?;
        }
        holder.fiber.guard_index.store(self.holders.len() as u32, Relaxed);
        holder.fiber.occupancy.set_unguarded(false);
        self.holders.push(holder);
        Ok(())
    }

    /// Takes guards from the next few holders, sparing those that are running.
    fn evict(&mut self) {
        let start = if self.next_to_evict < self.holders.len() { self.next_to_evict } else { 0 };
        let batch = start..self.holders.len().min(start + EVICTION_BATCH);
        self.next_to_evict = batch.end;
        let fibers = self.holders[batch.clone()].iter().map(|holder| &holder.fiber.occupancy);
        let fenced = Occupancy::begin_taking_guards(fibers);
        for index in batch.rev() {
            let holder = self.holders[index];
            if fenced && !holder.fiber.is_on_cpu() && holder.protect(false).is_ok() {
                self.remove(index);
            } else {
                holder.fiber.occupancy.set_unguarded(false);
            }
        }
    }

    fn remove(&mut self, index: usize) -> Holder {
        let holder = self.holders.swap_remove(index);
        if let Some(moved) = self.holders.get(index) {
            moved.fiber.guard_index.store(index as u32, Relaxed);
        }
        holder
    }
}
