//! A P's goroutines that have yet to start.
//!
//! The owner runs the newest first, so a fork-join tree unfolds depth first and keeps few slots in use. Thieves take
//! the oldest, which in such a tree are the largest. The stack has no bound, because spilling it would undo that order.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::{BATCH, Unstarted};
use crate::sched::Task;
use crate::sys::heap::Deque;
use crate::sys::spin::SpinLock;

#[repr(C)]
pub(crate) struct SpawnStack {
    tasks: SpinLock<Deque<Unstarted>>,
    /// How often it has been emptied. This and `len` are written under the lock, and read without it as hints.
    emptied: AtomicU32,
    len: AtomicUsize,
}

impl SpawnStack {
    pub(super) fn new() -> SpawnStack {
        SpawnStack { tasks: SpinLock::new(Deque::new()), emptied: AtomicU32::new(0), len: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// While this stands still and the stack is not empty, the task at the bottom is waiting.
    pub(crate) fn times_emptied(&self) -> u32 {
        self.emptied.load(Relaxed)
    }

    #[inline]
    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut Deque<Unstarted>) -> R) -> R {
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
    pub(crate) fn push(&self, task: Unstarted) -> usize {
        self.edit(|tasks| {
            tasks.push_back(task);
            tasks.len()
        })
    }

    #[inline]
    pub(crate) fn pop_newest_if(&self, accept: impl FnOnce(&Task) -> bool) -> Option<Unstarted> {
        if self.len() == 0 {
            return None;
        }
        self.edit(|tasks| if accept(&*tasks.back()?) { tasks.pop_back() } else { None })
    }

    /// Moves the older half of `victim` here, and returns how many that was.
    pub(crate) fn steal_half(&self, victim: &SpawnStack) -> usize {
        // They go through a buffer, because two thieves that held both locks could deadlock.
        let mut stolen = [None; 4 * BATCH];
        let count = victim.edit(|tasks| {
            let count = tasks.len().div_ceil(2).min(stolen.len());
            stolen[..count].fill_with(|| tasks.pop_front());
            count
        });
        self.edit(|tasks| {
            for &task in stolen[..count].iter().flatten() {
                tasks.push_back(task);
            }
        });
        count
    }
}
