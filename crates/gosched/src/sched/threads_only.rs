//! What is left of the scheduler when every goroutine is a thread: a runtime that keeps settings and counts.
//!
//! Each item does what its namesake does for a plain thread. Ms, Ps and seats are types that have no values.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::census::Gauges;
use super::tally::{Count, Tally};
use super::{Config, G, Hold, MAX_PROCS, OnDeadlock, Priority, StackClass, Task, registry};
use crate::slot::Template;
use crate::sys::cpus;
use crate::sys::pointer::Ref;

pub(crate) fn initialize() -> Result<&'static Template, &'static str> {
    Err(env!("GOSCHED_OBSTACLE"))
}

/// A forked child is on its own, as in any program with threads.
pub(crate) fn is_forked() -> bool {
    false
}

pub(crate) struct Runtime {
    pub(crate) id: u32,
    procs: AtomicUsize,
    pub(crate) stack_bytes: usize,
    pub(crate) on_deadlock: OnDeadlock,
    pub(super) spawned_outside: AtomicU64,
    pub(super) ended_outside: AtomicU64,
    pub(super) holds: AtomicUsize,
}

impl Runtime {
    pub(crate) fn start(config: &Config, _: Option<&'static Template>) -> io::Result<Hold> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let runtime = Arc::new(Runtime {
            id: NEXT_ID.fetch_add(1, Relaxed),
            procs: AtomicUsize::new(config.procs.unwrap_or_else(|| cpus::available().min(MAX_PROCS))),
            stack_bytes: config.stack_bytes,
            on_deadlock: config.on_deadlock,
            spawned_outside: AtomicU64::new(0),
            ended_outside: AtomicU64::new(0),
            holds: AtomicUsize::new(1),
        });
        runtime.register();
        Ok(Hold(runtime))
    }

    pub(super) fn let_go(&self) {
        self.unregister();
    }

    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    /// A thread inherits from its spawner by itself, so a runtime needs no siblings.
    pub(crate) fn first(&self) -> &Runtime {
        self
    }

    pub(super) fn for_each_scheduler(&self, mut visit: impl FnMut(&Runtime)) {
        visit(self);
    }

    pub(crate) fn is_home_of_caller(&self) -> bool {
        false
    }

    pub(crate) fn sibling_for_caller(&self) -> io::Result<Option<Hold>> {
        Ok(None)
    }

    pub(crate) fn count_own_mask(&self) {}

    pub(crate) fn all_goroutines(&self) -> usize {
        self.goroutines()
    }

    pub(crate) fn set_all_procs(&self, procs: usize) -> usize {
        self.procs.swap(procs, Relaxed)
    }

    pub(crate) fn goroutines(&self) -> usize {
        // Acquire pairs with the release in `count_thread_ended`: a goroutine that we saw end, we also see spawned.
        let ended = self.ended_outside.load(Acquire);
        (self.spawned_outside.load(Relaxed) - ended) as usize
    }

    pub(super) fn add_counts_to(&self, totals: &Tally) {
        totals.add(Count::Spawned, self.spawned_outside.load(Relaxed));
    }

    pub(super) fn add_gauges_to(&self, _: &mut Gauges) {}

    /// Starting the thread is what finds out.
    pub(crate) fn check_room(&self, _: StackClass) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn has_slots(&self) -> bool {
        false
    }

    pub(crate) fn is_simulated(&self) -> bool {
        false
    }

    pub(crate) fn has_priorities(&self) -> bool {
        false
    }

    pub(crate) fn lend_priority(&self, _: &Task, _: Priority) -> bool {
        false
    }
}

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

    pub(super) fn g(&self) -> Ref<G> {
        G::current()
    }

    pub(crate) fn outside<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    pub(crate) fn is_goroutine(&self) -> bool {
        false
    }

    pub(crate) fn worker(&self) -> Option<Worker> {
        None
    }

    pub(crate) fn random(&self, bound: u32) -> u32 {
        // Not the thread's own generator, which the application may have seeded.
        (RandomState::new().hash_one(()) % u64::from(bound)) as u32
    }

    pub(crate) fn end_goroutine(&self) {
        let g = self.g();
        g.task().inspect(|task| registry::unlist_thread_backed(task, self));
        g.set_task(None);
        g.runtime().inspect(|runtime| runtime.count_thread_ended());
    }

    pub(crate) fn yield_now(&self) {
        std::thread::yield_now();
    }

    pub(crate) fn pin(&self) {}

    pub(crate) fn unpin(&self) {}

    pub(crate) fn release_p_to_block(self) {}

    pub(crate) fn repay_priority(&self, _: Priority) {}

    pub(super) fn wake(&self, _: Ref<G>) {
        unreachable!("only a goroutine in a slot parks")
    }

    pub(crate) unsafe fn spawn(&self, _: &Runtime, _: Ref<Task>) {
        unreachable!("only a runtime with slots has queues")
    }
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

pub(crate) fn without_lineage<T>(f: impl FnOnce() -> T) -> T {
    f()
}

pub(crate) fn scheduling_point() {}

pub(crate) fn as_thread<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) enum M {}

impl M {
    pub(super) fn last_proc(&self) -> Option<usize> {
        match *self {}
    }
}

pub(crate) struct P {
    pub(crate) index: usize,
    absent: Infallible,
}

impl P {
    pub(crate) fn queued(&self) -> usize {
        match self.absent {}
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Worker {
    pub(crate) p: Ref<P>,
}

impl Worker {
    pub(super) fn note_thread_woken(self) {
        match self.p.absent {}
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Seat {}

impl Seat {
    pub(crate) const COUNT: usize = 0;

    pub(crate) fn index(self) -> usize {
        match self {}
    }
}

pub(crate) fn with_seat<R>(_: impl FnOnce(Seat) -> Option<R>) -> Option<R> {
    None
}

pub(crate) unsafe fn with_host_locals<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) mod probe {
    pub(in crate::sched) use crate::sched::tally::SHARED_TALLY;
    pub(crate) use crate::sched::tally::{Count, LATENCY_BUCKETS, Tally};

    /// Nothing waits for a P, so there is no latency to sample.
    pub(in crate::sched) type Stamp = ();

    pub(crate) fn count(count: Count) {
        SHARED_TALLY.add(count, 1);
    }
}
