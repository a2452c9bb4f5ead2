//! The empty twin of `seam.rs`, which says what each item is for.

#![forbid(unsafe_code)]

use std::any::Any;

use crate::sched::Section;

pub(crate) const IS_BUILT: bool = false;

#[inline(always)]
pub(crate) fn is_active() -> bool {
    false
}

#[inline(always)]
pub(crate) fn scheduling_point() {}

#[inline(always)]
pub(crate) fn note_unjoined_panic(_: u64, _: &(dyn Any + Send)) {}

pub(crate) fn run_and_place() -> (u64, u32) {
    (0, 0)
}

pub(crate) struct Unscheduled;

impl Unscheduled {
    #[inline(always)]
    pub(crate) fn new() -> Unscheduled {
        Unscheduled
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Origin;

impl Origin {
    #[inline(always)]
    pub(crate) fn here() -> Origin {
        Origin
    }

    #[inline(always)]
    pub(crate) fn check_use(self, _: &Section) {}
}

#[cfg(goroutines)]
pub(in crate::sched) use for_the_scheduler::*;

#[cfg(goroutines)]
mod for_the_scheduler {
    use crate::sched::protocol::claim::Claim;
    use crate::sched::queue::{Runnable, Unstarted};
    use crate::sched::sim::Handled;
    use crate::sched::{G, Scheduler, Section, Task, Worker};
    use crate::sys::clock::Time;
    use crate::sys::pointer::Stable;

    #[derive(Default)]
    pub(in crate::sched) struct Attachment(());

    #[inline(always)]
    pub(in crate::sched) fn is_simulated(scheduler: &Scheduler) -> bool {
        let Attachment(()) = scheduler.simulation;
        false
    }

    #[inline(always)]
    pub(in crate::sched) fn now(_: &Scheduler) -> Option<Time> {
        None
    }

    #[inline(always)]
    pub(in crate::sched) fn has_work(_: &Scheduler) -> Option<bool> {
        None
    }

    #[inline(always)]
    pub(in crate::sched) fn for_each_unstarted(_: &Scheduler, _: impl FnMut(&Task)) {}

    #[inline(always)]
    pub(in crate::sched) fn on_entry() {}

    #[inline(always)]
    pub(in crate::sched) fn run_slot(_: &Section) {}

    #[inline(always)]
    pub(in crate::sched) fn give_way(_: &Section) -> Handled {
        Handled::No
    }

    #[inline(always)]
    pub(in crate::sched) fn yield_now(_: &Section) -> Handled {
        Handled::No
    }

    #[inline(always)]
    pub(in crate::sched) fn park(_: &Section, _: &Claim, _: Time) {}

    #[inline(always)]
    pub(in crate::sched) fn wake(_: &Section, _: Stable<G>) -> Handled {
        Handled::No
    }

    #[inline(always)]
    pub(in crate::sched) fn spawn(_: &Section, _: &Scheduler, _: Unstarted) -> Handled {
        Handled::No
    }

    #[inline(always)]
    pub(in crate::sched) fn spawn_thread(_: &Section, _: Stable<G>, _: &Task) -> Handled {
        Handled::No
    }

    #[inline(always)]
    pub(in crate::sched) fn end_thread(_: &Section) {}

    #[inline(always)]
    pub(in crate::sched) fn random(_: &Section, _: u32) -> Option<u32> {
        None
    }

    #[inline(always)]
    pub(in crate::sched) fn choose(_: &Worker) -> Option<Option<Runnable>> {
        None
    }
}
