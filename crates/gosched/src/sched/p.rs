//! P: the right to run goroutines, with the queues, timers and free slots that go with it.

use std::cell::Cell;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::netpoll::batch::Batch;
use super::observe::gauges::PState;
use super::observe::latency::Sampler;
use super::policy::busy_poll::BusyPoll;
use super::policy::lazy_wake::EagerWakes;
use super::policy::prefetch::Lookahead;
use super::policy::proc_limit::LostTime;
use super::policy::solo::Tempo;
use super::policy::yield_cpu::YieldBudget;
use super::preempt::retake::Stall;
use super::priority::PerPriority;
use super::priority::state::ProcPriority;
use super::queue::LocalQueue;
use super::run::fairness::FairnessClock;
use super::solo::Seat;
use super::stacks::cache::SlotCache;
use super::task::IdBatch;
use super::timer::Timers;
use super::{M, Scheduler, sim};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::{AtomicStable, Stable};

/// The fields are grouped by who may write them. The *owner* is the M that has the P, or the monitor while it is
/// taking the P away.
#[repr(C, align(128))]
pub(crate) struct P {
    pub(super) scheduler: Stable<Scheduler>,
    /// The owner writes it, and anybody reads it.
    pub(super) progress: Progress,
    /// Thieves set it, and the owner counts it down.
    pub(super) eager_wakes: EagerWakes,
    /// The owner and the monitor each write one half.
    pub(super) priority: ProcPriority,
    /// Written under the idle lock.
    state: AtomicU8,
    /// The owner writes it, and whoever ends a solo reads it.
    pub(super) solo: Seat,
    local: OwnerOnly,
    /// The owner adds to them, and anybody takes from them.
    pub(super) queues: PerPriority<LocalQueue>,
    pub(crate) index: usize,
    /// Written by whoever gives the P to an M or takes it away.
    pub(super) m: AtomicStable<M>,
    /// When the owner last read the clock.
    pub(super) now: AtomicTime,
    /// The monitor's notes on a goroutine that keeps the P.
    pub(super) stall: Stall,
    /// How long the owner has waited for locks that other Ps held.
    pub(super) lost_at_locks: LostTime,
    /// These two have locks, since the monitor tends them when the owner cannot.
    pub(super) timers: Timers,
    pub(super) batch: Batch,
    /// How often the owner has begun and finished dropping a result that nobody joined.
    pub(super) drops_begun: Counter,
    pub(super) drops_ended: Counter,
}

/// What a P has done.
#[derive(Default)]
#[repr(C)]
pub(super) struct Progress {
    /// How often it has begun a turn. While this stands still, one goroutine has the P.
    pub(super) switches: Counter,
    /// How often its goroutines have entered the runtime.
    pub(super) operations: Counter,
    pub(super) spawned: Counter,
    pub(super) ended: Counter,
}

/// What only the owner may touch, through a [`Worker`](super::Worker).
#[repr(C)]
pub(super) struct OwnerOnly {
    pub(super) fairness: FairnessClock,
    pub(super) sampler: Sampler,
    pub(super) lookahead: Lookahead,
    pub(super) tempo: Tempo,
    /// Whether a goroutine has woken a plain thread since the P last ran out of work.
    pub(super) woke_thread: Cell<bool>,
    pub(super) busy_poll: BusyPoll,
    pub(super) ids: IdBatch,
    pub(super) random: Cell<u64>,
    pub(super) slots: SlotCache,
    pub(super) yield_budget: YieldBudget,
}

// SAFETY: `local` is reached only by the P's one owner, and ownership passes under a lock or through a lease.
unsafe impl Sync for P {}

// Moving a field that every switch touches to another cache line shows in the benchmark.
const _: () = {
    assert!(offset_of!(P, local.fairness) == 48);
};

/// A count that has one writer at a time, and so needs no atomic operation.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }
}

impl P {
    pub(super) fn new(scheduler: Stable<Scheduler>, index: usize) -> P {
        let seed = (scheduler.address() as u64).rotate_left(17) ^ Time::now().0 ^ (index as u64) << 48;
        P {
            scheduler,
            progress: Progress::default(),
            eager_wakes: EagerWakes::new(),
            priority: ProcPriority::new(),
            state: AtomicU8::new(PState::Retired as u8),
            solo: Seat::default(),
            local: OwnerOnly {
                fairness: FairnessClock::new(),
                sampler: Sampler::default(),
                lookahead: Lookahead::default(),
                tempo: Tempo::default(),
                woke_thread: Cell::new(false),
                busy_poll: BusyPoll::default(),
                ids: IdBatch::default(),
                random: Cell::new(seed),
                slots: SlotCache::new(),
                yield_budget: YieldBudget::new(),
            },
            queues: PerPriority::new(LocalQueue::new),
            index,
            m: AtomicStable::none(),
            now: AtomicTime::default(),
            stall: Stall::new(),
            lost_at_locks: LostTime::default(),
            timers: Timers::new(),
            batch: Batch::new(),
            drops_begun: Counter::default(),
            drops_ended: Counter::default(),
        }
    }

    /// # Safety
    /// The caller must own the P: as its M inside the runtime, by having taken it from an M, or by holding the idle
    /// lock while it is idle.
    #[inline(always)]
    pub(super) unsafe fn local(&self) -> &OwnerOnly {
        &self.local
    }

    #[inline(always)]
    pub(super) fn switches(&self) -> u64 {
        self.progress.switches.get()
    }

    pub(super) fn state(&self) -> PState {
        PState::from_byte(self.state.load(Relaxed))
    }

    /// Every change of state comes through here, under the idle lock.
    pub(super) fn set_state(&self, to: PState) {
        use PState::{Idle, NeedsThread, Retired, Running};
        debug_assert!(
            matches!((self.state(), to), (Running, _) | (Idle | NeedsThread, Running) | (Retired | NeedsThread, Idle)),
            "a P went from {:?} to {to:?}",
            self.state(),
        );
        self.state.store(to as u8, Relaxed);
    }

    pub(super) fn has_work(&self) -> bool {
        if let Some(has_work) = sim::has_work(&self.scheduler) {
            return has_work;
        }
        self.scheduler.priorities.in_use().any(|priority| !self.queues[priority].is_empty())
    }

    pub(super) fn has_work_or_timers(&self) -> bool {
        self.has_work() || self.timers.next_due() != Time::NEVER
    }

    /// The goroutines in its queues.
    pub(super) fn queued(&self) -> usize {
        self.scheduler.priorities.in_use().map(|priority| self.queues[priority].len()).sum()
    }

    /// The time to within about a millisecond, without reading the clock.
    #[inline(always)]
    pub(super) fn rough_time(&self) -> Time {
        self.now.get().max(self.stall.last_seen())
    }

    /// The number of its scheduler, which no other in the process has.
    #[cfg(feature = "inspect")]
    pub(crate) fn scheduler_number(&self) -> u32 {
        self.scheduler.number()
    }

    #[cfg(feature = "inspect")]
    pub(crate) fn runtime_id(&self) -> u32 {
        self.scheduler.runtime().id()
    }
}
