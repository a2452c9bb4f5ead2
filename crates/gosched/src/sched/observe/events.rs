//! What the scheduler tells a listener, as it happens.
//!
//! Making a goroutine runnable and running it each cost one test, which passes for a sample of latency or while
//! somebody listens.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::counters::{Count, count};
use super::latency::Level;
use crate::sched::queue::Runnable;
use crate::sched::{G, M, P, Task, Wait, Worker};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

/// What a listener is told. It runs inside the runtime, on any stack, and may not use the global allocator.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "inspect"), expect(dead_code, reason = "nobody listens"))]
pub(crate) enum Event<'a> {
    /// The P runs this goroutine from now on, or none.
    Run(&'a P, Option<&'a Task>),
    /// The goroutine has been spawned or woken, by whatever the P runs or else from outside.
    Ready(Option<&'a P>, &'a Task),
    Steal {
        thief: &'a P,
        victim: &'a P,
    },
    Preempt(&'a P),
    /// The P has been taken from an M that is blocked, or given up by one that is about to be.
    HandOff(&'a P, &'a M),
    /// The caller has just waited for this long.
    Waited(&'a Wait, Duration),
}

/// A group of events that has its own listener.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    /// All but `Waited`.
    Scheduling,
    HandOffs,
    Waits,
}

pub(crate) type Listener = fn(Event<'_>);

#[repr(align(128))]
struct Listeners([AtomicPtr<()>; 3]);

static LISTENERS: Listeners = Listeners([const { AtomicPtr::new(std::ptr::null_mut()) }; _]);

impl Topic {
    /// Replaces the listener. The old one may still be called for a moment.
    #[cfg(feature = "inspect")]
    pub(crate) fn listen(self, listener: Option<Listener>) {
        LISTENERS.0[self as usize].store(listener.map_or(std::ptr::null_mut(), |f| f as *mut ()), Relaxed);
    }

    #[inline(always)]
    pub(in crate::sched) fn is_heard(self) -> bool {
        cfg!(feature = "inspect") && !LISTENERS.0[self as usize].load(Relaxed).is_null()
    }

    #[inline(always)]
    fn tell(self, event: Event<'_>) {
        let listener = LISTENERS.0[self as usize].load(Relaxed);
        if cfg!(feature = "inspect") && !listener.is_null() {
            // SAFETY: `listen` stored it.
            unsafe { std::mem::transmute::<*mut (), Listener>(listener)(event) };
        }
    }
}

/// A goroutine has been spawned or woken, and is about to be queued on the worker's P.
#[inline(always)]
pub(in crate::sched) fn readied(worker: &Worker, runnable: Runnable) {
    let is_due = worker.local().sampler.is_due();
    if is_due | Topic::Scheduling.is_heard() {
        readied_slowly(worker, runnable, is_due);
    }
}

#[cold]
#[inline(never)]
fn readied_slowly(worker: &Worker, runnable: Runnable, is_due: bool) {
    if is_due {
        let now = Time::real();
        start_sample(runnable, now, worker.local().sampler.take_sample(now));
    }
    if let Some(task) = runnable.task() {
        Topic::Scheduling.tell(Event::Ready(Some(worker.p()), task));
    }
}

/// A goroutine is about to be put on a global queue. Beside the lock that this takes, reading the clock is cheap.
pub(in crate::sched) fn readied_globally(runnable: Runnable) {
    start_sample(runnable, Time::real(), Level::default());
    if let Some(task) = runnable.task() {
        Topic::Scheduling.tell(Event::Ready(None, task));
    }
}

fn start_sample(runnable: Runnable, now: Time, level: Level) {
    let Some(task) = runnable.task() else { return };
    task.ready_at.start(now, level);
    if let Runnable::Resume(g) = runnable {
        g.sampled.store(true, Relaxed);
    }
}

/// The P is about to run `g`.
#[inline(always)]
pub(in crate::sched) fn running(p: &P, g: Stable<G>) {
    if g.sampled.load(Relaxed) | Topic::Scheduling.is_heard() {
        running_slowly(p, g);
    }
}

#[cold]
#[inline(never)]
fn running_slowly(p: &P, g: Stable<G>) {
    let runnable = Runnable::Resume(g);
    if g.sampled.load(Relaxed) {
        g.sampled.store(false, Relaxed);
        if let Some(task) = runnable.task() {
            task.ready_at.finish();
        }
    }
    Topic::Scheduling.tell(Event::Run(p, runnable.task()));
}

/// A slot is about to run a task's body.
#[inline(always)]
pub(in crate::sched) fn starting(task: &Task) {
    if task.ready_at.is_started() {
        task.ready_at.finish();
    }
}

/// The P, if there is one, no longer runs a goroutine.
#[inline(always)]
pub(in crate::sched) fn stopped(p: impl FnOnce() -> Option<Stable<P>>) {
    if Topic::Scheduling.is_heard()
        && let Some(p) = p()
    {
        Topic::Scheduling.tell(Event::Run(&p, None));
    }
}

pub(in crate::sched) fn stole(thief: &P, victim: &P) {
    count(Count::Steals);
    Topic::Scheduling.tell(Event::Steal { thief, victim });
}

pub(in crate::sched) fn preempted(p: &P) {
    count(Count::Preemptions);
    Topic::Scheduling.tell(Event::Preempt(p));
}

pub(in crate::sched) fn handed_off(p: &P, m: &M) {
    count(Count::HandOffs);
    Topic::Scheduling.tell(Event::HandOff(p, m));
    Topic::HandOffs.tell(Event::HandOff(p, m));
}

/// Runs `park`, and reports how long it took.
#[cold]
#[inline(never)]
pub(in crate::sched) fn time_wait(wait: &Wait, park: impl FnOnce()) {
    let start = Time::real();
    park();
    Topic::Waits.tell(Event::Waited(wait, Time::real() - start));
}
