//! Making goroutines runnable, from a P or from anywhere else.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::probe::{self, Count};
use super::protocol::searchers::Queued;
use super::queue::{GlobalQueue, Runnable};
use super::{G, GState, Priority, Runtime, Section, Task, Worker};
use crate::sys::pointer::Ref;

impl Section {
    /// Makes a parked goroutine runnable.
    #[inline(never)]
    pub(super) fn wake(&self, g: Ref<G>) {
        #[cfg(feature = "sim")]
        if self.simulate_wake(g) {
            return;
        }
        // Having last run on our M shows that it is our runtime's, without a look at its second cache line.
        let is_ours = |worker: &Worker| {
            g.m.get() == Some(worker.m) || (worker.p.friction.add(1), g.runtime() == Some(worker.p.runtime)).1
        };
        match self.worker().filter(is_ours) {
            Some(worker) if !worker.runtime().ranking.is_in_use() => worker.ready(g, Priority::Normal),
            _ => self.wake_slowly(g),
        }
    }

    #[inline(never)]
    fn wake_slowly(&self, g: Ref<G>) {
        let Some(runtime) = g.runtime() else { return };
        match self.worker().filter(|worker| worker.p.runtime == runtime) {
            Some(worker) => {
                let priority = runtime.ranking.count_in(Runnable::Resume(g));
                worker.ready(g, priority);
                self.defer_to(worker, priority);
            }
            None => {
                // Once queued, the goroutine may end and take its runtime with it before we have finished.
                runtime.visitors.fetch_add(1, Relaxed);
                g.set_state(GState::Runnable);
                runtime.inject(Runnable::Resume(g));
                // Release pairs with the acquire with which the monitor shuts the runtime down.
                runtime.visitors.fetch_sub(1, Release);
            }
        }
    }

    /// Queues a new goroutine.
    ///
    /// # Safety
    /// The task must be new, and stay valid until its body has ended it. The runtime must have slots, and the caller
    /// must be one of its goroutines or have a [`Hold`](super::Hold) on it.
    #[inline]
    pub(crate) unsafe fn spawn(&self, runtime: &Runtime, task: Ref<Task>) {
        #[cfg(feature = "sim")]
        if self.simulate_spawn(runtime, task) {
            return;
        }
        runtime.ranking.notice(task.priority());
        match self.worker().filter(|worker| std::ptr::eq(worker.runtime(), runtime)) {
            Some(worker) if !runtime.ranking.is_in_use() => worker.spawn(task, Priority::Normal),
            worker => self.spawn_slowly(runtime, task, worker),
        }
    }

    #[inline(never)]
    fn spawn_slowly(&self, runtime: &Runtime, task: Ref<Task>, worker: Option<Worker>) {
        let Some(worker) = worker else {
            runtime.admit(&task);
            return runtime.inject(Runnable::Start(task));
        };
        let priority = runtime.ranking.count_in(Runnable::Start(task));
        worker.spawn(task, priority);
        self.defer_to(worker, priority);
    }
}

impl Runtime {
    /// Puts a goroutine on the global queue.
    #[doc(alias = "globrunqput")]
    pub(super) fn inject(&self, runnable: Runnable) {
        probe::readied_globally(runnable);
        let priority = self.ranking.count_in(runnable);
        let global = &self.global[priority];
        match runnable {
            Runnable::Resume(g) => global.edit_shard(GlobalQueue::OUTSIDE, |shard| shard.push_back(g)),
            Runnable::Start(task) => global.injected.push(task),
        }
        self.announce(Queued::Globally);
        if self.ranking.is_in_use() && priority > Priority::Low && self.searchers.counts().idle() == 0 {
            // It may outrank a running goroutine.
            self.monitor.wake();
        }
    }

    /// Follows every addition to a queue that the adder does not expect to run itself.
    #[inline]
    pub(super) fn announce(&self, queued: Queued) {
        if self.searchers.announce(queued) {
            self.recruit();
        }
    }

    /// Owed by every M that stops searching or dozing, or makes a P idle.
    pub(super) fn last_look(&self) {
        self.last_look_for(true);
    }

    /// The same, for an M whose P may have declined goroutines that are `Low` or have used up their slice.
    pub(super) fn last_look_for(&self, wants_long_runners: bool) {
        let has_work = |queued| {
            (queued == Queued::Locally).then(|| probe::count(Count::LastLooks));
            self.priorities().any(|priority| match (queued, wants_long_runners) {
                (_, false) if priority == Priority::Low => false,
                (Queued::Globally, true) => !self.global[priority].is_empty(),
                (Queued::Globally, false) => self.global[priority].has_prompt_work(),
                (Queued::Locally, _) => self.active_procs().any(|p| p.queues[priority].has_surplus()),
            })
        };
        if self.searchers.last_look(has_work) {
            self.recruit();
        }
    }

    /// Whether any queue that belongs to no P holds a goroutine.
    pub(super) fn has_global_work(&self) -> bool {
        self.priorities().any(|priority| !self.global[priority].is_empty())
    }
}
