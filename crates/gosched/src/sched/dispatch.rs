//! Switching between goroutines, and the two loops that everything runs in: each slot's and each M's.
//!
//! A goroutine that stops usually picks its successor and switches straight to it. Anything slower, or that needs
//! more stack, it leaves to the scheduler loop, so that a parked goroutine has dirtied no more stack than it needs.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use super::queue::Runnable;
use super::{G, GState, M, MState, Priority, Section, StackClass, Task, Worker, id_shortage, probe, registry};
use crate::slot::Fiber;
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;

impl Section {
    /// Runs other goroutines until the caller is resumed. It must already be queued, or have published a waiter.
    #[inline(always)]
    #[doc(alias = "gopark", alias = "schedule")]
    pub(super) fn switch_away(&self, worker: Worker) {
        let handed_over = worker.p.queues[Priority::Normal].ring.has_next();
        self.switch_to(worker, self.successor(worker), handed_over);
    }

    #[inline(always)]
    fn successor(&self, worker: Worker) -> Option<Runnable> {
        if self.g().pinned.load(Relaxed) { None } else { worker.pick_quickly() }
    }

    #[inline(always)]
    fn switch_to(&self, worker: Worker, next: Option<Runnable>, handed_over: bool) {
        let target = match next {
            Some(Runnable::Resume(g)) if g == self.g() => return worker.begin_running(g, Priority::Normal),
            Some(Runnable::Resume(g)) => g,
            Some(Runnable::Start(task)) => match worker.take_cached_slot(task) {
                Some(g) => g,
                None => return self.switch_to_scheduler(worker.m, next),
            },
            None => return self.switch_to_scheduler(worker.m, None),
        };
        // Waiting here for it to leave another CPU could deadlock: that CPU may be waiting for us to leave ours.
        if target.pinned.load(Relaxed) || !target.fiber.try_take() {
            return self.switch_to_scheduler(worker.m, Some(Runnable::Resume(target)));
        }
        let (successor, depth) = (target.address(), target.fiber.depth());
        self.run(worker, target, Priority::Normal);
        // Changing the thread pointer waits for every outstanding cache miss, so start now on those of a later switch.
        // A stage of a pipeline will hand over to the same goroutine again, and others will go on round the ring.
        let ring = &worker.p.queues[Priority::Normal].ring;
        Fiber::prefetch(if handed_over { successor } else { ring.guess(2) as usize }, depth);
    }

    /// Switches to a goroutine whose fiber the caller has taken.
    #[inline(always)]
    #[doc(alias = "execute", alias = "gogo")]
    fn run(&self, worker: Worker, g: Ref<G>, priority: Priority) {
        g.m.set(Some(worker.m));
        worker.m.current.set(Some(g));
        worker.begin_running(g, priority);
        // SAFETY: a section belongs to the running G, and the caller has taken the other.
        unsafe { self.g().fiber.switch(&g.fiber) };
    }

    #[inline(never)]
    #[doc(alias = "mcall")]
    pub(super) fn switch_to_scheduler(&self, m: Ref<M>, deferred: Option<Runnable>) {
        m.private.deferred.set(deferred);
        m.current.set(None);
        probe::stopped(|| m.p.get());
        if let Some(scheduler) = m.private.scheduler.get() {
            // SAFETY: a section belongs to the running G, and this thread's own stack is suspended while it runs.
            unsafe { self.g().fiber.switch(&scheduler.fiber) };
        }
    }

    /// Lets other goroutines run first. Says whether there were any.
    #[inline(always)]
    #[doc(alias = "Gosched")]
    pub(crate) fn yield_now(&self) -> bool {
        #[cfg(feature = "sim")]
        if self.simulate_yield() {
            return true;
        }
        let Some(worker) = self.worker() else { return false };
        let (runtime, g) = (worker.runtime(), self.g());
        let priority = runtime.ranking.priority_of(g);
        let queue = &worker.p.queues[priority];
        if queue.ring.backlog() == 0 && !worker.let_others_ahead(priority) {
            // A loop of yields still has to fire timers and poll sockets, so it counts as switching.
            worker.p.switches.add(1);
            if !worker.chores_are_due() {
                return false;
            }
        }
        g.set_state(GState::Runnable);
        worker.push_back(g, runtime.ranking.count_in(Runnable::Resume(g)));
        self.switch_to(worker, self.successor(worker), false);
        true
    }

