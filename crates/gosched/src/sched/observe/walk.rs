//! Looking at each of a scheduler's Ps, Ms and goroutines.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::gauges::{Gauges, MState, ProcGauges, ThreadGauges};
use super::view::{GoroutineView, OnThread, Place};
use crate::sched::idle::world;
use crate::sched::queue::Runnable;
use crate::sched::runtime::stop_the_world::{Stopped, stop_the_world};
use crate::sched::stacks::pool::KeepSlots;
use crate::sched::{G, GState, M, Scheduler, Section, Task, sim, stackless};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;
use crate::sys::thread::Tid;
use crate::sys::{futex, heap};

/// A walk stops the world for this long at a time, and lets it run for as long between.
const PAUSE: Duration = Duration::from_millis(1);

/// How long a pause waits for running goroutines to notice it, and stop.
const WAIT_FOR_RUNNING: Duration = Duration::from_micros(50);

/// The caller must be inside the runtime.
pub(in crate::sched) fn add_gauges_to(scheduler: &Scheduler, gauges: &mut Gauges) {
    let first_proc = gauges.procs.len();
    gauges.procs.extend(scheduler.procs.active().map(|p| ProcGauges {
        state: p.state(),
        thread: p.m.get().map(|m| m.tid()),
        queued: p.queued(),
        switches: p.switches(),
    }));
    world::for_each_m(scheduler, |m| gauges.threads.extend(gauges_of(m, first_proc)));
    gauges.global_queue +=
        scheduler.priorities.in_use().map(|priority| scheduler.global[priority].len()).sum::<usize>();
    gauges.slots += scheduler.stacks.slots();
    gauges.stack_bytes += scheduler.stacks.stack_bytes(scheduler.runtime.config());
}

/// None for an M that has no thread.
fn gauges_of(m: Stable<M>, first_proc: usize) -> Option<ThreadGauges> {
    // An M learns that its P was taken only when it next enters the runtime.
    let p = m.p.get().filter(|p| p.m.get() == Some(m));
    let state = match m.state() {
        MState::Unused => return None,
        MState::Running if p.is_none() => MState::Detached,
        state => state,
    };
    let proc = p.map(|p| first_proc + p.index);
    Some(ThreadGauges { tid: m.tid(), state, proc, has_goroutine: m.current.get().is_some(), own_stack: m.own_stack() })
}

/// Adds the scheduler's monitor, its steward and its Ms, some of which may have yet to start.
pub(crate) fn list_threads(scheduler: &Scheduler, _: &Section, into: &mut heap::Vec<Tid>) {
    into.extend(scheduler.monitor.thread());
    into.extend(scheduler.steward.thread());
    world::for_each_m(scheduler, |m| {
        if m.state() != MState::Unused {
            into.push(m.tid());
        }
    });
}

/// A visit to a scheduler's goroutines, in short stops of the world. It sees every goroutine that lives throughout, and
/// may see one twice.
pub(crate) struct GoroutineWalk<'a> {
    scheduler: &'a Scheduler,
    _keep_slots: KeepSlots<'a>,
    /// The slots that are yet to be visited. None until the first pause.
    slots: Option<heap::Vec<Stable<G>>>,
    next_pause: Time,
}

