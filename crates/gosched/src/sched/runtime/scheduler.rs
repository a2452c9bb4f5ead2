//! One scheduler: its Ps, its Ms, and what they share.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::lifetime::Lifetime;
use super::procs::ProcTable;
use crate::sched::idle::IdleSet;
use crate::sched::monitor::Monitor;
use crate::sched::netpoll::Poller;
use crate::sched::os_thread::signal_masks::SharedMask;
use crate::sched::policy::proc_limit::ProcLimit;
use crate::sched::priority::PerPriority;
use crate::sched::priority::state::PriorityState;
use crate::sched::queue::GlobalQueue;
use crate::sched::stacks::pool::SlotPool;
use crate::sched::steward::Steward;
use crate::sched::{Runtime, sim};
use crate::slot::Template;
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;
use crate::sys::spin::SpinLock;
use crate::sys::thread::InheritedAttrs;

/// No field changes. Each part has its own state and its own rules, in the folder that its type comes from.
///
/// The parts before the padded ones are seldom written, and every P reads them all the time.
#[repr(C)]
#[doc(alias = "schedt")]
pub(crate) struct Scheduler {
    pub(in crate::sched) runtime: Stable<Runtime>,
    number: u32,
    pub(in crate::sched) priorities: PriorityState,
    pub(in crate::sched) proc_limit: ProcLimit,
    pub(in crate::sched) time_slice: Duration,
    pub(in crate::sched) simulation: sim::Attachment,
    pub(in crate::sched) signals: SharedMask,
    pub(in crate::sched) procs: ProcTable,
    pub(in crate::sched) stacks: SlotPool,
    pub(crate) poller: CachePadded<Poller>,
    pub(in crate::sched) global: PerPriority<GlobalQueue>,
    pub(in crate::sched) idle: IdleSet,
    /// Held by whoever releases slots, or must not have any released: the steward, or a stop of the world.
    pub(in crate::sched) upkeep: SpinLock<()>,
    /// Held by whoever takes Ps from Ms: the monitor for one round, or a stop of the world, which takes `upkeep` first.
    pub(in crate::sched) control: SpinLock<()>,
    pub(in crate::sched) monitor: Monitor,
    pub(in crate::sched) steward: Steward,
    pub(in crate::sched) inherited: InheritedAttrs,
    pub(in crate::sched) lifetime: Lifetime,
}

impl Scheduler {
    /// A scheduler that has no Ps or threads yet. Those will be like the caller's thread.
    pub(super) fn new(runtime: &Runtime, number: u32, template: &'static Template) -> Arc<Scheduler> {
        Arc::new(Scheduler {
            // SAFETY: a scheduler is reached only through its runtime, or through a `SchedulerRef`, which keeps that.
            runtime: unsafe { Stable::new(NonNull::from(runtime)) },
            number,
            priorities: PriorityState::default(),
            proc_limit: ProcLimit::new(),
            time_slice: runtime.config().time_slice,
            simulation: sim::Attachment::default(),
            signals: SharedMask::of_caller(),
            procs: ProcTable::new(),
            stacks: SlotPool::new(template, runtime.config()),
            poller: CachePadded::new(Poller::new()),
            global: PerPriority::new(GlobalQueue::new),
            idle: IdleSet::new(),
            upkeep: SpinLock::new(()),
            control: SpinLock::new(()),
            monitor: Monitor::new(),
            steward: Steward::new(),
            inherited: InheritedAttrs::current(),
            lifetime: Lifetime::default(),
        })
    }

    /// No other scheduler in the process has this number.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Whether it is the one that was started with its runtime.
    pub(in crate::sched) fn is_primary(&self) -> bool {
        self.number == self.runtime.id()
    }

    /// A pointer for the scheduler's own Ps, Ms and slots, none of which outlives it.
    #[inline]
    pub(in crate::sched) fn pointer(&self) -> Stable<Scheduler> {
        // SAFETY: as above. It is always inside an `Arc`, and so never moves.
        unsafe { Stable::new(NonNull::from(self)) }
    }

    /// The time by its goroutines' clock.
    pub(in crate::sched) fn now(&self) -> Time {
        sim::now(self).unwrap_or_else(Time::real)
    }

    /// Whether any queue that belongs to no P holds a goroutine.
    pub(in crate::sched) fn has_global_work(&self) -> bool {
        self.priorities.in_use().any(|priority| !self.global[priority].is_empty())
    }
}

/// Keeps a scheduler's memory, and its runtime's. It does not keep either from shutting down.
#[derive(Clone)]
pub(crate) struct SchedulerRef {
    scheduler: Arc<Scheduler>,
    _runtime: Arc<Runtime>,
}

impl SchedulerRef {
    pub(super) fn new(runtime: &Runtime, scheduler: &Arc<Scheduler>) -> SchedulerRef {
        SchedulerRef { scheduler: scheduler.clone(), _runtime: runtime.to_arc() }
    }
}

impl Deref for SchedulerRef {
    type Target = Scheduler;

    fn deref(&self) -> &Scheduler {
        &self.scheduler
    }
}
