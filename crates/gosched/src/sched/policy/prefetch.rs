//! `prefetch`: a P starts loading the stacks of the goroutines that it is likely to run next, several at a time.
//!
//! Each stack is on a page of its own, so in a crowd every switch would wait for a walk of the page tables. Walks that
//! begin together overlap. The ring says who is next. So does the *trail* of goroutines that have each woken the next,
//! once it repeats itself, as in a long pipeline. For the same reason, a crowd of due timers is fired a batch at a
//! time, just before each batch runs.
//!
//! Gain: 1.23 on `yield`.

use std::cell::{Cell, RefCell};
use std::iter::Copied;
use std::slice::Iter;

use super::Policy;
use crate::sched::protocol::ring::Mark;
use crate::sys::heap;

/// How many goroutines are loaded together. Processors make about this many walks at once.
pub(in crate::sched) const GROUP: usize = 8;

/// With fewer stacks than this, their pages stay in the TLB, and a trail is not worth keeping.
const CROWD: usize = 4096;

/// A trail that does not repeat itself is searched again when this fraction of it is new.
const SEARCHES_PER_TRAIL: usize = 16;

/// What a P has loaded, and expects. Only its owner uses it.
#[derive(Default)]
pub(in crate::sched) struct Lookahead {
    /// The ring has been loaded up to here.
    pub(in crate::sched) loaded: Cell<Mark>,
    is_trailing: Cell<bool>,
    steps: Cell<usize>,
    /// After how many steps the trail repeats itself, or zero.
    period: Cell<usize>,
    next_search: Cell<usize>,
    /// The addresses of the Gs at the latest steps. Its length is a power of two.
    trail: RefCell<Option<heap::Vec<usize>>>,
    /// The ring's newest entry, just after timers were last fired.
    pub(in crate::sched) last_fired: Cell<Mark>,
}

impl Lookahead {
    /// Makes the trail long enough for a pipeline through this many stacks, or drops it if they are few.
    pub(in crate::sched) fn fit(&self, stacks: usize) {
        let mut trail = self.trail.borrow_mut();
        self.is_trailing.set(stacks >= CROWD && Policy::Prefetch.is_on());
        if !self.is_trailing.get() {
            *trail = None;
        } else if trail.as_ref().is_none_or(|trail| trail.len() <= stacks) {
            trail.insert(heap::vec()).resize((stacks + 1).next_power_of_two(), 0);
        }
    }

    /// Looks for the last time that the latest step was taken, if that is due. It is part of every maintenance.
    pub(in crate::sched) fn find_period(&self) {
        let steps = self.steps.get();
        if self.period.get() == 0
            && steps > self.next_search.get()
            && let Some(trail) = self.trail.borrow().as_ref()
        {
            let ago = |distance: usize| trail[steps.wrapping_sub(distance) & (trail.len() - 1)];
            let period = (1..trail.len()).find(|&distance| ago(distance) == ago(0));
            // A short cycle is in the cache anyway.
            self.period.set(period.filter(|&period| period >= CROWD).unwrap_or(0));
            self.next_search.set(steps + trail.len() / SEARCHES_PER_TRAIL);
        }
    }

    #[inline(always)]
    pub(in crate::sched) fn is_trailing(&self) -> bool {
        self.is_trailing.get()
    }

    /// Adds the G at `address` to the trail. Now and then gives `load` those that followed its successor the last time.
    #[inline(always)]
    pub(in crate::sched) fn step(&self, address: usize, load: impl FnOnce(Copied<Iter<'_, usize>>)) {
        let Ok(mut trail) = self.trail.try_borrow_mut() else { return };
        let Some(trail) = trail.as_mut() else { return };
        let mask = trail.len() - 1;
        let step = self.steps.get() + 1;
        self.steps.set(step);
        trail[step & mask] = address;
        if self.period.get() == 0 || !step.is_multiple_of(GROUP) {
            return;
        }
        let before = step.wrapping_sub(self.period.get()) & mask;
        if trail[before] != address {
            self.period.set(0);
        } else if let Some(followers) = trail.get(before + 2..before + 2 + GROUP) {
            load(followers.iter().copied());
        }
    }
}
