//! What the scheduler tells those who watch it: counts, samples of latency, and events.
//!
//! Counts are made off the hot paths, each M in its own memory. Making a goroutine runnable and running it each cost
//! one test, which passes for a sample or while somebody listens to events.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::Duration;

use super::queue::Runnable;
use super::tally::COUNTS;
pub(super) use super::tally::SHARED_TALLY;
pub(crate) use super::tally::{Count, LATENCY_BUCKETS, Tally};
use super::{G, M, P, Task, Wait, Worker};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::spin::{SpinGuard, SpinLock};

/// Counts one occurrence. A goroutine must be inside the runtime.
#[inline]
pub(crate) fn count(count: Count) {
    add_to_own_tally(count as usize, 1);
}

#[inline]
fn add_to_own_tally(index: usize, amount: u64) {
    match G::current().m.get() {
        Some(m) => m.tally.0[index].store(m.tally.0[index].load(Relaxed) + amount, Relaxed),
        None => _ = SHARED_TALLY.0[index].fetch_add(amount, Relaxed),
    }
}

/// The lock on the idle lists, which counts its uses.
pub(super) struct IdleLock<T>(SpinLock<T>);

impl<T> IdleLock<T> {
    pub(super) fn new(value: T) -> Self {
        IdleLock(SpinLock::new(value))
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinGuard<'_, T> {
        count(Count::IdleLocks);
        self.0.lock()
    }
}

/// When a sampled goroutine became runnable, in microseconds that wrap after nine minutes, and how many goroutines
/// it stands for. Zero unless there is a sample in progress.
#[derive(Default)]
pub(super) struct Stamp(AtomicU32);

impl Stamp {
    const LEVEL_BITS: u32 = 3;

    fn clock(now: Time) -> u32 {
        ((now.0 / 1000) as u32) << Stamp::LEVEL_BITS
    }

