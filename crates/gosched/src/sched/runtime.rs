//! One scheduler: its Ps, its Ms, and what they share.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::family::Family;
use super::idle::Idle;
use super::netpoll::Poller;
use super::pool::SlotPool;
use super::probe::{Count, IdleLock, Tally};
use super::protocol::searchers::Searchers;
use super::queue::GlobalQueue;
use super::ranking::Ranking;
use super::signal_masks::{self, Takers};
use super::sysmon::{self, Monitor};
use super::{Config, Hold, MAX_PROCS, P, PerPriority, Section};
use crate::slot::Template;
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::signal::Mask;
use crate::sys::spin::SpinLock;
use crate::sys::thread::Heritage;
use crate::sys::{cpus, heap};

/// Ps are made in blocks of this many, so that a small runtime does not pay for a table of the largest.
const PROCS_PER_BLOCK: usize = 64;

type ProcBlock = [OnceLock<heap::Box<P>>; PROCS_PER_BLOCK];

/// The fields before the padded ones are seldom written, and read by every P all the time.
#[repr(C)]
pub(crate) struct Runtime {
    /// The number that dumps and metrics show. Siblings share it.
    pub(crate) id: u32,
    /// No other scheduler in the process has this number.
    pub(crate) serial: u32,
    pub(super) stopping: AtomicBool,
    pub(super) follows_cpus: AtomicBool,
    pub(super) procs: AtomicUsize,
    /// The most Ps that are worth using at present.
    pub(super) width: AtomicUsize,
    pub(super) ranking: Ranking,
    pub(super) time_slice: Duration,
    pub(crate) stack_bytes: usize,
    pub(super) max_threads: usize,
    pub(crate) on_deadlock: super::OnDeadlock,
    /// What every M blocks: what the runtime's maker did, less the signals that we need.
    pub(super) signal_mask: Mask,
    pub(super) takers: Takers,
    /// Only ever grows, so that it can be read without a lock.
    proc_table: [OnceLock<heap::Box<ProcBlock>>; MAX_PROCS / PROCS_PER_BLOCK],
    /// None on the thread back end, where there are no Ps or Ms either.
    pool: Option<SlotPool>,
    pub(crate) poller: CachePadded<Poller>,
    pub(super) searchers: CachePadded<Searchers>,
    pub(super) global: PerPriority<GlobalQueue>,
    pub(super) idle: CachePadded<IdleLock<Idle>>,
    /// Held by whoever takes Ps from Ms or releases slots: the monitor for one round, or a stop of the world.
    pub(super) control: SpinLock<()>,
    pub(super) monitor: Monitor,
    pub(super) heritage: Heritage,
    pub(super) family: Family,
    pub(super) spawned_outside: AtomicU64,
    pub(super) ended_outside: AtomicU64,
    pub(super) holds: AtomicUsize,
    /// Outsiders that are in the middle of waking one of its goroutines.
    pub(super) visitors: AtomicUsize,
    #[cfg(feature = "sim")]
    pub(super) simulation: OnceLock<&'static super::simulated::Simulation>,
}

impl Runtime {
    /// Starts a runtime. Without a template it belongs to the thread back end, and only keeps settings and counts.
    #[doc(alias = "schedinit")]
    pub(crate) fn start(config: &Config, template: Option<&'static Template>) -> io::Result<Hold> {
        Runtime::start_in(Family::new(config), config, template)
    }