    /// Counts the calling goroutine as ended. It may still run destructors, but no longer has an identity.
    #[inline]
    pub(crate) fn end_goroutine(&self) {
        if let (None, Some(task)) = (self.worker(), self.g().task()) {
            registry::unlist_thread_backed(&task, self);
        }
        self.g().set_task(None);
        // Pairs with the acquire in `Runtime::goroutines`.
        fence(Release);
        match (self.worker(), self.g().runtime()) {
            (Some(worker), _) => worker.p.ended.add(1),
            (None, Some(runtime)) => runtime.count_thread_ended(),
            (None, None) => {}
        }
    }
}

impl Worker {
    #[inline(always)]
    fn begin_running(self, g: Ref<G>, priority: Priority) {
        self.p.switches.add(1);
        self.p.running_at.store(priority as u8, Relaxed);
        g.set_state(GState::Running);
        probe::running(self.p, g);
    }

    /// For a yield that finds the ring empty: puts whatever else is runnable ahead, and says whether anything is.
    #[inline(never)]
    fn let_others_ahead(self, priority: Priority) -> bool {
        let (queue, global) = (&self.p.queues[priority], &self.runtime().global[priority]);
        let schedule = &self.private().schedule;
        if let Some(shard) = global.occupied_shard(self.p.index) {
            self.fetch_global(priority, shard);
        }
        if let Some(Runnable::Start(task)) = self.take_injected(priority) {
            queue.spawns.push(task);
        }
        schedule.credit_spawns(queue.spawns.len());
        // The caller may be waiting for something that a preempted goroutine holds.
        let only_expired = queue.is_empty() && global.expired.len() > 0;
        if only_expired {
            schedule.favour_expired();
        }
        only_expired || !queue.is_empty() || priority != Priority::Normal || self.runtime().ranking.overrides_normal()
    }

    #[inline]
    fn take_cached_slot(self, task: Ref<Task>) -> Option<Ref<G>> {
        let g = (task.stack == StackClass::DEFAULT).then(|| self.private().slots.pop())??;
        g.set_task(Some(task));
        Some(g)
    }

    /// When a goroutine's end has woken its parent, and the parent has more children waiting, it would most likely
    /// run only to wait for those. So they go first, in this slot, with no switch at all.
    #[inline]
    fn take_sibling(self, spawner: usize) -> Option<Runnable> {
        let queue = &self.p.queues[Priority::Normal];
        let worthwhile = queue.ring.guess_next() as usize == spawner
            && !self.chores_are_due()
            && !self.runtime().ranking.is_in_use();
        if !worthwhile || !self.m.may_start.load(Relaxed) {
            return None;
        }
        queue.spawns.pop_newest_if(|task| task.spawner == spawner).map(Runnable::Start)
    }
}

/// What every slot runs: one goroutine after another, as a pool's thread runs jobs.
#[doc(alias = "goexit")]
pub(super) extern "C" fn slot_loop() -> ! {
    let section = Section::inherited();
    crate::slot::Template::begin_slot();
    #[cfg(feature = "sim")]
    super::simulated::run_slot(&section);
    let g = section.g();
    let earlier_shortage = id_shortage::last();
    loop {
        let Some(task) = g.task() else { retire(&section) };
        let spawner = task.spawner;
        probe::starting(&task);
        // SAFETY: the task was spawned once, and this slot is the one that it was given to.
        unsafe { (task.body)(task.as_ptr(), &section) };
        if id_shortage::last() != earlier_shortage {
            stop_after_shortage(&section);
        }
        let worker = goroutine_worker(&section);
        let next =
            if worker.unpin_at_end(g) { None } else { worker.take_sibling(spawner).or_else(|| worker.pick_quickly()) };
        match next {
            Some(Runnable::Start(task)) if task.stack == g.stack_class.get() => {
                g.set_task(Some(task));
                worker.begin_running(g, Priority::Normal);
            }
            _ => {
                g.set_state(GState::Free);
                worker.runtime().pool().give_back(&worker.private().slots, g, worker.p.now.get());
                section.switch_to(worker, next, true);
            }
        }
    }
}

