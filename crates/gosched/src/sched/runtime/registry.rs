//! The process's runtimes.

#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::sched::observe::counters::{Count, Counters, OUTSIDE};
use crate::sched::{Lock, Runtime, Section};
use crate::sys::heap;

static RUNTIMES: Lock<heap::Vec<Arc<Runtime>>> = Lock::new(heap::vec());

pub(super) fn add(runtime: Arc<Runtime>) {
    RUNTIMES.lock(&Section::enter()).push(runtime);
}

/// Takes out a runtime that has shut down, and keeps its counts. The caller's reference must not be the registry's.
pub(super) fn remove(runtime: &Runtime) {
    let section = Section::enter();
    let mut runtimes = RUNTIMES.lock(&section);
    add_counts(runtime, &OUTSIDE);
    runtimes.retain(|other| other.id != runtime.id);
}

/// Runs `retire`, which moves a scheduler's counts to [`OUTSIDE`], at a moment when nobody is adding them up.
#[cfg(goroutines)]
pub(super) fn between_totals<R>(section: &Section, retire: impl FnOnce() -> R) -> R {
    let _runtimes = RUNTIMES.lock(section);
    retire()
}

/// Every runtime that has not shut down, oldest first.
pub(crate) fn runtimes() -> heap::Vec<Arc<Runtime>> {
    RUNTIMES.lock(&Section::enter()).clone()
}

/// Every scheduler that has not shut down.
#[cfg(goroutines)]
pub(crate) fn schedulers() -> impl Iterator<Item = crate::sched::SchedulerRef> {
    // One at a time and with no allocation, since the caller may be `malloc`.
    std::iter::successors(scheduler_after(0), |scheduler| scheduler_after(scheduler.number()))
}

#[cfg(goroutines)]
fn scheduler_after(number: u32) -> Option<crate::sched::SchedulerRef> {
    let section = Section::enter();
    let runtimes = RUNTIMES.lock(&section);
    let candidates = runtimes.iter().filter_map(|runtime| runtime.schedulers()?.next_after(runtime, number));
    candidates.min_by_key(|scheduler| scheduler.number())
}

/// The counts of the whole process. None ever falls.
pub(crate) fn totals() -> Counters {
    let totals = Counters::new();
    let section = Section::enter();
    let runtimes = RUNTIMES.lock(&section);
    totals.absorb(&OUTSIDE);
    for runtime in runtimes.iter() {
        add_counts(runtime, &totals);
    }
    totals
}

fn add_counts(runtime: &Runtime, totals: &Counters) {
    totals.add(Count::Spawned, runtime.dedicated.started());
    if let Some(schedulers) = runtime.schedulers() {
        schedulers.add_counts_to(totals);
    }
}