    /// Starts a scheduler whose threads inherit from the caller's.
    pub(super) fn start_in(family: Family, config: &Config, template: Option<&'static Template>) -> io::Result<Hold> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let procs = config.procs.unwrap_or_else(|| cpus::available().min(MAX_PROCS));
        let serial = NEXT_ID.fetch_add(1, Relaxed);
        let runtime = Hold(Arc::new(Runtime {
            id: match &family {
                Family::First(_) => serial,
                Family::Sibling(first) => first.id,
            },
            serial,
            stopping: AtomicBool::new(false),
            follows_cpus: AtomicBool::new(config.procs.is_none()),
            procs: AtomicUsize::new(if template.is_some() { 0 } else { procs }),
            width: AtomicUsize::new(super::width::UNLIMITED),
            ranking: Ranking::default(),
            time_slice: config.time_slice,
            stack_bytes: config.stack_bytes,
            max_threads: config.max_threads,
            on_deadlock: config.on_deadlock,
            signal_mask: signal_masks::for_machines(Mask::current()),
            takers: Takers::default(),
            proc_table: [const { OnceLock::new() }; _],
            pool: template.map(|template| SlotPool::new(template, config.stack_bytes)),
            poller: CachePadded::new(Poller::new()),
            searchers: CachePadded::new(Searchers::new()),
            global: PerPriority::new(GlobalQueue::new),
            idle: CachePadded::new(IdleLock::new(Idle::new())),
            control: SpinLock::new(()),
            monitor: Monitor::new(),
            heritage: Heritage::current(),
            family,
            spawned_outside: AtomicU64::new(0),
            ended_outside: AtomicU64::new(0),
            holds: AtomicUsize::new(1),
            visitors: AtomicUsize::new(0),
            #[cfg(feature = "sim")]
            simulation: OnceLock::new(),
        }));
        if runtime.has_slots() {
            let _section = Section::enter();
            runtime.resize(procs);
            sysmon::start(&runtime.0)?;
        }
        runtime.0.register();
        Ok(runtime)
    }

    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        #[cfg(feature = "sim")]
        return self.simulation().is_some();
        #[cfg(not(feature = "sim"))]
        false
    }

    /// The time by its goroutines' clock.
    pub(super) fn now(&self) -> Time {
        #[cfg(feature = "sim")]
        if let Some(simulation) = self.simulation() {
            return simulation.now();
        }
        Time::real()
    }

    /// Follows the end of its last [`Hold`].
    pub(super) fn let_go(&self) {
        if self.has_slots() { self.monitor.wake() } else { self.unregister() }
    }

    pub(super) fn add_counts_to(&self, totals: &Tally) {
        self.idle.lock().machines.iter().for_each(|m| totals.absorb(&m.tally));
        totals.add(Count::Spawned, self.spawned_outside.load(Relaxed));
        for p in self.all_procs() {
            totals.add(Count::Spawned, p.spawned.get());
            totals.add(Count::Switches, p.switches.get());
        }
    }

    /// False on the thread back end.
    #[inline]
    pub(crate) fn has_slots(&self) -> bool {
        self.pool.is_some()
    }

    /// Refuses a size of stack of which not even one fits in the address space that is left.
    #[cold]
    pub(crate) fn check_room(&self, stack: super::StackClass) -> io::Result<()> {
        if self.pool.as_ref().is_none_or(|pool| super::is_forked() || super::as_thread(|| pool.can_provide(stack))) {
            return Ok(());
        }
        let kib = stack.bytes(self.stack_bytes) >> 10;
        let message =
            format!("a stack of {kib} KiB does not fit under the limit on address space (`ulimit -v`, `ulimit -d`)");
        Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
    }

    #[inline(always)]
    pub(super) fn pool(&self) -> &SlotPool {
        self.pool.as_ref().expect("only a runtime with slots schedules")
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(super) fn proc(&self, index: usize) -> Option<Ref<P>> {
        let p = self.proc_table.get(index / PROCS_PER_BLOCK)?.get()?[index % PROCS_PER_BLOCK].get()?;
        // SAFETY: a P is freed only with its runtime.
        Some(unsafe { Ref::new(NonNull::from(&**p)) })
    }

    /// Only while the world is stopped, so that nobody waits on the cells.
    pub(super) fn make_proc(&self, index: usize) -> Option<Ref<P>> {
        let block =
            self.proc_table[index / PROCS_PER_BLOCK].get_or_init(|| heap::boxed([const { OnceLock::new() }; _]));
        block[index % PROCS_PER_BLOCK].get_or_init(|| heap::boxed(P::new(self.as_ref(), index)));
        self.proc(index)
    }

    pub(crate) fn active_procs(&self) -> impl Iterator<Item = Ref<P>> {
        self.all_procs().take(self.procs())
    }

    /// Retired ones too.
    pub(crate) fn all_procs(&self) -> impl Iterator<Item = Ref<P>> {
        (0..).map_while(|index| self.proc(index))
    }

    /// The goroutines that have been spawned and have not ended. It may count one that ends meanwhile, but never
    /// misses one that lives throughout.
    #[doc(alias = "gcount")]
    pub(crate) fn goroutines(&self) -> usize {
        let ended = self.all_procs().map(|p| p.ended.get()).sum::<u64>() + self.ended_outside.load(Relaxed);
        // Pairs with the release in `Section::end_goroutine`: a goroutine that we saw end, we also see spawned.
        fence(Acquire);
        let spawned = self.all_procs().map(|p| p.spawned.get()).sum::<u64>() + self.spawned_outside.load(Relaxed);
        spawned.saturating_sub(ended) as usize
    }
}
