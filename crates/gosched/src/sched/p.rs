//! P: the right to run goroutines, with the queues, timers and free slots that go with it.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::batch::Batch;
use super::chores::Schedule;
use super::pool::SlotCache;
use super::probe::Pacer;
use super::queue::{End, LocalQueue};
use super::search::Lingering;
use super::timers::Timers;
use super::{M, PState, PerPriority, Priority, Runtime};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::pointer::{AtomicRef, Ref};
use crate::sys::spin::Courtesy;

/// A count that only a P's owner adds to, which therefore needs no atomic operation.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }
}

/// What only the owner may touch, through a [`Worker`](super::Worker).
#[repr(C)]
pub(super) struct Private {
    pub(super) schedule: Schedule,
    pub(super) pacer: Pacer,
    /// Whether a goroutine has woken a plain thread since the P last ran out of work.
    pub(super) woke_thread: Cell<bool>,
    pub(super) spawn_end: End,
    pub(super) lingering: Lingering,
    pub(super) next_id: Cell<u64>,
    pub(super) ids_left: Cell<u32>,
    pub(super) random: Cell<u64>,
    pub(super) slots: SlotCache,
    pub(super) courtesy: Courtesy,
}

#[repr(C, align(128))]
pub(crate) struct P {
    pub(super) runtime: Ref<Runtime>,
    /// How often it has begun to run a goroutine. While this stands still, one goroutine has the P.
    pub(crate) switches: Counter,
    /// How often its goroutines have entered the runtime.
    pub(super) operations: Counter,
    pub(crate) spawned: Counter,
    pub(crate) ended: Counter,
    /// For how many more single hand-overs to wake a thief, because recent ones were left waiting.
    pub(super) eagerness: AtomicU32,
    /// The priority of the goroutine that it runs.
    pub(super) running_at: AtomicU8,
    /// A starved priority that it serves ahead of its rank; see `ranking`.
    pub(super) favour: AtomicU8,
    state: AtomicU8,
    private: Private,
    pub(super) queues: PerPriority<LocalQueue>,
    pub(crate) index: usize,
    pub(super) m: AtomicRef<M>,
    /// When its owner last read the clock.
    pub(super) now: AtomicTime,
    /// When the monitor last saw that one goroutine was keeping it.
    pub(super) seen_stalled_at: AtomicTime,
    /// What `switches` is while it runs a goroutine that has already used up a slice.
    pub(super) long_run: AtomicU64,
    /// Goroutines that it was taken from and that are still using a CPU, and until when to expect them to stop.
    pub(super) trespassers: AtomicU32,
    pub(super) trespass_ends: AtomicTime,
    /// How often it has met another P: at a lock, or by taking over a goroutine that last ran there.
    pub(super) friction: Counter,
    pub(super) timers: Timers,
    pub(super) batch: Batch,
}

// SAFETY: `private` is reached only by the P's one owner, and ownership passes under a lock or through a lease.
unsafe impl Sync for P {}

impl P {
    pub(super) fn new(runtime: Ref<Runtime>, index: usize) -> P {
        let seed = (runtime.address() as u64).rotate_left(17) ^ Time::now().0 ^ (index as u64) << 48;
        P {
            runtime,
            switches: Counter::default(),
            operations: Counter::default(),
            spawned: Counter::default(),
            ended: Counter::default(),
            eagerness: AtomicU32::new(0),
            running_at: AtomicU8::new(Priority::Normal as u8),
            favour: AtomicU8::new(0),
            state: AtomicU8::new(PState::Retired as u8),
            private: Private {
                schedule: Schedule::new(),
                pacer: Pacer::default(),
                woke_thread: Cell::new(false),
                spawn_end: End::default(),
                lingering: Lingering::default(),
                courtesy: Courtesy::new(),
                next_id: Cell::new(0),
                ids_left: Cell::new(0),
                random: Cell::new(seed),
                slots: SlotCache::new(),
            },
            queues: PerPriority::new(LocalQueue::new),
            index,
            m: AtomicRef::none(),
            now: AtomicTime::default(),
            seen_stalled_at: AtomicTime::default(),
            long_run: AtomicU64::new(u64::MAX),
            trespassers: AtomicU32::new(0),
            trespass_ends: AtomicTime::default(),
            friction: Counter::default(),
            timers: Timers::new(),
            batch: Batch::new(),
        }
    }

    /// # Safety
    /// The caller must own the P: as its M inside the runtime, or by holding the idle lock while it is idle.
    #[inline(always)]
    pub(super) unsafe fn private(&self) -> &Private {
        &self.private
    }

    pub(crate) fn state(&self) -> PState {
        PState::from_index(self.state.load(Relaxed))
    }

    /// Under the idle lock.
    pub(super) fn set_state(&self, state: PState) {
        self.state.store(state as u8, Relaxed);
    }

    pub(super) fn has_work(&self) -> bool {
        #[cfg(feature = "sim")]
        if let Some(simulation) = self.runtime.simulation() {
            return simulation.awaits_choice();
        }
        self.runtime.priorities().any(|priority| !self.queues[priority].is_empty())
    }

    pub(super) fn has_work_or_timers(&self) -> bool {
        self.has_work() || self.timers.next_due() != Time::NEVER
    }

    /// The goroutines in its queues.
    pub(crate) fn queued(&self) -> usize {
        self.runtime.priorities().map(|priority| self.queues[priority].len()).sum()
    }

    /// Whether a goroutine that it was taken from still has its CPU. Starting another long computation beside that
    /// one would gain nothing, and would cost one more thread at the next timer.
    pub(super) fn is_trespassed(&self, now: Time) -> bool {
        self.trespassers.load(Relaxed) > 0 && now < self.trespass_ends.get()
    }
}
