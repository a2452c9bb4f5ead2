//! Whether a scheduler has anything left to do, for the proof that a whole process has not.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::idle::world;
use crate::sched::{G, Scheduler, Section};

/// None if the scheduler has a goroutine on a thread, in a queue or on a timer. Otherwise a number that stays the same
/// for as long as none runs.
pub(crate) fn activity(scheduler: &Scheduler, _: &Section) -> Option<u64> {
    let look = || {
        let has_work = scheduler.has_global_work() || scheduler.procs.all().any(|p| p.has_work_or_timers());
        (!has_work).then(|| scheduler.procs.all().map(|p| p.switches()).sum())
    };
    world::if_all_idle(scheduler, look).flatten()
}

/// Relaxed is enough: its reader also has the kernel confirm, twice over, that the counted threads are asleep.
static IN_ENDLESS_FUTEX_WAITS: AtomicUsize = AtomicUsize::new(0);

/// Runs `wait`, which sleeps in the kernel on a private futex with no timeout, and counts the caller if it is a goroutine.
pub(crate) fn count_endless_futex_wait(wait: impl FnOnce() -> isize) -> isize {
    if G::current().task().is_none() {
        return wait();
    }
    IN_ENDLESS_FUTEX_WAITS.fetch_add(1, Relaxed);
    let result = wait();
    IN_ENDLESS_FUTEX_WAITS.fetch_sub(1, Relaxed);
    result
}

/// How many goroutines are in [`count_endless_futex_wait`].
pub(crate) fn endless_futex_waits() -> usize {
    IN_ENDLESS_FUTEX_WAITS.load(Relaxed)
}
