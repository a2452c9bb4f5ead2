//! Running polls in slots. A woken task stands in the queues of woken goroutines, and gets a slot as a new one does.

use super::Turn;
use crate::sched::queue::{Runnable, Unstarted};
use crate::sched::run::submit;
use crate::sched::{G, Scheduler, Section, Task, is_forked};
use crate::sys::clock::Time;
use crate::sys::pointer::{Ref, Stable};

/// Takes the calling goroutine out of its slot, and returns the rough time.
#[inline]
pub(super) fn leave(section: &Section) -> Time {
    G::current().set_task(None);
    section.worker().map_or(Time::ZERO, |worker| worker.p().rough_time())
}

/// # Safety
/// The task must be this scheduler's, in no queue and on no G.
#[inline]
pub(super) unsafe fn push(section: &Section, scheduler: Stable<Scheduler>, task: Ref<Task>, turn: Turn) {
    // SAFETY: as the caller promises.
    let runnable = Runnable::Start(unsafe { Unstarted::new(task) });
    let _ = (section, turn);
    if !is_forked() {
        scheduler.lifetime.begin_visit();
        submit::inject(&scheduler, runnable);
        scheduler.lifetime.end_visit();
    }
}
