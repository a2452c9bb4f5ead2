//! What a new thread would inherit from the caller's, and whether two threads agree in it.
//!
//! The kernel does not say which sandbox a thread is in. So the hooks keep a [`Lineage`] for each OS thread, and
//! `pthread_create` copies it to the new thread as the kernel copies the real thing.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::kernel_state::Aspect;
use crate::sched::{G, as_thread};
use crate::sys::signal::Mask;
use crate::sys::thread::Tid;

/// The aspects that a new thread inherits, and that can be read back. A name says nothing about how code runs.
const READABLE: [Aspect; 5] =
    [Aspect::SignalMask, Aspect::FloatSettings, Aspect::Affinity, Aspect::Nice, Aspect::TimerSlack];

/// The sandbox that the process started in.
const ORIGINAL: u64 = 0;

/// A sandbox that nobody has asked about yet. Setting one up takes many calls, and only the last needs a number.
const UNNUMBERED: u64 = u64::MAX;

/// Whether any thread has entered a sandbox. The kernel orders the write before the start of any thread inside that.
static HAS_ANY_SANDBOX: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// None until the thread has been given its maker's, or has been asked for its own.
    static OF_PLAIN_THREAD: Cell<Option<Lineage>> = const { Cell::new(None) };
    static PASSES_IT_ON: Cell<bool> = const { Cell::new(true) };
}

/// What has been done through libc to a thread and to those that it descends from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage {
    /// Stands for all the changes that cannot be read back.
    sandbox: u64,
    /// The first sandboxes that it was in on its way here, apart from the original one.
    outer: [u64; 2],
    /// A bit for each aspect that may have been changed.
    touched: u8,
    /// Whether it has left the process's table of descriptors.
    has_own_descriptors: bool,
}

impl Lineage {
    pub(crate) const UNCHANGED: Lineage =
        Lineage { sandbox: ORIGINAL, outer: [ORIGINAL; 2], touched: 0, has_own_descriptors: false };

    /// The lineage of the caller's OS thread.
    pub(crate) fn current() -> Lineage {
        static NEXT_SANDBOX: AtomicU64 = AtomicU64::new(ORIGINAL + 1);
        edit(|lineage| {
            if lineage.sandbox == UNNUMBERED {
                lineage.sandbox = NEXT_SANDBOX.fetch_add(1, Relaxed);
            }
        })
    }

    /// What to give a thread that the caller starts, whose attributes set these aspects. None under [`without_lineage`].
    pub(crate) fn for_new_thread(set_by_attributes: impl Iterator<Item = Aspect>) -> Option<Lineage> {
        if !PASSES_IT_ON.get() {
            return None;
        }
        let mut lineage = Lineage::current();
        for aspect in set_by_attributes {
            lineage.change(aspect);
        }
        Some(lineage)
    }

    /// Gives a thread that has just started the lineage of its maker.
    pub(crate) fn adopt(self) {
        OF_PLAIN_THREAD.set(Some(self));
    }

    /// The lineage of a thread whose start no hook saw. Unless that is the main one, libc has started it, as it does for
    /// `SIGEV_THREAD`, and it may be in any sandbox that there is.
    #[cold]
    fn of_unseen_thread() -> Lineage {
        let mut lineage = Lineage::UNCHANGED;
        if Tid::current().0 as u32 != std::process::id() {
            for aspect in READABLE {
                lineage.change(aspect);
            }
            if HAS_ANY_SANDBOX.load(Relaxed) {
                lineage.enter_sandbox();
            }
        }
        lineage
    }

    /// Notes that a call may have changed `aspect` of the caller's OS thread.
    pub(crate) fn note_change(aspect: Aspect) {
        edit(|lineage| lineage.change(aspect));
    }

    pub(super) fn note_own_descriptors() {
        edit(|lineage| lineage.has_own_descriptors = true);
    }

    #[cold]
    pub(super) fn has_own_descriptors() -> bool {
        edit(|_| {}).has_own_descriptors
    }

    fn change(&mut self, aspect: Aspect) {
        match aspect {
            Aspect::Sandbox => self.enter_sandbox(),
            Aspect::AlternateStack | Aspect::Name | Aspect::NotInherited => {}
            _ => self.touched |= 1 << aspect as u8,
        }
    }

    fn enter_sandbox(&mut self) {
        HAS_ANY_SANDBOX.store(true, Relaxed);
        let left = std::mem::replace(&mut self.sandbox, UNNUMBERED);
        if left != UNNUMBERED
            && let Some(free) = self.outer.iter_mut().find(|outer| **outer == ORIGINAL)
        {
            *free = left;
        }
    }

