//! Running polls in slots. A woken task stands in the queues of woken goroutines, and gets a slot as a new one does.

use super::Turn;
use crate::sched::queue::Unstarted;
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
    // In a forked child the scheduler has gone, like the threads of any other goroutine.
    if !is_forked() {
        // SAFETY: as the caller promises.
        submit::wake_task(section, scheduler, unsafe { Unstarted::new(task) }, turn);
    }
}
