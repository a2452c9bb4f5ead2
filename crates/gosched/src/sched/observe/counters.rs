//! The scheduler's counts. Each M counts in its own memory.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::G;
use crate::sched::policy::Policy;

/// Something that is counted.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Steals,
    Preemptions,
    HandOffs,
    Deadlocks,
    Panics,
    WorldStops,
    // Operations that get dearer with every P.
    IdleLocks,
    QueueLocks,
    PoolLocks,
    SearcherUpdates,
    StealPasses,
    LastLooks,
    /// Time under a limit on the Ps in use.
    LimitedNanos,
    // A living scheduler keeps these two in its Ps.
    Switches,
    Spawned,
}

/// Something that is timed. Each has its buckets, and after them the sum of its times in microseconds.
#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Latency,
    MonitorRound,
}

/// Bucket `n` holds times of up to 2ⁿ µs, and the last holds the rest.
pub(crate) const BUCKETS: usize = 25;

impl Timed {
    const fn first_bucket(self) -> usize {
        Count::Spawned as usize + 1 + self as usize * (BUCKETS + 1)
    }

    const fn sum(self) -> usize {
        self.first_bucket() + BUCKETS
    }
}

const FIRST_POLICY: usize = Timed::MonitorRound.sum() + 1;

/// One of each [`Count`], each [`Timed`] and each [`Policy`].
pub(crate) struct Counters([AtomicU64; FIRST_POLICY + Policy::ALL.len()]);

/// The counts of threads that are not Ms, and of schedulers that have gone.
pub(in crate::sched) static OUTSIDE: Counters = Counters::new();

impl Counters {
    pub(crate) const fn new() -> Counters {
        Counters([const { AtomicU64::new(0) }; _])
    }

    pub(crate) fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    pub(crate) fn buckets(&self, timed: Timed) -> [u64; BUCKETS] {
        std::array::from_fn(|bucket| self.0[timed.first_bucket() + bucket].load(Relaxed))
    }

    pub(crate) fn micros(&self, timed: Timed) -> u64 {
        self.0[timed.sum()].load(Relaxed)
    }

    pub(crate) fn uses_of(&self, policy: Policy) -> u64 {
        self.0[FIRST_POLICY + policy as usize].load(Relaxed)
    }

    pub(in crate::sched) fn add(&self, count: Count, amount: u64) {
        self.0[count as usize].fetch_add(amount, Relaxed);
    }

    pub(in crate::sched) fn absorb(&self, other: &Counters) {
        for (ours, theirs) in self.0.iter().zip(&other.0) {
            ours.fetch_add(theirs.load(Relaxed), Relaxed);
        }
    }

    /// For the M that these belong to. Being their only writer, it needs no atomic operation.
    #[inline(always)]
    pub(in crate::sched) fn count_own_policy(&self, policy: Policy) {
        self.add_as_owner(FIRST_POLICY + policy as usize, 1);
    }

    #[inline(always)]
    fn add_as_owner(&self, index: usize, amount: u64) {
        self.0[index].store(self.0[index].load(Relaxed) + amount, Relaxed);
    }
}

/// Counts one occurrence. A goroutine must be inside the runtime.
#[inline]
pub(crate) fn count(count: Count) {
    add_for_caller(count as usize, 1);
}

#[inline]
pub(in crate::sched) fn count_policy(policy: Policy) {
    add_for_caller(FIRST_POLICY + policy as usize, 1);
}

/// Counts a time that stands for `weight` of its kind.
pub(in crate::sched) fn count_time(timed: Timed, micros: u64, weight: u64) {
    let bucket = (micros.next_power_of_two().ilog2() as usize).min(BUCKETS - 1);
    add_for_caller(timed.first_bucket() + bucket, weight);
    add_for_caller(timed.sum(), weight * micros);
}

#[inline]
fn add_for_caller(index: usize, amount: u64) {
    match G::current().m.get() {
        Some(m) => m.counters.add_as_owner(index, amount),
        None => {
            OUTSIDE.0[index].fetch_add(amount, Relaxed);
        }
    }
}

/// Adds all that a scheduler has counted to `totals`.
#[cfg(goroutines)]
pub(in crate::sched) fn add_scheduler_to(scheduler: &crate::sched::Scheduler, totals: &Counters) {
    crate::sched::idle::world::for_each_m(scheduler, |m| totals.absorb(&m.counters));
    totals.add(Count::Spawned, scheduler.lifetime.spawned_outside());
    for p in scheduler.procs.all() {
        totals.add(Count::Spawned, p.progress.spawned.get());
        totals.add(Count::Switches, p.switches());
    }
}
