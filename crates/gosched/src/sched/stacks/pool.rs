//! A scheduler's shared free slots. One that stays unused is *retired*, which runs its destructors, and then *released*.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::cache::{self, SlotCache};
use super::id_shortage;
use crate::sched::idle::world;
use crate::sched::observe::counters::Count;
use crate::sched::queue::{Fifo, Runnable};
use crate::sched::run::loops::slot_loop;
use crate::sched::run::submit;
use crate::sched::{Config, G, Scheduler, Section, StackClass};
use crate::slot::{Arena, Slot, Template};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::heap;
use crate::sys::pointer::Stable;
use crate::sys::spin::Backoff;
use crate::sys::text::report;

/// How long a slot stays unused before it is retired.
const LIFETIME: Duration = Duration::from_secs(5);

/// How many slots the steward retires at a time, and how many postponed goroutines it tries again.
const PER_ROUND: usize = 256;

/// How many old slots are put in order at a time.
const MOST_SORTED: usize = 1 << 16;

/// How long after a failure to make a slot the next attempt is.
const RETRY: Duration = Duration::from_millis(10);

/// The slots of one size.
struct Class {
    arena: Arena,
    /// Slots that keep their thread-locals for the next goroutine.
    reusable: Shelf,
    /// Slots that have no destructors to run, and must be built again before use. See [`fresh`](super::fresh).
    spent: Shelf,
}

struct Shelf {
    /// Each has the time that it came. They are reused from the back, and grow old at the front.
    free: Fifo<(Stable<G>, Time)>,
    /// Free slots that wait to be retired, in the order of their addresses, so that neighbours go back together.
    old: Fifo<Stable<G>>,
}

impl Shelf {
    fn new() -> Shelf {
        Shelf { free: Fifo::new(Count::PoolLocks), old: Fifo::new(Count::PoolLocks) }
    }

    fn len(&self) -> usize {
        self.free.len() + self.old.len()
    }

    fn trim(&self) {
        self.free.edit(|free| free.trim());
        self.old.edit(|old| old.trim());
    }

    /// The next slot to retire, of those that have been free since before `cutoff`.
    fn take_old(&self, cutoff: Time) -> Option<Stable<G>> {
        if self.old.len() == 0 && self.free.len() > 0 {
            let mut old = heap::vec();
            self.free.edit(|free| {
                while let Some((g, _)) = free.front().filter(|&(_, since)| since <= cutoff && old.len() < MOST_SORTED) {
                    free.pop_front();
                    old.push(g);
                }
            });
            old.sort_unstable_by_key(|g| g.address());
            self.old.edit(|queue| {
                for g in old {
                    queue.push_back(g);
                }
            });
        }
        self.old.pop()
    }
}

/// Any of the scheduler's threads may use it.
pub(in crate::sched) struct SlotPool {
    template: &'static Template,
    classes: [Class; StackClass::COUNT],
    /// Slots that have run their destructors.
    retired: Fifo<Stable<G>>,
    /// Slots that are neither reused nor retired, until every free slot is to be retired.
    set_aside: Fifo<Stable<G>>,
    /// Goroutines for which there was no slot or no guard.
    postponed: Fifo<Runnable>,
    /// How many [`KeepSlots`] there are.
    keepers: AtomicUsize,
    /// How many slots have ended with their goroutines, and have yet to be given back. It orders nothing.
    unjoined: AtomicUsize,
    /// Whether the steward has been told of a spent slot since it last tended the pool. The shelves' locks order it.
    has_announced_spent: AtomicBool,
    retry_at: AtomicTime,
    has_reported_shortage: AtomicBool,
}

/// Which free slots to retire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum Retire {
    /// None, unless something is in short supply.
    OnlyIfShort,
    Old,
    All,
}

/// Whether tending the pool has left more to do soon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backlog {
    None,
    Some,
}

/// What tending the pool has done.
pub(in crate::sched) struct Tended {
    pub(in crate::sched) backlog: Backlog,
    /// How many slots it has sent to run their destructors.
    pub(in crate::sched) retiring: usize,
}

/// While it lives no slot is released, so its owner may remember slots from one stop of the world to the next.
pub(in crate::sched) struct KeepSlots<'a>(&'a SlotPool);

impl Drop for KeepSlots<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire in `release_retired`.
        self.0.keepers.fetch_sub(1, Release);
    }
}

impl SlotPool {
    pub(in crate::sched) fn new(template: &'static Template, config: &Config) -> SlotPool {
        let class = |index| Class {
            arena: Arena::new(template, StackClass::from_index(index).bytes(config)),
            reusable: Shelf::new(),
            spent: Shelf::new(),
        };
        SlotPool {
            template,
            classes: std::array::from_fn(class),
            retired: Fifo::new(Count::PoolLocks),
            set_aside: Fifo::new(Count::PoolLocks),
            postponed: Fifo::new(Count::PoolLocks),
            keepers: AtomicUsize::new(0),
            unjoined: AtomicUsize::new(0),
            has_announced_spent: AtomicBool::new(false),
            retry_at: AtomicTime::default(),
            has_reported_shortage: AtomicBool::new(false),
        }
    }