#[inline(always)]
fn goroutine_worker(section: &Section) -> Worker {
    section.worker().unwrap_or_else(|| super::process::end_forked_goroutine())
}

/// Takes the calling slot out of use, as [`id_shortage`] explains. Its goroutine has ended.
#[cold]
#[inline(never)]
fn stop_after_shortage(section: &Section) -> ! {
    if id_shortage::caller_has_unusable_id() {
        let worker = goroutine_worker(section);
        let g = section.g();
        id_shortage::discard_unused_stack();
        worker.unpin_at_end(g);
        g.set_state(GState::Free);
        worker.runtime().pool().set_aside(g);
        section.switch_to_scheduler(worker.m, None);
    }
    retire(section)
}

/// Ends the calling slot, which has no goroutine to run.
#[cold]
fn retire(section: &Section) -> ! {
    let template = goroutine_worker(section).runtime().pool().template();
    let place = || (goroutine_worker(section).p, goroutine_worker(section).p.switches.get());
    let mut started_at = place();
    // SAFETY: the slot never runs a goroutine after this.
    section.outside(|| unsafe { template.run_destructors() });
    // A `malloc` other than glibc's keeps state in each thread that calls it, which only its destructor lets go of. A
    // switch may allocate, so the destructors must have had a turn after the last one.
    while started_at != place() {
        started_at = place();
        // SAFETY: as above.
        section.outside(|| unsafe { template.run_late_destructors() });
    }
    let worker = goroutine_worker(section);
    let g = section.g();
    worker.unpin_at_end(g);
    g.set_state(GState::Free);
    // SAFETY: nothing here belongs to one thread.
    unsafe { super::with_host_locals(|| worker.runtime().pool().bury(g)) };
    section.switch_to_scheduler(worker.m, None);
    unreachable!("a retired slot was resumed")
}

/// What every M runs, on its own stack, until its thread should exit.
#[doc(alias = "mstart", alias = "g0")]
pub(super) fn scheduler_loop(m: Ref<M>, section: &Section) {
    // Whoever made the thread has offered it a P, or listed it as spare.
    let mut alive = m.sleep(section, Time::NEVER, false);
    while alive {
        alive = match section.worker() {
            _ if m.private.tainted.get() => {
                section.worker().into_iter().for_each(Worker::hand_off);
                false
            }
            _ if m.private.pinned.get().is_some() => {
                let (worker, g) = m.wait_for_pinned(section);
                resume(section, worker, g);
                true
            }
            None => m.sleep_as_spare(section),
            Some(worker) => match m.private.deferred.take().map_or_else(|| worker.find_runnable(section), Ok) {
                Ok(runnable) => {
                    dispatch(section, worker, runnable);
                    true
                }
                Err(lull) => worker.sleep_with_p(section, lull),
            },
        };
    }
    m.set_state(MState::Unborn);
}

fn dispatch(section: &Section, worker: Worker, runnable: Runnable) {
    let (pool, private) = (worker.runtime().pool(), worker.private());
    if matches!(runnable, Runnable::Start(_)) && private.slots.is_empty() {
        private.spawn_end.note_shortage(worker.p.ended.get());
    }
    let g = match runnable {
        Runnable::Resume(g) => g,
        Runnable::Start(task) => match pool.take(&private.slots, task.stack, worker.p.runtime) {
            Ok(g) => {
                g.set_task(Some(task));
                g
            }
            Err(error) => return pool.postpone(runnable, &error),
        },
    };
    if g.pinned.load(Relaxed) { worker.pass_p_to_pinned(g) } else { resume(section, worker, g) }
}

fn resume(section: &Section, worker: Worker, g: Ref<G>) {
    let runtime = worker.runtime();
    worker.m.unblock_signals();
    match runtime.pool().take_fiber(g) {
        Ok(()) => section.run(worker, g, runtime.ranking.priority_of(g)),
        Err(error) => runtime.pool().postpone(Runnable::Resume(g), &error),
    }
}
