//! Waiting until a runtime has no goroutines.
//!
//! A goroutine that ends in a slot tells nobody, which keeps its end cheap. Its scheduler's monitor looks instead, just
//! before each sleep. A monitor rests only while every P is idle, so it always looks after the last goroutine has run.
//! A goroutine with a thread of its own looks for itself as it ends. Every look is made under the lock on the waiters.

use super::Runtime;
use crate::sched::{Lock, Outcome, Section, Wait, WaitList, Wakeups, is_forked, wait_in_list};

/// Those who wait for one runtime. They add themselves, and whoever finds the runtime empty takes them out.
#[derive(Default)]
pub(super) struct Waiters(Lock<WaitList<()>>);

/// How near a runtime is to having no goroutines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occupancy {
    HasGoroutines,
    /// Every closure has returned, but a thread may still be handing over a result.
    Finishing,
    Empty,
}

/// Waits until the runtime is empty or `wait` times out. The caller must not be one of its goroutines.
pub(crate) fn wait(runtime: &Runtime, wait: Wait) -> Occupancy {
    let section = Section::enter();
    let lock = &runtime.waiters.0;
    let waiters = lock.lock(&section);
    match occupancy(runtime, &section) {
        Occupancy::Empty => return Occupancy::Empty,
        Occupancy::Finishing => wake_monitor(runtime),
        Occupancy::HasGoroutines => {}
    }
    // SAFETY: it is this lock's guard, and its only list.
    let (outcome, ()) = unsafe { wait_in_list(&section, lock, waiters, |waiters| waiters, wait, ()) };
    if outcome == Outcome::TimedOut { occupancy(runtime, &section) } else { Occupancy::Empty }
}

/// Wakes the runtime's waiters if it is empty. None if nobody waits. After `Finishing`, a monitor must soon look again.
pub(in crate::sched) fn wake_if_empty(runtime: &Runtime, section: &Section) -> Option<Occupancy> {
    let mut waiters = runtime.waiters.0.lock(section);
    if waiters.is_empty() {
        return None;
    }
    let occupancy = occupancy(runtime, section);
    let mut wakeups = Wakeups::new();
    if occupancy == Occupancy::Empty {
        waiters.claim_many(usize::MAX, &mut wakeups, |_, ()| true);
    }
    drop(waiters);
    wakeups.wake(section);
    Some(occupancy)
}

/// For the thread of a goroutine that had one of its own, once that is counted as gone.
pub(in crate::sched) fn note_thread_done(runtime: &Runtime) {
    if !is_inherited(runtime) && wake_if_empty(runtime, &Section::enter()) == Some(Occupancy::Finishing) {
        wake_monitor(runtime);
    }
}

/// Whether the runtime's schedulers stayed behind in the process from which this one was forked.
pub(crate) fn is_inherited(runtime: &Runtime) -> bool {
    is_forked() && runtime.has_slots()
}

fn wake_monitor(runtime: &Runtime) {
    if let Some(schedulers) = runtime.schedulers() {
        schedulers.wake_monitor();
    }
}

/// It reads every count of ends before any count of starts. Otherwise it could miss a goroutine that starts another
/// somewhere else and then ends.
fn occupancy(runtime: &Runtime, section: &Section) -> Occupancy {
    match runtime.schedulers() {
        Some(schedulers) => schedulers.occupancy(&runtime.dedicated, section),
        None if runtime.dedicated.done() == runtime.dedicated.started() => Occupancy::Empty,
        None => Occupancy::HasGoroutines,
    }
}