    fn has_touched(self, aspect: Aspect) -> bool {
        self.touched & 1 << aspect as u8 != 0
    }

    /// Whether all that confines `other` is known to confine this one too.
    fn is_within(self, other: Lineage) -> bool {
        other.sandbox == ORIGINAL || other.sandbox == self.sandbox || self.outer.contains(&other.sandbox)
    }
}

/// Changes the record of the caller's OS thread, and returns it. An M keeps its own where its goroutines can reach it.
fn edit(change: impl FnOnce(&mut Lineage)) -> Lineage {
    as_thread(|| {
        let m = G::current().m.get();
        let mut lineage = match m {
            Some(m) => m.local().lineage.get(),
            None => OF_PLAIN_THREAD.get().unwrap_or_else(Lineage::of_unseen_thread),
        };
        change(&mut lineage);
        match m {
            Some(m) => m.local().lineage.set(lineage),
            None => OF_PLAIN_THREAD.set(Some(lineage)),
        }
        lineage
    })
}

/// Calls `f` on a plain thread, and the threads that it starts get no lineage. Receiving one uses `malloc`, which a
/// slot's donor must not.
pub(crate) fn without_lineage<T>(f: impl FnOnce() -> T) -> T {
    PASSES_IT_ON.set(false);
    let value = f();
    PASSES_IT_ON.set(true);
    value
}

/// A number that two callers share only if the same sandbox, namespaces and credentials are in force for both.
pub(crate) fn sandbox_id() -> u64 {
    Lineage::current().sandbox
}

pub(crate) fn is_sandboxed() -> bool {
    sandbox_id() != ORIGINAL
}

/// The state of the thread that built a runtime, against which its spawners' are measured.
pub(in crate::sched) struct Baseline {
    lineage: Lineage,
    digests: [u64; READABLE.len()],
}

/// How a thread differs from a [`Baseline`]. Threads that differ in the same way are alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) struct Difference {
    sandbox: u64,
    digests: [Option<u64>; READABLE.len()],
}

/// Whether a runtime's threads keep what its builder had set up, for spawners that have not set it up themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sched) enum BuildersState {
    Kept,
    Ignored,
}

impl Baseline {
    pub(in crate::sched) fn current() -> Baseline {
        Baseline { lineage: Lineage::current(), digests: READABLE.map(inherited_digest) }
    }

    /// Whether the caller's thread is like the one that this was taken of.
    pub(in crate::sched) fn fits_caller(&self) -> bool {
        self.compare_with_caller(BuildersState::Ignored).is_none()
    }

    /// None if the caller's spawns belong on threads that are like the builder's.
    #[inline]
    pub(in crate::sched) fn compare_with_caller(&self, builders_state: BuildersState) -> Option<Difference> {
        let caller = Lineage::current();
        if caller == Lineage::UNCHANGED && self.lineage == Lineage::UNCHANGED {
            return None;
        }
        self.read_difference(caller, builders_state)
    }

    #[cold]
    fn read_difference(&self, caller: Lineage, builders_state: BuildersState) -> Option<Difference> {
        let mut difference = Difference { sandbox: caller.sandbox, digests: [None; _] };
        let mut is_same = caller.sandbox == self.lineage.sandbox;
        let mut adds_nothing = self.lineage.is_within(caller);
        for (index, aspect) in READABLE.into_iter().enumerate() {
            // An aspect that neither has touched can differ only by a change from outside, which is meant for all.
            if !caller.has_touched(aspect) && !self.lineage.has_touched(aspect) {
                continue;
            }
            let digest = inherited_digest(aspect);
            if digest != self.digests[index] {
                difference.digests[index] = Some(digest);
                is_same = false;
                adds_nothing &= match aspect {
                    Aspect::SignalMask => digest & !self.digests[index] == 0,
                    Aspect::Nice => digest < self.digests[index],
                    _ => self.lineage.has_touched(aspect),
                };
            }
        }
        if is_same || adds_nothing && builders_state == BuildersState::Kept { None } else { Some(difference) }
    }
}

/// The present state of an aspect, as an M would have it.
fn inherited_digest(aspect: Aspect) -> u64 {
    match aspect {
        Aspect::SignalMask => super::signal_masks::for_ms(Mask::current()).0,
        _ => aspect.digest(),
    }
}
