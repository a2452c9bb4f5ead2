//! A P's goroutines that have yet to start.
//!
//! The owner runs the newest first, so a fork-join tree unfolds depth first and keeps few slots in use. Thieves take
//! the oldest, which in such a tree are the largest. The stack has no bound, because spilling it would undo that order.
//!
//! A long run of one parent's children is no tree, and may be a chain that only unwinds from its oldest end. So there
//! the owner changes ends when it keeps needing more slots, and stays at the one where goroutines finish.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::BATCH;
use crate::sched::Task;
use crate::sys::heap::Deque;
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;

/// How many siblings make a long run.
const LONG_RUN: usize = 64;

/// How often in a row the owner must run out of slots, with no goroutine ending, to try the other end.
const SHORTAGES: u8 = 4;

/// The end of a long run that the owner takes from.
#[derive(Default)]
pub(in crate::sched) struct End {
    is_oldest: Cell<bool>,
    shortages: Cell<u8>,
    /// How many goroutines had ended on the P at the last shortage.
    ended: Cell<u64>,
}

impl End {
    pub(in crate::sched) fn note_shortage(&self, ended: u64) {
        let in_a_row = if self.ended.replace(ended) == ended { self.shortages.get() + 1 } else { 1 };
        self.shortages.set(in_a_row % SHORTAGES);
        self.is_oldest.set(self.is_oldest.get() != (in_a_row == SHORTAGES));
    }
}

#[repr(C)]
pub(in crate::sched) struct SpawnStack {
    tasks: SpinLock<Deque<Ref<Task>>>,
    /// How often the owner has emptied it. These two are written under the lock, and read without it as hints.
    emptied: AtomicU32,
    len: AtomicUsize,
}

impl SpawnStack {
    pub(super) fn new() -> SpawnStack {
        SpawnStack { tasks: SpinLock::new(Deque::new()), emptied: AtomicU32::new(0), len: AtomicUsize::new(0) }
    }

    #[inline]
    pub(in crate::sched) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// While this stands still and the stack is not empty, the task at the bottom is waiting.
    pub(in crate::sched) fn times_emptied(&self) -> u32 {
        self.emptied.load(Relaxed)
    }

    #[inline]
    pub(in crate::sched) fn edit<R>(&self, edit: impl FnOnce(&mut Deque<Ref<Task>>) -> R) -> R {
        let mut tasks = self.tasks.lock();
        let result = edit(&mut tasks);
        self.len.store(tasks.len(), Relaxed);
        if tasks.is_empty() {
            self.emptied.store(self.times_emptied().wrapping_add(1), Relaxed);
        }
        result
    }

    /// Returns the new length.
    #[inline]
    pub(in crate::sched) fn push(&self, task: Ref<Task>) -> usize {
        self.edit(|tasks| {
            tasks.push_back(task);
            tasks.len()
        })
    }

    #[inline]
    pub(in crate::sched) fn pop_newest_if(&self, accept: impl FnOnce(&Task) -> bool) -> Option<Ref<Task>> {
        if self.len() == 0 {
            return None;
        }
        self.edit(|tasks| if accept(&*tasks.back()?) { tasks.pop_back() } else { None })
    }

    #[inline]
    pub(in crate::sched) fn pop(&self, end: &End) -> Option<Ref<Task>> {
        if end.is_oldest.get() { self.pop_oldest_sibling(end) } else { self.pop_newest_if(|_| true) }
    }

    /// Goes back to the newest end unless the stack still looks like one long run.
    #[inline(never)]
    fn pop_oldest_sibling(&self, end: &End) -> Option<Ref<Task>> {
        self.edit(|tasks| {
            end.is_oldest.set(tasks.len() > LONG_RUN && tasks.front()?.parent == tasks.back()?.parent);
            if end.is_oldest.get() { tasks.pop_front() } else { tasks.pop_back() }
        })
    }

    /// Moves the older half of `victim` here, and says how many.
    pub(in crate::sched) fn steal_half(&self, victim: &SpawnStack) -> usize {
        // Through a buffer, because two thieves that held both locks could deadlock.
        let mut loot = [None; 4 * BATCH];
        let count = victim.edit(|tasks| {
            let count = tasks.len().div_ceil(2).min(loot.len());
            loot[..count].fill_with(|| tasks.pop_front());
            count
        });
        self.edit(|tasks| loot[..count].iter().flatten().for_each(|&task| tasks.push_back(task)));
        count
    }
}
