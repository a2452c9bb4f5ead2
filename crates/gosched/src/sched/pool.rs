//! Free slots: a few on each P, the rest shared, and those that stay unused retired.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::dispatch::slot_loop;
use super::queue::{Fifo, Runnable};
use super::{G, GState, MAX_STACK_BYTES, MIN_STACK_BYTES, Runtime, StackClass, id_shortage};
use crate::slot::{Arena, Slot, Template};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::Ref;
use crate::sys::spin::Backoff;
use crate::sys::text::report;

/// The runtime's default, then each power of two in range.
const CLASSES: usize = (MAX_STACK_BYTES.ilog2() - MIN_STACK_BYTES.ilog2()) as usize + 2;

const CACHE_SLOTS: usize = 64;

/// How long a slot stays unused before it is retired.
const LIFETIME: Duration = Duration::from_secs(5);

/// How many slots the monitor retires in a round, and how many postponed goroutines it tries again.
const ROUND: usize = 256;

/// How long after a failure to make a slot the next attempt is.
const RETRY: Duration = Duration::from_millis(10);

/// One P's free slots of the default size. The last is the hottest.
#[repr(C)]
pub(super) struct SlotCache {
    len: Cell<usize>,
    /// How many of the first, at most, were built ahead of need and have never run.
    unused: Cell<usize>,
    slots: [Cell<Option<Ref<G>>>; CACHE_SLOTS],
}

impl SlotCache {
    pub(super) fn new() -> SlotCache {
        SlotCache { len: Cell::new(0), unused: Cell::new(0), slots: [const { Cell::new(None) }; _] }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.get() == 0
    }

    /// Whether it holds a slot that a goroutine has left. Hurrying to fill the others would only make us build more.
    #[inline]
    pub(super) fn has_vacated(&self) -> bool {
        self.len.get() > self.unused.get()
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Ref<G>> {
        let last = self.len.get().checked_sub(1)?;
        self.len.set(last);
        self.unused.set(self.unused.get().min(last));
        self.slots[last % CACHE_SLOTS].get()
    }

    /// Returns false if the cache is full.
    #[inline]
    fn push(&self, g: Ref<G>) -> bool {
        let len = self.len.get();
        self.slots.get(len).map(|slot| (slot.set(Some(g)), self.len.set(len + 1))).is_some()
    }
}

struct Class {
    arena: Arena,
    /// Each with the time that it came. Reused from the back, retired from the front.
    free: Fifo<(Ref<G>, Time)>,
}

pub(super) struct SlotPool {
    template: &'static Template,
    classes: [Class; CLASSES],
    /// Slots that have run their destructors.
    buried: Fifo<Ref<G>>,
    /// Slots that are neither reused nor retired, until every free slot is to be retired.
    set_aside: Fifo<Ref<G>>,
    /// Goroutines for which there was no slot or no guard.
    pub(super) postponed: Fifo<Runnable>,
    /// Visitors that remember slots from one stop of the world to the next, so that none may be released.
    pub(super) roll_calls: AtomicUsize,
    retry_at: AtomicTime,
    reported: AtomicBool,
}

impl SlotPool {
    pub(super) fn new(template: &'static Template, default_bytes: usize) -> SlotPool {
        let arena = |class: usize| Arena::new(template, StackClass(class as u8).bytes(default_bytes));
        SlotPool {
            template,
            classes: std::array::from_fn(|class| Class { arena: arena(class), free: Fifo::new() }),
            buried: Fifo::new(),
            set_aside: Fifo::new(),
            postponed: Fifo::new(),
            roll_calls: AtomicUsize::new(0),
            retry_at: AtomicTime::default(),
            reported: AtomicBool::new(false),
        }
    }

    pub(super) fn template(&self) -> &'static Template {
        self.template
    }

    /// How much of a thread's stack glibc takes for itself.
    pub(super) fn thread_overhead(&self) -> usize {
        self.template.overhead()
    }

    fn class(&self, class: StackClass) -> &Class {
        &self.classes[class.0 as usize]
    }

    /// The stack of a slot's own, whichever it is on now.
    pub(super) fn stack_of(&self, g: &G) -> Option<std::ops::Range<usize>> {
        g.home.get().map(|slot| self.class(g.stack_class.get()).arena.stack(slot))
    }

    /// False if a goroutine with this stack would wait for ever.
    pub(super) fn can_provide(&self, stack: StackClass) -> bool {
        self.class(stack).arena.can_provide()
    }

