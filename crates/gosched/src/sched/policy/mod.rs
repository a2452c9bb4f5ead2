//! Policies: the heuristics that only make the scheduler faster. Everything else is mechanism, which correctness or
//! fairness needs, and has no switch.
//!
//! A policy may change when a call returns, within the bounds in `run::pick`. It may not change what memory the call
//! touches, or what it reports. Each has three things:
//!
//! - A switch. `GOSCHED_DEBUG=name=0` turns it off for the process, and `all=0` turns them all off.
//! - A counter, in `metrics::Snapshot::policies`.
//! - A header, which gives its gain on rows of the benchmark, at one P unless it says otherwise. A gain is the time with
//!   the policy off, divided by the time with it on. `docs/performance.md` has the method and the machine.
//!
//! A policy takes counts and times, and returns a decision. The mechanism that asks it carries the decision out.

#![forbid(unsafe_code)]

pub(super) mod thread_spin;
pub(super) mod yield_cpu;

#[cfg(goroutines)]
pub(super) mod busy_poll;
#[cfg(goroutines)]
pub(super) mod early_wake;
#[cfg(goroutines)]
pub(super) mod io_batch;
#[cfg(goroutines)]
pub(super) mod kernel_slice;
#[cfg(goroutines)]
pub(super) mod lazy_wake;
#[cfg(goroutines)]
pub(super) mod monitor_pace;
#[cfg(goroutines)]
pub(super) mod prefetch;
#[cfg(goroutines)]
pub(super) mod proc_limit;
#[cfg(goroutines)]
pub(super) mod search;
#[cfg(goroutines)]
pub(super) mod solo;
#[cfg(goroutines)]
pub(super) mod spawn_order;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::observe::counters::{self, Counters};

macro_rules! policies {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Each is documented by what its counter counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Policy { $($(#[$doc])* $variant,)* }

        impl Policy {
            pub(crate) const ALL: &[Policy] = &[$(Policy::$variant),*];

            /// What `GOSCHED_DEBUG` and the metrics call it.
            pub(crate) fn name(self) -> &'static str {
                match self { $(Policy::$variant => $name,)* }
            }
        }
    };
}

policies! {
    /// New goroutines that were given a turn between started ones.
    AlternateSpawns = "alternate_spawns",
    /// Times that polling before a sleep found work.
    BusyPoll = "busy_poll",
    /// Sleeps that were set to end early.
    EarlyWake = "early_wake",
    /// Waits for a descriptor that began without asking the kernel about it.
    FdCache = "fd_cache",
    /// Batches of socket calls.
    IoBatch = "io_batch",
    /// Changes to a thread's slice in the kernel.
    KernelSlice = "kernel_slice",
    /// Times that a thief had to take a goroutine that had been left for its own P.
    LazyWake = "lazy_wake",
    /// Rounds of the monitor that came sooner or later than the fixed pace.
    MonitorPace = "monitor_pace",
    /// Times that a caller spun for one of our locks.
    MutexSpin = "mutex_spin",
    /// Yields by a goroutine that was woken for a std mutex, and found it taken again.
    MutexYield = "mutex_yield",
    /// Groups of stacks that were loaded ahead of need.
    Prefetch = "prefetch",
    /// Limits that were set on the Ps in use.
    ProcLimit = "proc_limit",
    /// Times that a reader-writer lock was biased towards its readers.
    ReadBias = "read_bias",
    /// Naps by a searcher.
    SearchNap = "search_nap",
    /// Times that work came while a searcher was spinning.
    SearchSpin = "search_spin",
    /// Readers that parked without first trying to read.
    ShortRead = "short_read",
    /// Goroutines that started ahead of their woken parent.
    SiblingsFirst = "siblings_first",
    /// Solos that were begun.
    Solo = "solo",
    /// Times that a thief waited, and the work was gone.
    StealDelay = "steal_delay",
    /// Waits by a plain thread that ended before it slept.
    ThreadSpin = "thread_spin",
    /// Offers of the CPU to another thread.
    YieldCpu = "yield_cpu",
}

/// A bit for each policy that is off. It is written before the first runtime starts.
static OFF: CachePadded<AtomicU32> = CachePadded::new(AtomicU32::new(0));

impl Policy {
    #[inline(always)]
    pub(crate) fn is_on(self) -> bool {
        OFF.load(Relaxed) & 1 << self as u32 == 0
    }

    /// Turns off these policies, and all others on.
    pub(crate) fn turn_off_only(policies: &[Policy]) {
        OFF.store(policies.iter().fold(0, |off, &policy| off | 1 << policy as u32), Relaxed);
    }

    /// False for those that could keep an urgent goroutine waiting, which stop once a scheduler has seen a priority.
    #[inline(always)]
    pub(super) fn suits_priorities(self) -> bool {
        !matches!(self, Policy::IoBatch | Policy::ProcLimit)
    }

    /// Counts one use. A goroutine must be inside the runtime.
    #[inline]
    pub(crate) fn count(self) {
        counters::count_policy(self);
    }

    /// As [`count`](Self::count), for a caller that has its own M's counters to hand.
    #[inline(always)]
    pub(super) fn count_on(self, counters: &Counters) {
        counters.count_own_policy(self);
    }
}
