//! Making and dismissing threads. The steward makes them, so that none inherits what a goroutine did to its own.
//!
//! At `max_threads`, work queues. But a goroutine that has started may hold the lock that all the blocked ones want. So
//! if every thread stays blocked, more are made, and those have no [`StartPermit`].

#![forbid(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::lists::{Locked, Spare, lock};
use super::{last_look, world};
use crate::sched::{M, Scheduler, SchedulerRef, Worker};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Stable;
use crate::sys::text::report;

/// How long a spare thread waits to be needed.
const SPARE_LIFETIME: Duration = Duration::from_secs(1);

/// How long every thread must have been blocked before one is made past the limit.
const ALL_BLOCKED: Duration = Duration::from_secs(1);

/// How long after a thread could not be made, or was not allowed, the next attempt is.
const RETRY: Duration = Duration::from_millis(10);

/// Whether an M may start goroutines. One without it only finishes what others started. It is written under the idle lock.
pub(crate) struct StartPermit(AtomicBool);

impl StartPermit {
    pub(crate) fn new() -> StartPermit {
        StartPermit(AtomicBool::new(true))
    }

    #[inline(always)]
    pub(crate) fn is_granted(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self, is_granted: bool) {
        self.0.store(is_granted, Relaxed);
    }
}

/// Grants the permit to an M that was made past the limit, if enough threads have exited since.
#[inline]
pub(crate) fn renew_start_permit(worker: &Worker) {
    if !worker.may_start() {
        let lists = lock(worker.scheduler());
        worker.m().start_permit.set(!lists.is_past_thread_limit());
    }
}

/// Starts a scheduler's first M, so that it never lacks one.
pub(crate) fn start_first(scheduler: &SchedulerRef) -> io::Result<()> {
    let mut lists = lock(scheduler);
    let m = lists.alloc_m();
    lists.spare.push(Spare { m, since: Time::now() });
    drop(lists);
    m.start_thread(scheduler.clone())
}

/// Takes back an M whose thread is exiting.
pub(crate) fn free_m(scheduler: &Scheduler, m: Stable<M>) {
    lock(scheduler).free_m(m);
}

/// Has every thread exit.
pub(crate) fn dismiss_all(scheduler: &Scheduler) {
    close(&mut lock(scheduler));
}

/// Has every thread exit, if all are idle. It is one step, since an M whose nap ended after the look would be missed.
pub(crate) fn dismiss_all_if_idle(scheduler: &Scheduler) -> bool {
    let mut lists = lock(scheduler);
    let is_idle = world::is_all_idle(scheduler, &lists);
    if is_idle {
        close(&mut lists);
    }
    is_idle
}

fn close(lists: &mut Locked<'_>) {
    lists.is_closed = true;
    while let Some(m) = lists.take_sleeper() {
        lists.dismiss(m);
    }
}

/// The steward's notes on making threads.
#[derive(Default)]
pub(crate) struct ThreadSupply {
    retry_at: Time,
    /// When it last looked for threads that have long been spare.
    looked_at: Time,
    has_reported_failure: bool,
    has_reported_limit: bool,
}

impl ThreadSupply {
    /// Makes a thread for each P that needs one, and dismisses those that have long been spare. Returns when to do
    /// so again.
    pub(crate) fn tend(&mut self, scheduler: &SchedulerRef, now: Time) -> Time {
        while self.retry_at <= now
            && let Some(m) = self.alloc_m_if_needed(scheduler, now)
        {
            if let Err(error) = m.start_thread(scheduler.clone()) {
                self.recover(scheduler, m, &error);
                self.retry_at = now + RETRY;
            }
        }
        let is_still_short = !lock(scheduler).needing_thread.is_empty();
        let retry_at = if is_still_short { now + RETRY } else { Time::NEVER };
        // Finding the oldest means a look at them all, so that is not done at every visit.
        let may_look_at = self.looked_at + SPARE_LIFETIME / 10;
        if now < may_look_at {
            return retry_at.min(may_look_at);
        }
        self.looked_at = now;
        retry_at.min(dismiss_old_spares(scheduler, now))
    }

    /// A new M, which has been offered the first P that needs one.
    #[doc(alias = "newm")]
    fn alloc_m_if_needed(&mut self, scheduler: &Scheduler, now: Time) -> Option<Stable<M>> {
        let max_threads = scheduler.runtime.config().max_threads;
        let mut lists = lock(scheduler);
        let p = lists.needing_thread.front()?;
        let short_since = lists.short_since?;
        let is_at_limit = lists.threads >= max_threads;
        if is_at_limit {
            if now - short_since < ALL_BLOCKED || !has_started_work(scheduler) {
                return None;
            }
            if !std::mem::replace(&mut self.has_reported_limit, true) {
                report(format_args!(
                    "all {max_threads} threads have been blocked for a second. Going past `max_threads` for goroutines \
                     that have already started, since one of them may hold what the others wait for",
                ));
            }
        }
        lists.needing_thread.pop_front();
        if lists.needing_thread.is_empty() && !is_at_limit {
            lists.short_since = None;
        }
        let m = lists.alloc_m();
        lists.offer_to_search(m, p);
        Some(m)
    }

    /// Takes back an M for which no thread could be made, and the P that it was offered.
    fn recover(&mut self, scheduler: &Scheduler, m: Stable<M>, error: &io::Error) {
        let mut lists = lock(scheduler);
        if let Some(p) = m.sleeper.offer.take() {
            scheduler.idle.searchers.remove_searcher();
            lists.assign_thread(p);
        }
        lists.free_m(m);
        let threads = lists.threads;
        drop(lists);
        last_look(scheduler);
        if !std::mem::replace(&mut self.has_reported_failure, true) {
            report(format_args!(
                "cannot start another thread (os error {}), with {threads} running. Goroutines wait until one comes \
                 free. The limit is on threads (`ulimit -u`, pids.max, kernel.threads-max) or on address space",
                error.raw_os_error().unwrap_or(0),
            ));
        }
    }
}

/// Whether any queue holds a goroutine that has started.
fn has_started_work(scheduler: &Scheduler) -> bool {
    scheduler.priorities.in_use().any(|priority| {
        let global = &scheduler.global[priority];
        global.has_woken()
            || global.expired.len() > 0
            || scheduler.procs.active().any(|p| !p.queues[priority].ring.is_empty())
    })
}

/// Returns when the next will be old.
fn dismiss_old_spares(scheduler: &Scheduler, now: Time) -> Time {
    let mut lists = lock(scheduler);
    for spare in std::mem::replace(&mut lists.spare, heap::vec()) {
        // One thread stays, so that a scheduler can always run something.
        if now - spare.since >= SPARE_LIFETIME && lists.threads > 1 {
            lists.dismiss(spare.m);
        } else {
            lists.spare.push(spare);
        }
    }
    let oldest = lists.spare.iter().map(|spare| spare.since).min().filter(|_| lists.threads > 1);
    oldest.map_or(Time::NEVER, |since| since + SPARE_LIFETIME)
}