    /// A free slot: the P's own, a shared one, or a new one.
    #[doc(alias = "gfget", alias = "malg")]
    pub(super) fn take(&self, cache: &SlotCache, stack: StackClass, runtime: Ref<Runtime>) -> io::Result<Ref<G>> {
        let class = self.class(stack);
        let reused = if stack == StackClass::DEFAULT {
            if cache.is_empty() && class.free.len() > 0 {
                class.free.edit(|free| {
                    let batch = std::iter::from_fn(|| free.pop_back()).take(CACHE_SLOTS / 4);
                    cache.len.set(batch.zip(&cache.slots).map(|((g, _), slot)| slot.set(Some(g))).count());
                });
            }
            cache.pop()
        } else {
            class.free.edit(|free| free.pop_back()).map(|(g, _)| g)
        };
        reused.map_or_else(|| self.build(cache, stack, runtime), Ok)
    }

    fn build(&self, cache: &SlotCache, stack: StackClass, runtime: Ref<Runtime>) -> io::Result<Ref<G>> {
        if !self.retry_at.get().has_passed() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let (arena, now) = (&self.class(stack).arena, Time::real());
        let spare = |slot| {
            self.give_back(cache, self.adopt(slot, stack, runtime), now);
            cache.unused.set(if stack == StackClass::DEFAULT { cache.len.get() } else { cache.unused.get() });
        };
        let slot = arena.build(slot_loop, spare).inspect_err(|_| self.retry_at.set(Time::after(RETRY)))?;
        Ok(self.adopt(slot, stack, runtime))
    }

    /// Fills in the G of a slot that is new.
    fn adopt(&self, slot: Slot, stack: StackClass, runtime: Ref<Runtime>) -> Ref<G> {
        let arena = &self.class(stack).arena;
        let g = G::of(arena.fiber(slot));
        g.in_runtime.store(true, Relaxed);
        g.runtime.set(Some(runtime));
        g.home.set(Some(slot));
        g.stack_class.set(stack);
        g.set_stack(arena.stack(slot));
        g
    }

    /// Makes a slot as new, with fresh thread-locals, and frees it.
    ///
    /// # Safety
    /// It must have run its destructors, and be off its CPU and on no list. The caller must own the cache's P.
    #[cfg(feature = "sim")]
    pub(super) unsafe fn renew(&self, cache: &SlotCache, g: Ref<G>) {
        let (Some(slot), Some(runtime), stack) = (g.home.get(), g.runtime(), g.stack_class.get()) else { return };
        // SAFETY: as the caller promises, and nobody visits the slots while a P is in use.
        if unsafe { self.class(stack).arena.rebuild(slot, slot_loop) }.is_ok() {
            self.give_back(cache, self.adopt(slot, stack, runtime), Time::now());
        }
    }

    /// Takes a goroutine's fiber in order to run it, however long that takes.
    pub(super) fn take_fiber(&self, g: Ref<G>) -> io::Result<()> {
        if g.fiber.try_take() {
            return Ok(());
        }
        g.home.get().map_or(Ok(()), |slot| self.class(g.stack_class.get()).arena.take(slot))
    }

    /// Frees a slot, which may not yet have left its CPU.
    #[inline]
    #[doc(alias = "gfput")]
    pub(super) fn give_back(&self, cache: &SlotCache, g: Ref<G>, now: Time) {
        if g.stack_class.get() != StackClass::DEFAULT || !cache.push(g) {
            self.give_back_slowly(cache, g, now);
        }
    }

    #[cold]
    fn give_back_slowly(&self, cache: &SlotCache, g: Ref<G>, now: Time) {
        if g.stack_class.get() == StackClass::DEFAULT {
            self.spill(cache, CACHE_SLOTS / 2, now);
            cache.push(g);
        } else {
            self.class(g.stack_class.get()).free.push((g, now));
        }
    }

    /// Moves all of a P's free slots to the pool.
    pub(super) fn flush(&self, cache: &SlotCache, now: Time) {
        if !cache.is_empty() {
            self.spill(cache, cache.len.get(), now);
        }
    }

    /// Moves a P's coldest slots to the pool.
    fn spill(&self, cache: &SlotCache, count: usize, now: Time) {
        let (cold, hot) = cache.slots[..cache.len.get()].split_at(count);
        let free = &self.class(StackClass::DEFAULT).free;
        free.edit(|free| cold.iter().filter_map(Cell::get).for_each(|g| free.push_back((g, now))));
        cache.slots.iter().zip(hot).for_each(|(to, from)| to.set(from.get()));
        cache.len.set(hot.len());
        cache.unused.set(cache.unused.get().saturating_sub(count));
    }