    pub(in crate::sched) fn template(&self) -> &'static Template {
        self.template
    }

    /// How much of a thread's stack glibc takes for itself.
    pub(in crate::sched) fn thread_overhead(&self) -> usize {
        self.template.overhead()
    }

    fn class(&self, class: StackClass) -> &Class {
        &self.classes[class.index()]
    }

    pub(super) fn arena(&self, class: StackClass) -> &Arena {
        &self.class(class).arena
    }

    fn arena_of(&self, g: &G) -> &Arena {
        self.arena(g.stack_class.get())
    }

    /// A slot's own stack, whichever it is on now.
    pub(super) fn stack_of(&self, g: &G) -> Option<Range<usize>> {
        g.home.get().map(|slot| self.arena_of(g).stack(slot))
    }

    /// False if a goroutine with this stack would wait for ever.
    pub(in crate::sched) fn can_provide(&self, stack: StackClass) -> bool {
        self.class(stack).arena.can_provide()
    }

    /// A free slot: the P's own, a shared one, or a new one.
    #[doc(alias = "gfget", alias = "malg")]
    pub(in crate::sched) fn take(
        &self,
        scheduler: &Scheduler,
        cache: &SlotCache,
        stack: StackClass,
    ) -> io::Result<Stable<G>> {
        let free = &self.class(stack).reusable.free;
        let reused = if stack == StackClass::DEFAULT {
            if cache.is_empty() && free.len() > 0 {
                free.edit(|free| {
                    for (g, _) in std::iter::from_fn(|| free.pop_back()).take(cache::CAPACITY / 4) {
                        cache.push(g);
                    }
                });
            }
            cache.pop()
        } else {
            free.edit(|free| free.pop_back()).map(|(g, _)| g)
        };
        match reused.or_else(|| self.class(stack).reusable.old.pop()) {
            Some(g) => Ok(g),
            None => self.build(scheduler, cache, stack),
        }
    }

    /// Builds a slot, and frees those that are built along with it.
    fn build(&self, scheduler: &Scheduler, cache: &SlotCache, stack: StackClass) -> io::Result<Stable<G>> {
        if !self.retry_at.get().has_passed() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let now = Time::real();
        let keep_spare = |slot| {
            self.give_back(cache, self.set_up(scheduler, slot, stack), now);
            if stack == StackClass::DEFAULT {
                cache.mark_all_unused();
            }
        };
        match self.class(stack).arena.build(slot_loop, keep_spare) {
            Ok(slot) => Ok(self.set_up(scheduler, slot, stack)),
            Err(error) => {
                self.retry_at.set(Time::after(RETRY));
                Err(error)
            }
        }
    }

    /// Fills in the G of a slot that is new.
    fn set_up(&self, scheduler: &Scheduler, slot: Slot, stack: StackClass) -> Stable<G> {
        let arena = &self.class(stack).arena;
        let g = G::of(arena.fiber(slot));
        g.in_runtime.store(true, Relaxed);
        g.runtime.set(Some(scheduler.runtime));
        g.scheduler.set(Some(scheduler.pointer()));
        g.home.set(Some(slot));
        g.stack_class.set(stack);
        g.set_stack(arena.stack(slot));
        g
    }

    /// Makes a slot as new, with fresh thread-locals, and frees it.
    ///
    /// # Safety
    /// It must have run its destructors, and be off its CPU and on no list. The caller must own the cache's P.
    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    pub(in crate::sched) unsafe fn renew(&self, scheduler: &Scheduler, cache: &SlotCache, g: Stable<G>) {
        let Some(slot) = g.home.get() else { return };
        let stack = g.stack_class.get();
        // SAFETY: as the caller promises, and nobody visits the slots while a P is in use.
        if unsafe { self.class(stack).arena.rebuild(slot, slot_loop) }.is_ok() {
            self.give_back(cache, self.set_up(scheduler, slot, stack), Time::now());
        }
    }

    /// A slot in which no code has run since it was built.
    ///
    /// # Safety
    /// The caller must hold the upkeep lock, which keeps out the trimmer and those who visit every slot.
    pub(super) unsafe fn take_fresh(&self, scheduler: &Scheduler, stack: StackClass) -> io::Result<Stable<G>> {
        let Class { arena, spent, .. } = self.class(stack);
        let latest = spent.free.edit(|free| free.pop_back()).map(|(g, _)| g).or_else(|| spent.old.pop());
        let slot = match latest.and_then(|g| Some((g, g.home.get()?))) {
            Some((g, slot)) => {
                wait_until_off_cpu(&g);
                // SAFETY: it has no destructors to run, is off its CPU and on no list, and the caller excludes the rest.
                unsafe { arena.rebuild(slot, slot_loop) }?
            }
            None => {
                arena.build(slot_loop, |spare| self.shelve_spent(scheduler, self.set_up(scheduler, spare, stack)))?
            }
        };
        Ok(self.set_up(scheduler, slot, stack))
    }

    /// Has the steward release every spent slot, whatever its age. Returns how many slots it has yet to release.
    #[cold]
    pub(super) fn retire_spent(&self) -> usize {
        for Class { spent, .. } in &self.classes {
            for g in std::iter::from_fn(|| spent.take_old(Time::NEVER)) {
                self.retired.push(g);
            }
        }
        self.retired.len()
    }

    /// Counts a slot that has ended with its goroutine, until [`give_back_spent`](Self::give_back_spent).
    pub(super) fn count_unjoined(&self) {
        self.unjoined.fetch_add(1, Relaxed);
    }

    pub(super) fn give_back_spent(&self, scheduler: &Scheduler, g: Stable<G>) {
        self.unjoined.fetch_sub(1, Relaxed);
        self.shelve_spent(scheduler, g);
    }

    fn shelve_spent(&self, scheduler: &Scheduler, g: Stable<G>) {
        self.class(g.stack_class.get()).spent.free.push((g, Time::real()));
        // The caller may be a plain thread, and the steward at rest.
        if !self.has_announced_spent.load(Relaxed) {
            self.has_announced_spent.store(true, Relaxed);
            scheduler.steward.wake();
        }
    }

    /// Whether it has slots, and all are those of adopted threads that have ended and wait to be joined.
    pub(in crate::sched) fn has_only_unjoined(&self) -> bool {
        let unjoined = self.unjoined.load(Relaxed);
        unjoined > 0 && unjoined == self.slots()
    }

    /// Takes a goroutine's fiber in order to run it, however long that takes.
    pub(in crate::sched) fn take_fiber(&self, g: Stable<G>) -> io::Result<()> {
        if g.fiber.try_take() {
            return Ok(());
        }
        g.home.get().map_or(Ok(()), |slot| self.arena_of(&g).take(slot))
    }

    /// Frees a slot, which may not yet have left its CPU.
    #[inline]
    #[doc(alias = "gfput")]
    pub(in crate::sched) fn give_back(&self, cache: &SlotCache, g: Stable<G>, now: Time) {
        if g.stack_class.get() != StackClass::DEFAULT || !cache.push(g) {
            self.give_back_slowly(cache, g, now);
        }
    }

    #[cold]
    fn give_back_slowly(&self, cache: &SlotCache, g: Stable<G>, now: Time) {
        if g.stack_class.get() == StackClass::DEFAULT {
            self.spill(cache, cache::CAPACITY / 2, now);
            cache.push(g);
        } else {
            self.class(g.stack_class.get()).reusable.free.push((g, now));
        }
    }

    /// Moves all of a P's free slots to the pool.
    pub(in crate::sched) fn flush(&self, cache: &SlotCache, now: Time) {
        if !cache.is_empty() {
            self.spill(cache, cache.len(), now);
        }
    }

    fn spill(&self, cache: &SlotCache, count: usize, now: Time) {
        self.class(StackClass::DEFAULT)
            .reusable
            .free
            .edit(|free| cache.remove_oldest(count, |g| free.push_back((g, now))));
    }

    /// Has a goroutine wait until others have ended.
    #[cold]
    pub(in crate::sched) fn postpone(&self, runnable: Runnable, error: &io::Error) {
        self.postponed.push(runnable);
        if !self.has_reported_shortage.swap(true, Relaxed) {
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
    pub(in crate::sched) fn release_later(&self, g: Stable<G>) {
        self.retired.push(g);
    }

    /// Accepts a slot that must keep its thread-locals to itself, and may not yet have left its CPU.
    pub(in crate::sched) fn set_aside(&self, g: Stable<G>) {
        self.set_aside.push(g);
    }

    /// How many slots hold memory.
    pub(in crate::sched) fn slots(&self) -> usize {
        self.classes.iter().map(|class| class.arena.occupied()).sum()
    }

    /// The address space of the stacks of those slots.
    pub(in crate::sched) fn stack_bytes(&self, config: &Config) -> usize {
        let bytes_of =
            |(index, class): (usize, &Class)| class.arena.occupied() * StackClass::from_index(index).bytes(config);
        self.classes.iter().enumerate().map(bytes_of).sum()
    }

    /// The next stop of the world publishes it to the steward, by way of the upkeep lock.
    pub(in crate::sched) fn keep_slots(&self) -> KeepSlots<'_> {
        self.keepers.fetch_add(1, Relaxed);
        KeepSlots(self)
    }

    /// Visits every slot's G. The world must be stopped.
    pub(in crate::sched) fn for_each(&self, mut visit: impl FnMut(Stable<G>)) {
        for Class { arena, .. } in &self.classes {
            arena.for_each(|slot| visit(G::of(arena.fiber(slot))));
        }
    }

    pub(in crate::sched) fn for_each_postponed(&self, mut visit: impl FnMut(Runnable)) {
        self.postponed.edit(|postponed| {
            for runnable in postponed.iter() {
                visit(runnable);
            }
        });
    }

    /// Whether there are slots that [`tend`](Self::tend) will retire when they are old.
    pub(in crate::sched) fn has_free_slots(&self) -> bool {
        self.classes.iter().any(|class| class.reusable.len() + class.spent.len() > 0)
    }

    /// Whether [`tend`](Self::tend) has work that should not wait.
    pub(in crate::sched) fn needs_tending(&self) -> bool {
        self.retired.len() + self.postponed.len() > 0
    }

    /// Tries postponed goroutines again, releases retired slots, and retires more. The caller holds the upkeep lock.
    pub(in crate::sched) fn tend(&self, scheduler: &Scheduler, now: Time, retire: Retire) -> Tended {
        let is_short = self.postponed.len() > 0;
        for runnable in std::iter::from_fn(|| self.postponed.pop()).take(PER_ROUND) {
            submit::inject(scheduler, runnable);
        }
        let mut has_retired = self.retired.len() > 0;
        self.release_retired();
        let mut retiring = 0;
        if let Some(cutoff) = cutoff(now, retire, is_short) {
            let set_aside = || if retire == Retire::All { self.set_aside.pop() } else { None };
            let next = || set_aside().or_else(|| self.classes.iter().find_map(|class| class.reusable.take_old(cutoff)));
            for g in std::iter::from_fn(next).take(PER_ROUND.saturating_sub(self.retired.len())) {
                // A slot that is resumed with no goroutine runs its destructors.
                submit::inject(scheduler, Runnable::Resume(g));
                retiring += 1;
            }
            let next_spent = || self.classes.iter().find_map(|class| class.spent.take_old(cutoff));
            for g in std::iter::from_fn(next_spent).take(PER_ROUND.saturating_sub(self.retired.len())) {
                self.retired.push(g);
                has_retired = true;
            }
        }
        self.has_announced_spent.store(false, Relaxed);
        for class in &self.classes {
            class.reusable.trim();
            class.spent.trim();
        }
        Tended {
            backlog: if is_short || has_retired || retiring > 0 { Backlog::Some } else { Backlog::None },
            retiring,
        }
    }

    fn release_retired(&self) {
        // Acquire pairs with the release in `KeepSlots::drop`.
        if self.keepers.load(Acquire) > 0 {
            return;
        }
        for g in std::iter::from_fn(|| self.retired.pop()).take(PER_ROUND) {
            wait_until_off_cpu(&g);
            if let Some(slot) = g.home.get() {
                // SAFETY: it is off its CPU and on no list, and the upkeep lock keeps out those who visit every slot.
                unsafe { self.arena_of(&g).release(slot) };
            }
        }
        for class in &self.classes {
            class.arena.sweep();
        }
    }
}

