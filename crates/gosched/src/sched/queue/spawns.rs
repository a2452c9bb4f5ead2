//! A P's goroutines that have yet to start, in order of age. `run::spawns` says which the owner takes.
//!
//! Thieves take the oldest, which in a fork-join tree are the largest.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::Unstarted;
use crate::sched::Task;
use crate::sys::heap::{self, Deque};
use crate::sys::spin::SpinLock;

/// The most that a thief takes at once.
const LOOT: usize = 512;

#[repr(C)]
pub(crate) struct SpawnStack {
    state: SpinLock<State>,
    /// These three are written under the lock, and read without it as hints.
    len: AtomicUsize,
    emptied: AtomicU32,
    has_overdue: AtomicBool,
}

#[derive(Default)]
struct State {
    tasks: Deque<Unstarted>,
    /// How many of the oldest were here at the last ageing, and how many of those at the one before.
    seen: usize,
    overdue: usize,
}

impl State {
    fn pop_oldest(&mut self) -> Option<Unstarted> {
        self.seen = self.seen.saturating_sub(1);
        self.overdue = self.overdue.saturating_sub(1);
        self.tasks.pop_front()
    }
}

impl SpawnStack {
    pub(super) fn new() -> SpawnStack {
        SpawnStack {
            state: SpinLock::default(),
            len: AtomicUsize::new(0),
            emptied: AtomicU32::new(0),
            has_overdue: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// While this stands still and the stack is not empty, the task at the bottom is waiting.
    pub(crate) fn times_emptied(&self) -> u32 {
        self.emptied.load(Relaxed)
    }

    pub(crate) fn has_overdue(&self) -> bool {
        self.has_overdue.load(Relaxed)
    }

    /// Lets `edit` do anything to the tasks. If it takes some out, others may become overdue early.
    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut Deque<Unstarted>) -> R) -> R {
        self.change(|state| edit(&mut state.tasks))
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.note_len(&mut state);
        state.overdue = state.overdue.min(state.seen);
        self.has_overdue.store(state.overdue > 0, Relaxed);
        result
    }

    #[inline]
    fn note_len(&self, state: &mut State) {
        let len = state.tasks.len();
        state.seen = state.seen.min(len);
        self.len.store(len, Relaxed);
        if len == 0 {
            self.emptied.store(self.times_emptied().wrapping_add(1), Relaxed);
        }
    }

    /// Returns the new length.
    #[inline]
    pub(crate) fn push(&self, task: Unstarted) -> usize {
        let mut state = self.state.lock();
        state.tasks.push_back(task);
        self.len.store(state.tasks.len(), Relaxed);
        state.tasks.len()
    }

    /// Takes the newest, unless it is overdue or `accept` refuses it.
    #[inline]
    pub(crate) fn pop_fresh_if(&self, accept: impl FnOnce(&Task) -> bool) -> Option<Unstarted> {
        if self.len() == 0 {
            return None;
        }
        let mut state = self.state.lock();
        if state.tasks.len() == state.overdue || !accept(&*state.tasks.back()?) {
            return None;
        }
        let task = state.tasks.pop_back();
        self.note_len(&mut state);
        task
    }

    pub(crate) fn pop_newest(&self) -> Option<Unstarted> {
        if self.len() == 0 { None } else { self.edit(Deque::pop_back) }
    }

    /// Takes the oldest, if it is overdue.
    pub(crate) fn pop_overdue(&self) -> Option<Unstarted> {
        if !self.has_overdue() {
            return None;
        }
        self.change(|state| if state.overdue > 0 { state.pop_oldest() } else { None })
    }

    /// Makes those overdue that have been here since the last call.
    pub(crate) fn age(&self) {
        self.change(|state| state.overdue = std::mem::replace(&mut state.seen, state.tasks.len()));
    }

    /// Moves the newest `count` beneath all the others that are not overdue.
    pub(crate) fn sink_newest(&self, count: usize) {
        self.change(|state| {
            let mut fresh = heap::vec();
            while state.tasks.len() > state.overdue {
                fresh.extend(state.tasks.pop_back());
            }
            let (newest, others) = fresh.split_at(count.min(fresh.len()));
            for &task in newest.iter().rev().chain(others.iter().rev()) {
                state.tasks.push_back(task);
            }
            state.seen += newest.len();
        });
    }

    /// Moves the older half of `victim` here, and returns how many that was.
    pub(crate) fn steal_half(&self, victim: &SpawnStack) -> usize {
        // They go through a buffer, because two thieves that held both locks could deadlock.
        let mut stolen = [None; LOOT];
        let (count, seen, overdue) = victim.change(|state| {
            let count = state.tasks.len().div_ceil(2).min(LOOT);
            let loot = (count, state.seen.min(count), state.overdue.min(count));
            stolen[..count].fill_with(|| state.pop_oldest());
            loot
        });
        self.change(|state| {
            for &task in stolen[..count].iter().flatten() {
                state.tasks.push_back(task);
            }
            // A thief has none of its own as a rule, so these keep their age.
            state.seen += seen;
            state.overdue += overdue;
        });
        count
    }
}