    /// Sets a goroutine aside until others have ended.
    #[cold]
    pub(super) fn postpone(&self, runnable: Runnable, error: &io::Error) {
        self.postponed.push(runnable);
        if !self.reported.swap(true, Relaxed) {
            report(format_args!(
                "no room for another goroutine's stack (os error {}), with {} in use. New goroutines wait until others \
                 end. The limit is on address space (`ulimit -v`, vm.overcommit_memory) or on mappings \
                 (vm.max_map_count): raise it, or make stacks smaller with GOSCHED_STACK_SIZE",
                error.raw_os_error().unwrap_or(libc::ENOMEM),
                self.slots(),
            ));
        }
    }

    /// Accepts a slot that has run its destructors, and may not yet have left its CPU.
    pub(super) fn bury(&self, g: Ref<G>) {
        self.buried.push(g);
    }

    /// Accepts a slot that must keep its thread-locals to itself, and may not yet have left its CPU.
    pub(super) fn set_aside(&self, g: Ref<G>) {
        self.set_aside.push(g);
    }

    /// The slots that hold memory.
    pub(super) fn slots(&self) -> usize {
        self.classes.iter().map(|class| class.arena.occupied()).sum()
    }

    /// The address space of their stacks.
    pub(super) fn stack_bytes(&self, default_bytes: usize) -> usize {
        (0..).zip(&self.classes).map(|(at, class)| class.arena.occupied() * StackClass(at).bytes(default_bytes)).sum()
    }

    /// Visits every slot's G. The world must be stopped.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Ref<G>)) {
        for Class { arena, .. } in &self.classes {
            arena.for_each(|slot| visit(G::of(arena.fiber(slot))));
        }
    }

    /// Whether [`tend`](Self::tend) has work that should not wait.
    pub(super) fn has_chores(&self) -> bool {
        self.buried.len() + self.postponed.len() > 0
    }

    /// The monitor's round: retires old slots, or with `all` every free one, and retries postponed goroutines. Says
    /// whether there is more to do soon. The caller holds the runtime's control lock.
    pub(super) fn tend(&self, runtime: &Runtime, now: Time, all: bool) -> bool {
        let starved = self.postponed.len() > 0;
        std::iter::from_fn(|| self.postponed.pop()).take(ROUND).for_each(|runnable| runtime.inject(runnable));
        let released = self.release_buried();
        let mut budget = ROUND.saturating_sub(self.buried.len());
        let retire = |g: Ref<G>| {
            // Resumed with no goroutine, it runs its destructors.
            g.set_state(GState::Runnable);
            runtime.inject(Runnable::Resume(g));
        };
        while all
            && budget > 0
            && let Some(g) = self.set_aside.pop()
        {
            retire(g);
            budget -= 1;
        }
        for Class { free, .. } in self.classes.iter().filter(|class| class.free.len() > 0) {
            // Under a shortage, free slots of one size may be in the way of another.
            let lifetime = if all {
                Duration::ZERO
            } else if starved {
                10 * RETRY
            } else {
                LIFETIME
            };
            let is_old = |&(_, since): &(_, Time)| now - since >= lifetime || since < id_shortage::last();
            while budget > 0
                && let Some((g, _)) = free.edit(|free| free.front().filter(is_old).and_then(|_| free.pop_front()))
            {
                retire(g);
                budget -= 1;
            }
            free.edit(|free| free.trim());
        }
        starved || released || budget < ROUND
    }

    fn release_buried(&self) -> bool {
        // Acquire pairs with the release in `RollCall::drop`.
        if self.roll_calls.load(Acquire) > 0 {
            return self.buried.len() > 0;
        }
        let mut any = false;
        for g in std::iter::from_fn(|| self.buried.pop()).take(ROUND) {
            let mut backoff = Backoff::default();
            while g.fiber.is_on_cpu() {
                backoff.wait();
            }
            // SAFETY: it is off its CPU and on no list, and the control lock keeps out those who visit every slot.
            g.home.get().into_iter().for_each(|slot| unsafe { self.class(g.stack_class.get()).arena.release(slot) });
            any = true;
        }
        self.classes.iter().for_each(|class| class.arena.sweep());
        any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_that_were_built_ahead_do_not_count_as_vacated() {
        let cache = SlotCache::new();
        (0..3).for_each(|_| assert!(cache.push(G::current())));
        cache.unused.set(3);
        assert!(cache.pop().is_some() && !cache.has_vacated());
        assert!(cache.push(G::current()) && cache.has_vacated());
        assert!(cache.pop().is_some() && !cache.has_vacated());
    }
}
