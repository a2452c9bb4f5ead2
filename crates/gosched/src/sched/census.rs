//! Looking at a runtime from outside: gauges that disturb nothing, and a roll call of every goroutine.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[cfg(goroutines)]
pub(crate) use super::roll_call::RollCall;
use super::{G, GState, MState, PState, Runtime, Task, Wait, registry};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::thread::Tid;

/// What a runtime holds. Each figure is read at its own moment.
pub(crate) struct Gauges {
    pub(crate) goroutines: usize,
    pub(crate) procs: heap::Vec<ProcGauges>,
    pub(crate) machines: heap::Vec<MachineGauges>,
    pub(crate) global_queue: usize,
    /// Goroutines with threads of their own, and how many of them wait.
    pub(crate) thread_backed: usize,
    pub(crate) thread_backed_waiting: usize,
    pub(crate) slots: usize,
    pub(crate) stack_bytes: usize,
}

pub(crate) struct ProcGauges {
    pub(crate) state: PState,
    pub(crate) thread: Option<Tid>,
    pub(crate) queued: usize,
    pub(crate) switches: u64,
}

pub(crate) struct MachineGauges {
    pub(crate) tid: Tid,
    pub(crate) state: MState,
    pub(crate) proc: Option<usize>,
    pub(crate) has_goroutine: bool,
    /// Where its stack pointer is while it runs no goroutine.
    #[cfg_attr(not(feature = "inspect"), allow(dead_code))]
    pub(crate) own_stack: Range<usize>,
}

impl Runtime {
    /// The gauges of the whole runtime. Its siblings' Ps follow the first scheduler's.
    pub(crate) fn gauges(&self) -> Gauges {
        let (mut thread_backed, mut thread_backed_waiting) = (0, 0);
        for_each_thread_backed(|seen| {
            thread_backed += usize::from(seen.runtime_id == self.id);
            thread_backed_waiting += usize::from(seen.runtime_id == self.id && seen.wait.is_some());
        });
        let mut gauges = Gauges {
            goroutines: self.all_goroutines(),
            procs: heap::vec(),
            machines: heap::vec(),
            global_queue: 0,
            thread_backed,
            thread_backed_waiting,
            slots: 0,
            stack_bytes: 0,
        };
        self.for_each_scheduler(|scheduler| scheduler.add_gauges_to(&mut gauges));
        gauges
    }
}

/// One goroutine, which cannot end while it is being looked at.
pub(crate) struct Sighting<'a> {
    pub(crate) task: &'a Task,
    pub(crate) runtime_id: u32,
    pub(crate) state: GState,
    /// What it waits for, and roughly how long it has.
    pub(crate) wait: Option<(Wait, Duration)>,
    pub(crate) pinned: bool,
    /// The thread that it is on, if any.
    pub(crate) tid: Option<Tid>,
    pub(crate) place: Place,
}

/// Where a goroutine's registers are.
pub(crate) enum Place {
    Unstarted,
    /// Its stack, whose bounds may be unknown, stays as it is while it is being looked at.
    Suspended {
        registers: Registers,
        stack: Range<usize>,
    },
    OnThread(Whereabouts),
}

/// The thread that a goroutine was seen on.
#[derive(Clone, Copy)]
pub(crate) struct Whereabouts {
    pub(crate) tid: Tid,
    /// An address a little above the goroutine's stack: that of one of its thread-locals.
    pub(crate) stack_top: usize,
    /// None for a goroutine that has the thread to itself.
    pub(super) slot: Option<Ref<G>>,
}

impl<'a> Sighting<'a> {
    pub(super) fn unstarted(task: &'a Task, runtime_id: u32) -> Sighting<'a> {
        Sighting {
            task,
            runtime_id,
            state: GState::Runnable,
            wait: None,
            pinned: false,
            tid: None,
            place: Place::Unstarted,
        }
    }
}

/// Visits the goroutines that have threads of their own. `visit` runs inside the runtime.
pub(crate) fn for_each_thread_backed(mut visit: impl FnMut(Sighting<'_>)) {
    registry::for_each_thread_backed(|entry| {
        let unstarted = Sighting::unstarted(&entry.task, entry.runtime_id);
        let Some((tid, blockage)) = entry.thread else { return visit(unstarted) };
        let seen = Sighting { tid: Some(tid), ..unstarted };
        match *blockage.lock() {
            Some(blocked) => {
                let place = Place::Suspended { registers: blocked.registers, stack: 0..0 };
                visit(Sighting {
                    state: GState::Waiting,
                    wait: Some((blocked.wait, Time::real() - blocked.since)),
                    place,
                    ..seen
                });
            }
            None => visit(Sighting {
                state: GState::Running,
                place: Place::OnThread(Whereabouts {
                    tid,
                    stack_top: std::ptr::from_ref(&*blockage).addr(),
                    slot: None,
                }),
                ..seen
            }),
        }
    });
}

/// Relaxed is enough: its reader also has the kernel confirm, twice over, that the counted threads are asleep.
static IN_ENDLESS_FUTEX_WAITS: AtomicUsize = AtomicUsize::new(0);

/// Runs `wait`, which sleeps in the kernel on a private futex with no timeout, and counts the caller if it is a goroutine.
pub(crate) fn count_endless_futex_wait(wait: impl FnOnce() -> isize) -> isize {
    if G::current().task().is_none() {
        return wait();
    }
    IN_ENDLESS_FUTEX_WAITS.fetch_add(1, Relaxed);
    let result = wait();
    IN_ENDLESS_FUTEX_WAITS.fetch_sub(1, Relaxed);
    result
}

/// How many goroutines are in [`count_endless_futex_wait`].
pub(crate) fn endless_futex_waits() -> usize {
    IN_ENDLESS_FUTEX_WAITS.load(Relaxed)
}
