//! The scheduler's counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Something that is counted.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Steals,
    Preemptions,
    HandOffs,
    Deadlocks,
    WorldStops,
    // Operations that get dearer with every P.
    IdleLocks,
    QueueLocks,
    SearcherUpdates,
    StealPasses,
    LastLooks,
    // A living runtime keeps these in its Ps.
    Switches,
    Spawned,
    /// The sum of the latencies in the buckets.
    LatencyMicros,
}

pub(super) const COUNTS: usize = Count::LatencyMicros as usize + 1;

/// Bucket `n` holds latencies of up to 2ⁿ µs, and the last holds the rest.
pub(crate) const LATENCY_BUCKETS: usize = 25;

/// The counts of one M, or of all other threads and of runtimes that have gone.
pub(crate) struct Tally(pub(super) [AtomicU64; COUNTS + LATENCY_BUCKETS]);

pub(super) static SHARED_TALLY: Tally = Tally::new();

impl Tally {
    pub(crate) const fn new() -> Tally {
        Tally([const { AtomicU64::new(0) }; _])
    }

    pub(crate) fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    pub(crate) fn latencies(&self) -> [u64; LATENCY_BUCKETS] {
        std::array::from_fn(|bucket| self.0[COUNTS + bucket].load(Relaxed))
    }

    pub(super) fn add(&self, count: Count, amount: u64) {
        self.0[count as usize].fetch_add(amount, Relaxed);
    }

    pub(super) fn absorb(&self, other: &Tally) {
        self.0.iter().zip(&other.0).for_each(|(ours, theirs)| _ = ours.fetch_add(theirs.load(Relaxed), Relaxed));
    }
}
