//! The part of a census that looks at Ps, Ms and slots.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::census::{Gauges, MachineGauges, Place, ProcGauges, Sighting, Whereabouts};
use super::queue::Runnable;
use super::world::Stopped;
use super::{G, GState, M, MState, Runtime, Section, Task};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::thread::Tid;
use crate::sys::{futex, heap};

/// A roll call stops the world for this long at a time, and lets it run for as long between.
const PAUSE: Duration = Duration::from_millis(1);

/// How long a pause waits for running goroutines to notice it, and stop.
const STRAGGLING: Duration = Duration::from_micros(50);

impl Runtime {
    /// Whether `thread` is one of this scheduler's Ms.
    pub(crate) fn has_thread(&self, _: &Section, thread: Tid) -> bool {
        self.idle.lock().machines.iter().any(|m| m.state() != MState::Unborn && m.tid() == thread)
    }

    /// The caller must be inside the runtime.
    pub(super) fn add_gauges_to(&self, gauges: &mut Gauges) {
        let first_proc = gauges.procs.len();
        gauges.procs.extend(self.active_procs().map(|p| ProcGauges {
            state: p.state(),
            thread: p.m.get().map(|m| m.tid()),
            queued: p.queued(),
            switches: p.switches.get(),
        }));
        gauges.machines.extend(self.idle.lock().machines.iter().filter_map(|m| m.gauges(first_proc)));
        gauges.global_queue += self.priorities().map(|priority| self.global[priority].len()).sum::<usize>();
        if self.has_slots() {
            gauges.slots += self.pool().slots();
            gauges.stack_bytes += self.pool().stack_bytes(self.stack_bytes);
        }
    }
}

impl M {
    fn gauges(&self, first_proc: usize) -> Option<MachineGauges> {
        // An M learns that its P was taken only when it next enters the runtime.
        let p = self.p.get().filter(|p| p.m.get().is_some_and(|m| std::ptr::eq(&*m, self)));
        let state = match self.state() {
            MState::Unborn => return None,
            MState::Running if p.is_none() => MState::Detached,
            state => state,
        };
        let has_goroutine = self.current.get().is_some();
        let top = self.stack_top.load(Relaxed);
        // A frame may begin a little above the one that noted the top. The thread's control block is up there.
        let own_stack = top.saturating_sub(super::m::STACK_BYTES)..top + 1024;
        Some(MachineGauges { tid: self.tid(), state, proc: p.map(|p| first_proc + p.index), has_goroutine, own_stack })
    }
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
            let place = tid.map_or(Place::Unstarted, |tid| {
                Place::OnThread(Whereabouts { tid, stack_top: std::ptr::from_ref(&*g).addr(), slot: Some(g) })
            });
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
