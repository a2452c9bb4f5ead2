//! The states of a runtime's Ps and Ms, and what it holds. Reading them disturbs nothing.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::sched::os_thread::dedicated;
use crate::sched::{Runtime, byte_enum};
use crate::sys::heap;
use crate::sys::thread::Tid;

byte_enum! {
    /// What an M is doing.
    pub(crate) enum MState {
        /// It has no thread, or one that has yet to start.
        Unused,
        /// It has a P, and runs goroutines.
        Running,
        /// It has a P with no work, and looks at the others.
        Searching,
        /// It is asleep, with no P.
        Idle,
        /// Its goroutine runs or blocks without a P.
        Detached,
        /// It is asleep until the goroutine that is pinned to it can run.
        Pinned,
    }
}

byte_enum! {
    /// Who has a P.
    pub(crate) enum PState {
        /// Nobody has it, and it is on the idle list. While the world is stopped, every P is.
        Idle,
        /// It has work, and waits for a thread.
        NeedsThread,
        /// An M has it, or is being woken to take it.
        Running,
        /// It is beyond the P count. It has no work, but keeps its timers until they fire.
        Retired,
    }
}

/// What a runtime holds, in all its schedulers. Each figure is read at its own moment.
pub(crate) struct Gauges {
    pub(crate) goroutines: usize,
    /// The primary scheduler's Ps come first.
    pub(crate) procs: heap::Vec<ProcGauges>,
    pub(crate) threads: heap::Vec<ThreadGauges>,
    pub(crate) global_queue: usize,
    /// Goroutines with threads of their own, and how many of them wait.
    pub(crate) dedicated: usize,
    pub(crate) dedicated_waiting: usize,
    pub(crate) slots: usize,
    pub(crate) stack_bytes: usize,
}

pub(crate) struct ProcGauges {
    pub(crate) state: PState,
    pub(crate) thread: Option<Tid>,
    pub(crate) queued: usize,
    pub(crate) switches: u64,
}

/// One M.
pub(crate) struct ThreadGauges {
    pub(crate) tid: Tid,
    pub(crate) state: MState,
    pub(crate) proc: Option<usize>,
    pub(crate) has_goroutine: bool,
    /// Where its stack pointer is while it runs no goroutine.
    #[cfg_attr(not(feature = "inspect"), allow(dead_code))]
    pub(crate) own_stack: Range<usize>,
}

/// How busy one P is.
pub(crate) struct ProcLoad {
    /// How many Ps its scheduler has.
    pub(crate) procs: usize,
    /// How many goroutines wait in its queues.
    pub(crate) queued: usize,
}

impl Gauges {
    pub(crate) fn of(runtime: &Runtime) -> Gauges {
        let mut gauges = Gauges {
            goroutines: 0,
            procs: heap::vec(),
            threads: heap::vec(),
            global_queue: 0,
            dedicated: 0,
            dedicated_waiting: 0,
            slots: 0,
            stack_bytes: 0,
        };
        dedicated::for_each(|view| {
            if view.runtime_id == runtime.id() && view.has_stack() {
                gauges.dedicated += 1;
                gauges.dedicated_waiting += usize::from(view.wait.is_some());
            }
        });
        gauges.goroutines = runtime.goroutines();
        if let Some(schedulers) = runtime.schedulers() {
            schedulers.add_gauges_to(&mut gauges);
        }
        gauges
    }
}