    fn start(&self, now: Time, level: u8) {
        self.0.store(Stamp::clock(now) | (u32::from(level) + 1), Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn finish(&self) {
        let stamp = self.0.swap(0, Relaxed);
        let Some(level) = (stamp % (1 << Stamp::LEVEL_BITS)).checked_sub(1) else { return };
        let micros = Stamp::clock(Time::real()).wrapping_sub(stamp - level - 1) >> Stamp::LEVEL_BITS;
        let bucket = (micros.next_power_of_two().ilog2() as usize).min(LATENCY_BUCKETS - 1);
        let weight = u64::from(Pacer::weight(level as u8));
        add_to_own_tally(COUNTS + bucket, weight);
        add_to_own_tally(Count::LatencyMicros as usize, weight * u64::from(micros));
    }
}

/// Picks the goroutines whose latency a P measures: every one while they are few, and down to one in 1,024.
#[derive(Default)]
pub(super) struct Pacer {
    /// How many to pass over before the next sample.
    skip: Cell<u16>,
    level: Cell<u8>,
    last: Cell<Time>,
}

impl Pacer {
    const TOP_LEVEL: u8 = 5;

    /// Samples that come faster than this are thinned, and those that come ten times slower are made denser.
    const GAP: Duration = Duration::from_micros(100);

    fn weight(level: u8) -> u16 {
        1 << (2 * level)
    }

    /// Returns the level of the sample that is due, and chooses the next.
    fn advance(&self, now: Time) -> u8 {
        let level = self.level.get();
        let next = match now - self.last.replace(now) {
            gap if gap < Pacer::GAP => (level + 1).min(Pacer::TOP_LEVEL),
            gap if gap > 10 * Pacer::GAP => level.saturating_sub(1),
            _ => level,
        };
        self.level.set(next);
        // At random, so as not to fall in step with a program's cycle.
        self.skip.set(fastrand::Rng::with_seed(now.0).u16(..2 * Pacer::weight(next) - 1));
        level
    }
}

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
    pub(super) fn is_heard(self) -> bool {
        cfg!(feature = "inspect") && !LISTENERS.0[self as usize].load(Relaxed).is_null()
    }

    #[inline(always)]
    pub(super) fn tell(self, event: Event<'_>) {
        let listener = LISTENERS.0[self as usize].load(Relaxed);
        if cfg!(feature = "inspect") && !listener.is_null() {
            // SAFETY: `listen` stored it.
            unsafe { std::mem::transmute::<*mut (), Listener>(listener)(event) };
        }
    }
}

/// A goroutine has been spawned or woken, and is about to be queued on the worker's P.
#[inline(always)]
pub(super) fn readied(worker: Worker, runnable: Runnable) {
    let skip = &worker.private().pacer.skip;
    let (left, is_due) = skip.get().overflowing_sub(1);
    skip.set(left);
    if is_due | Topic::Scheduling.is_heard() {
        readied_slowly(worker, runnable, is_due);
    }
}

#[cold]
#[inline(never)]
fn readied_slowly(worker: Worker, runnable: Runnable, is_due: bool) {
    let sample = is_due.then(Time::real).map(|now| (now, worker.private().pacer.advance(now)));
    note_ready(Some(&worker.p), runnable, sample);
}

/// A goroutine is about to be put on a global queue. Beside the lock that takes, reading the clock is cheap.
pub(super) fn readied_globally(runnable: Runnable) {
    note_ready(None, runnable, Some((Time::real(), 0)));
}

fn note_ready(p: Option<&P>, runnable: Runnable, sample: Option<(Time, u8)>) {
    let (task, g) = match runnable {
        Runnable::Start(task) => (Some(task), None),
        Runnable::Resume(g) => (g.task(), Some(g)),
    };
    let Some(task) = task else { return };
    if let Some((now, level)) = sample {
        task.stamp.start(now, level);
        g.inspect(|g| g.sampled.store(true, Relaxed));
    }
    Topic::Scheduling.tell(Event::Ready(p, &task));
}

/// The P is about to run `g`.
#[inline(always)]
pub(super) fn running(p: Ref<P>, g: Ref<G>) {
    if g.sampled.load(Relaxed) | Topic::Scheduling.is_heard() {
        running_slowly(p, g);
    }
}

#[cold]
#[inline(never)]
fn running_slowly(p: Ref<P>, g: Ref<G>) {
    let task = g.task();
    if g.sampled.load(Relaxed) {
        g.sampled.store(false, Relaxed);
        task.inspect(|task| task.stamp.finish());
    }
    Topic::Scheduling.tell(Event::Run(&p, task.as_deref()));
}

/// A slot is about to run a task's body.
#[inline(always)]
pub(super) fn starting(task: &Task) {
    if task.stamp.0.load(Relaxed) != 0 {
        task.stamp.finish();
    }
}

/// The P, if there is one, no longer runs a goroutine.
#[inline(always)]
pub(super) fn stopped(p: impl FnOnce() -> Option<Ref<P>>) {
    if Topic::Scheduling.is_heard() {
        p().inspect(|p| Topic::Scheduling.tell(Event::Run(p, None)));
    }
}

pub(super) fn stole(thief: &P, victim: &P) {
    count(Count::Steals);
    Topic::Scheduling.tell(Event::Steal { thief, victim });
}

pub(super) fn preempted(p: &P) {
    count(Count::Preemptions);
    Topic::Scheduling.tell(Event::Preempt(p));
}

pub(super) fn handed_off(p: &P, m: &M) {
    count(Count::HandOffs);
    Topic::Scheduling.tell(Event::HandOff(p, m));
    Topic::HandOffs.tell(Event::HandOff(p, m));
}

/// Runs `park`, and reports how long it took.
#[cold]
#[inline(never)]
pub(super) fn time_wait(wait: &Wait, park: impl FnOnce()) {
    let start = Time::real();
    park();
    Topic::Waits.tell(Event::Waited(wait, Time::real() - start));
}

impl P {
    #[cfg(feature = "inspect")]
    pub(crate) fn runtime_id(&self) -> u32 {
        self.runtime.serial
    }

    /// The time to within about a millisecond, without reading the clock.
    #[inline(always)]
    pub(super) fn rough_time(&self) -> Time {
        self.now.get().max(self.seen_stalled_at.get())
    }
}