fn wait_until_off_cpu(g: &G) {
    let mut backoff = Backoff::default();
    while g.fiber.is_on_cpu() {
        backoff.wait();
    }
}

/// Slots that have been free since this time are to be retired now.
fn cutoff(now: Time, retire: Retire, is_short: bool) -> Option<Time> {
    let ago = |age| Time::ZERO + (now - Time::ZERO).saturating_sub(age);
    let lacks_ids = id_shortage::last() > ago(LIFETIME);
    match retire {
        Retire::All => Some(Time::NEVER),
        // Under a shortage, free slots of one size may be in the way of another.
        _ if is_short => Some(ago(10 * RETRY).max(id_shortage::last())),
        _ if lacks_ids => Some(id_shortage::last()),
        Retire::Old => Some(ago(LIFETIME)),
        Retire::OnlyIfShort => None,
    }
}

/// How many of a scheduler's slots are free or have a goroutine.
pub(crate) fn slots(scheduler: &Scheduler) -> usize {
    scheduler.stacks.slots().saturating_sub(scheduler.stacks.unjoined.load(Relaxed))
}

/// Has some of a scheduler's free slots run their destructors now, and not when they are old.
pub(crate) fn retire_free_slots(scheduler: &Scheduler, _: &Section) -> Backlog {
    let _upkeep = scheduler.upkeep.lock();
    world::flush_slots(scheduler, Time::now());
    scheduler.stacks.tend(scheduler, Time::now(), Retire::All).backlog
}
