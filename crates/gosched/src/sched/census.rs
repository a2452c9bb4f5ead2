//! Looking at a runtime from outside: gauges that disturb nothing, and a roll call of every goroutine.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::queue::Runnable;
use super::world::Stopped;
use super::{G, GState, M, MState, PState, Runtime, Section, Task, Wait, registry};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::thread::Tid;
use crate::sys::{futex, heap};

/// A roll call stops the world for this long at a time, and lets it run for as long between.
const PAUSE: Duration = Duration::from_millis(1);

/// How long a pause waits for running goroutines to notice it, and stop.
const STRAGGLING: Duration = Duration::from_micros(50);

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
}

impl Runtime {
    pub(crate) fn gauges(&self) -> Gauges {
        let (mut thread_backed, mut thread_backed_waiting) = (0, 0);
        for_each_thread_backed(|seen| {
            thread_backed += usize::from(seen.runtime_id == self.id);
            thread_backed_waiting += usize::from(seen.runtime_id == self.id && seen.wait.is_some());
        });
        let _section = Section::enter();
        let (mut procs, mut machines) = (heap::vec(), heap::vec());
        procs.extend(self.active_procs().map(|p| ProcGauges {
            state: p.state(),
            thread: p.m.get().map(|m| m.tid()),
            queued: p.queued(),
            switches: p.switches.get(),
        }));
        machines.extend(self.idle.lock().machines.iter().filter_map(|m| m.gauges()));
        let (slots, stack_bytes) =
            if self.has_slots() { (self.pool().slots(), self.pool().stack_bytes(self.stack_bytes)) } else { (0, 0) };
        Gauges {
            goroutines: self.goroutines(),
            procs,
            machines,
            global_queue: self.priorities().map(|priority| self.global[priority].len()).sum(),
            thread_backed,
            thread_backed_waiting,
            slots,
            stack_bytes,
        }
    }
}

impl M {
    fn gauges(&self) -> Option<MachineGauges> {
        // An M learns that its P was taken only when it next enters the runtime.
        let p = self.p.get().filter(|p| p.m.get().is_some_and(|m| std::ptr::eq(&*m, self)));
        let state = match self.state() {
            MState::Unborn => return None,
            MState::Running if p.is_none() => MState::Detached,
            state => state,
        };
        let has_goroutine = self.current.get().is_some();
        Some(MachineGauges { tid: self.tid(), state, proc: p.map(|p| p.index), has_goroutine })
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
    /// None for a goroutine that has the thread to itself.
    slot: Option<Ref<G>>,
}

impl<'a> Sighting<'a> {
    fn unstarted(task: &'a Task, runtime_id: u32) -> Sighting<'a> {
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
                place: Place::OnThread(Whereabouts { tid, slot: None }),
                ..seen
            }),
        }
    });
}

/// A visit to the goroutines of a runtime with slots, in short stops of the world. It sees every goroutine that
/// lives throughout, and may see one twice. No slot is released while it lasts.
pub(crate) struct RollCall<'a> {
    runtime: &'a Runtime,
    /// The slots that are yet to be visited. None until the first pause.
    slots: Option<heap::Vec<Ref<G>>>,
    next_pause: Time,
}

impl<'a> RollCall<'a> {
    pub(crate) fn new(runtime: &'a Runtime) -> RollCall<'a> {
        // The control lock, which the first pause takes, publishes this to the monitor.
        runtime.pool().roll_calls.fetch_add(1, Relaxed);
        RollCall { runtime, slots: None, next_pause: Time::ZERO }
    }

    /// Visits some more goroutines, or returns false if none are left. `visit` runs with the world stopped.
    pub(crate) fn advance(&mut self, mut visit: impl FnMut(Sighting<'_>)) -> bool {
        if self.slots.as_ref().is_some_and(|slots| slots.is_empty()) {
            return false;
        }
        futex::sleep_until(self.next_pause);
        self.runtime.stop_the_world(|stopped| {
            let slots = self.slots.get_or_insert_with(|| {
                stopped.for_each_unstarted(|task| visit(Sighting::unstarted(task, self.runtime.id)));
                let mut slots = heap::vec();
                stopped.for_each_slot(|g| slots.push(g));
                slots
            });
            let start = Time::real();
            while let Some(g) = slots.pop() {
                while g != G::current() && g.fiber.is_on_cpu() && Time::real() < start + STRAGGLING {
                    std::hint::spin_loop();
                }
                stopped.look_at(g, &mut visit);
                if slots.len().is_multiple_of(64) && Time::real() > start + PAUSE {
                    break;
                }
            }
        });
        self.next_pause = Time::real() + PAUSE;
        true
    }

    /// Whether a goroutine that this roll call saw on a thread, or another in its slot, is on that thread now.
    pub(crate) fn is_still_there(&self, whereabouts: Whereabouts) -> bool {
        whereabouts.slot.is_none_or(|g| g.fiber.is_on_cpu() && g.m.get().is_some_and(|m| m.tid() == whereabouts.tid))
    }

    /// Has a later pause look again at a goroutine that this roll call saw on a thread.
    pub(crate) fn revisit(&mut self, whereabouts: Whereabouts) {
        self.slots.iter_mut().for_each(|slots| slots.extend(whereabouts.slot));
    }
}

impl Drop for RollCall<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire with which the monitor releases slots.
        self.runtime.pool().roll_calls.fetch_sub(1, Release);
    }
}

impl Stopped<'_> {
    fn for_each_unstarted(&self, mut visit: impl FnMut(&Task)) {
        let runtime = self.0;
        for priority in runtime.priorities() {
            for p in runtime.all_procs() {
                p.queues[priority].spawns.edit(|tasks| tasks.iter().for_each(|task| visit(&task)));
            }
            runtime.global[priority].injected.edit(|tasks| tasks.iter().for_each(|task| visit(&task)));
        }
        #[cfg(feature = "sim")]
        runtime.simulation().inspect(|simulation| simulation.for_each_unstarted(&mut visit));
        runtime.pool().postponed.edit(|postponed| {
            for runnable in postponed.iter() {
                if let Runnable::Start(task) = runnable {
                    visit(&task);
                }
            }
        });
    }

    /// Visits the goroutine in a slot, if there is one. It cannot end, because that takes a P.
    pub(crate) fn look_at(&self, g: Ref<G>, visit: impl FnOnce(Sighting<'_>)) {
        let Some(task) = g.task() else { return };
        let seen = Sighting { pinned: g.pinned.load(Relaxed), ..Sighting::unstarted(&task, self.0.id) };
        if g.fiber.is_on_cpu() {
            let state = if g.state() == GState::Blocking { GState::Blocking } else { GState::Running };
            let tid = g.m.get().map(|m| m.tid());
            let place = tid.map_or(Place::Unstarted, |tid| Place::OnThread(Whereabouts { tid, slot: Some(g) }));
            return visit(Sighting { state, tid, place, ..seen });
        }
        let state = match g.state() {
            // It has been given a slot, and waits for a guard.
            GState::Free => return visit(seen),
            state => state,
        };
        // SAFETY: the waiter of a G that is suspended in this state is on its stack, and nobody can resume it.
        let waiter = (state == GState::Waiting).then(|| unsafe { g.waiter.load(Relaxed).as_ref() }).flatten();
        // SAFETY: it is off its CPU, and nobody can resume it.
        let place = Place::Suspended { registers: unsafe { g.fiber.context() }.into(), stack: g.stack() };
        let wait = waiter.map(super::Waiter::blockage).map(|(wait, since)| (wait, self.0.now() - since));
        visit(Sighting { state, wait, place, ..seen });
    }
}
