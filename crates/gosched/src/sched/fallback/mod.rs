//! The one seam for a build that has only the thread back end. It offers the names that the scheduler would.
//!
//! A runtime here is the same as anywhere, and simply has no schedulers. So each function does what its namesake does
//! for a plain thread, and the scheduler's objects are types that have no values.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::marker::PhantomData;

use super::drain::Occupancy;
use super::observe::counters::Counters;
use super::observe::gauges::{Gauges, ProcLoad};
use super::os_thread::dedicated::DedicatedCounts;
pub(crate) use super::os_thread::dedicated::end as end_goroutine;
use super::{G, Priority, Runtime, StackClass, Task, Waiter};
use crate::slot::Template;
use crate::sys::pointer::{Ref, Stable};

pub(crate) fn initialize() -> Result<&'static Template, &'static str> {
    Err(env!("GOSCHED_OBSTACLE"))
}

/// A forked child is on its own, as in any program with threads.
pub(crate) fn is_forked() -> bool {
    false
}

pub(crate) use std::process::id as process_id;

/// Nothing preempts a thread but the kernel, so entering is free.
pub(crate) struct Section(PhantomData<*const ()>);

/// Callers end a section with `drop`.
impl Drop for Section {
    fn drop(&mut self) {}
}

impl Section {
    pub(crate) fn enter() -> Section {
        Section(PhantomData)
    }

    pub(crate) fn outside<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    pub(crate) fn is_goroutine(&self) -> bool {
        false
    }

    pub(crate) fn random(&self, bound: u32) -> u32 {
        // The thread's own generator would not do, since the application may have seeded it.
        (RandomState::new().hash_one(()) % u64::from(bound)) as u32
    }
}

pub(super) fn park_goroutine(_: &Section, waiter: &Waiter) {
    waiter.block_thread();
}

pub(super) fn wake_goroutine(_: &Section, _: Stable<G>) {
    unreachable!("only a goroutine in a slot parks")
}

pub(super) unsafe fn spawn_on(_: &Section, scheduler: &Scheduler, _: Ref<Task>) {
    match *scheduler {}
}

pub(crate) fn drop_result(_: &Section, drop: impl FnOnce()) {
    drop();
}

pub(crate) fn yield_now(_: &Section) -> bool {
    std::thread::yield_now();
    false
}

pub(super) fn note_thread_woken(_: &Section) {}

pub(super) fn note_contention<R>(_: &Section, wait: impl FnOnce() -> R) -> R {
    wait()
}

pub(super) fn run_at(_: &Section, _: Priority) {}

pub(crate) fn own_proc_load(_: &Section) -> Option<ProcLoad> {
    None
}

pub(crate) fn pin(_: &Section) {}

pub(crate) fn unpin(_: &Section) {}

pub(crate) fn release_p_to_block(_: Section) {}

pub(crate) fn as_thread<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) fn without_lineage<T>(f: impl FnOnce() -> T) -> T {
    f()
}

pub(crate) unsafe fn with_thread_locals<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) fn with_thread_index<R>(_: impl FnOnce(ThreadIndex) -> Option<R>) -> Option<R> {
    None
}

/// Without hooks, nothing sees a goroutine change its signal mask.
pub(crate) struct StandIn;

impl StandIn {
    pub(crate) fn new() -> StandIn {
        StandIn
    }

    pub(crate) fn stand_for<T>(&self, f: impl FnOnce() -> T) -> T {
        f()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ThreadIndex {}

impl ThreadIndex {
    pub(crate) const COUNT: usize = 0;

    pub(crate) fn get(self) -> usize {
        match self {}
    }
}

pub(crate) struct M {
    pub(super) counters: Counters,
    absent: Infallible,
}

impl M {
    pub(super) fn last_proc(&self) -> Option<usize> {
        match self.absent {}
    }
}

pub(crate) enum Scheduler {}

impl Scheduler {
    pub(crate) fn number(&self) -> u32 {
        match *self {}
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        match *self {}
    }
}

pub(super) mod slots {
    use super::{Ref, Scheduler, Section, Stable, Task};
    use crate::sched::stackless::Turn;
    use crate::sys::clock::Time;

    pub(in crate::sched) fn leave(_: &Section) -> Time {
        unreachable!("this build has no slots")
    }

    pub(in crate::sched) unsafe fn push(_: &Section, scheduler: Stable<Scheduler>, _: Ref<Task>, _: Turn) {
        match *scheduler {}
    }
}

/// Without hooks, nothing sees a thread change.
pub(super) struct Baseline;

impl Baseline {
    pub(super) fn current() -> Baseline {
        Baseline
    }

    pub(super) fn fits_caller(&self) -> bool {
        true
    }
}

pub(crate) enum Schedulers {}

impl Schedulers {
    pub(super) fn new(_: &Runtime, _: &'static Template) -> Schedulers {
        unreachable!("this build has no template")
    }

    pub(super) fn start_primary(&self, _: &Runtime) -> io::Result<()> {
        match *self {}
    }

    pub(super) unsafe fn spawn(&self, _: &Runtime, _: Ref<Task>) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn goroutines(&self) -> usize {
        match *self {}
    }

    pub(super) fn occupancy(&self, _: &DedicatedCounts, _: &Section) -> Occupancy {
        match *self {}
    }

    pub(super) fn set_procs(&self, _: &Runtime, _: usize) -> usize {
        match *self {}
    }

    pub(super) fn is_simulated(&self) -> bool {
        match *self {}
    }

    pub(super) fn has_priorities(&self) -> bool {
        match *self {}
    }

    pub(super) fn refile_for_loan(&self, _: Priority) {
        match *self {}
    }

    pub(super) fn can_provide(&self, _: StackClass) -> bool {
        match *self {}
    }

    pub(super) fn wake_monitor(&self) {
        match *self {}
    }

    pub(super) fn add_counts_to(&self, _: &Counters) {
        match *self {}
    }

    pub(super) fn add_gauges_to(&self, _: &mut Gauges) {
        match *self {}
    }
}