impl<'a> GoroutineWalk<'a> {
    pub(crate) fn new(scheduler: &'a Scheduler) -> GoroutineWalk<'a> {
        GoroutineWalk { scheduler, _keep_slots: scheduler.stacks.keep_slots(), slots: None, next_pause: Time::ZERO }
    }

    /// Visits some more goroutines, or returns false if none are left. `visit` runs with the world stopped.
    pub(crate) fn advance(&mut self, mut visit: impl FnMut(GoroutineView<'_>)) -> bool {
        if self.slots.as_ref().is_some_and(|slots| slots.is_empty()) {
            return false;
        }
        futex::sleep_until(self.next_pause);
        stop_the_world(self.scheduler, |stopped| {
            let slots = self.slots.get_or_insert_with(|| {
                let runtime_id = self.scheduler.runtime.id();
                for_each_unstarted(stopped, |task| visit(GoroutineView::unstarted(task, runtime_id)));
                let mut slots = heap::vec();
                let polling = look_at_stackless(stopped, &mut visit);
                self.scheduler.stacks.for_each(|g| {
                    if polling.binary_search(&g.address()).is_err() {
                        slots.push(g);
                    }
                });
                slots
            });
            let start = Time::real();
            while let Some(g) = slots.pop() {
                while g != G::current() && g.fiber.is_on_cpu() && Time::real() < start + WAIT_FOR_RUNNING {
                    std::hint::spin_loop();
                }
                look_at(stopped, g, &mut visit);
                if slots.len().is_multiple_of(64) && Time::real() > start + PAUSE {
                    break;
                }
            }
        });
        self.next_pause = Time::real() + PAUSE;
        true
    }

    /// Whether a goroutine that this walk saw on a thread, or another in its slot, is on that thread now.
    pub(crate) fn is_still_there(&self, seen: OnThread) -> bool {
        seen.slot.is_none_or(|g| g.fiber.is_on_cpu() && g.m.get().is_some_and(|m| m.tid() == seen.tid))
    }

    /// Has a later pause look again at a goroutine that this walk saw on a thread.
    pub(crate) fn revisit(&mut self, seen: OnThread) {
        if let Some(slots) = &mut self.slots {
            slots.extend(seen.slot);
        }
    }
}

/// Visits every stackless goroutine at once, since one may have left its slot by a later pause. Returns the addresses of
/// the Gs that they are on, in order.
fn look_at_stackless(stopped: &Stopped<'_>, mut visit: impl FnMut(GoroutineView<'_>)) -> heap::Vec<usize> {
    let mut polling = heap::vec();
    stackless::list::for_each(&Section::enter(), Some(stopped.scheduler().number()), |view, g| match g {
        Some(g) => {
            polling.push(g.address());
            look_at(stopped, g, &mut visit);
        }
        None => visit(view),
    });
    polling.sort_unstable();
    polling
}

fn for_each_unstarted(stopped: &Stopped<'_>, mut visit: impl FnMut(&Task)) {
    let scheduler = stopped.scheduler();
    let mut visit_all = |tasks: &mut heap::Deque<crate::sched::queue::Unstarted>| {
        for task in tasks.iter() {
            visit(&task);
        }
    };
    for priority in scheduler.priorities.in_use() {
        for p in scheduler.procs.all() {
            p.queues[priority].spawns.edit(&mut visit_all);
        }
        scheduler.global[priority].injected.edit(&mut visit_all);
    }
    sim::for_each_unstarted(scheduler, &mut visit);
    scheduler.stacks.for_each_postponed(|runnable| {
        if let Runnable::Start(task) = runnable {
            visit(&task);
        }
    });
}

/// Visits the goroutine in a slot, if there is one.
fn look_at(stopped: &Stopped<'_>, g: Stable<G>, visit: impl FnOnce(GoroutineView<'_>)) {
    let scheduler = stopped.scheduler();
    let Some(task) = g.task() else { return };
    // SAFETY: the goroutine cannot end, because that takes a P.
    let task = unsafe { task.get() };
    let view = GoroutineView { pinned: g.is_pinned(), ..GoroutineView::unstarted(task, scheduler.runtime.id()) };
    if g.fiber.is_on_cpu() {
        let state = if g.state() == GState::Blocking { GState::Blocking } else { GState::Running };
        let tid = g.m.get().map(|m| m.tid());
        let place = match tid {
            Some(tid) => Place::OnThread(OnThread { tid, stack_top: g.address(), slot: Some(g) }),
            None => Place::Unstarted,
        };
        return visit(GoroutineView { state, tid, place, ..view });
    }
    let state = g.state();
    if state == GState::Free {
        // It has been given a slot, and waits for a guard.
        return visit(view);
    }
    // SAFETY: the waiter of a G that is suspended in this state is on its stack, and nobody can resume it.
    let waiter = if state == GState::Waiting { unsafe { g.waiter.load(Relaxed).as_ref() } } else { None };
    let wait = waiter.map(|waiter| (*waiter.wait(), scheduler.now() - waiter.since()));
    // SAFETY: it is off its CPU, and nobody can resume it.
    let place = Place::Suspended { registers: unsafe { g.fiber.context() }.into(), stack: g.stack() };
    visit(GoroutineView { state, wait, place, ..view });
}
