//! Making and dismissing threads. The monitor makes them, so that none inherits what a goroutine did to its own.

use std::sync::Arc;
use std::time::Duration;

use super::Round;
use crate::sched::idle::Calls;
use crate::sched::{M, P, Runtime};
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::text::report;

/// How long a spare thread waits to be needed.
const SPARE_LIFETIME: Duration = Duration::from_secs(1);

/// How long every thread must have been blocked before one is made past the limit.
const GRIDLOCK: Duration = Duration::from_secs(1);

/// How long after a failure to make a thread the next attempt is.
const RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Threads {
    retry_at: Time,
    dismiss_at: Time,
    reported_failure: bool,
    reported_gridlock: bool,
}

impl Threads {
    pub(super) fn tend(&mut self, runtime: &Arc<Runtime>, round: &mut Round) {
        while self.retry_at <= round.now
            && let Some(m) = self.conceive(runtime, round.now)
        {
            self.launch(runtime, m, round.now);
        }
        // Finding the oldest means a look at them all, so not at every round.
        if self.dismiss_at <= round.now {
            self.dismiss_at = round.now + SPARE_LIFETIME / 10;
            dismiss_old_spares(runtime, round.now);
        }
    }

    /// A new M, offered the first P that waits for one, if the limit allows.
    fn conceive(&mut self, runtime: &Runtime, now: Time) -> Option<Ref<M>> {
        let mut idle = runtime.idle.lock();
        let (p, short_since) = idle.unstaffed.front().zip(idle.short_since)?;
        let past_limit = idle.threads >= runtime.max_threads;
        if past_limit {
            // One that has started may hold the lock that all the blocked ones want. A new one cannot.
            let has_started_work = runtime.priorities().any(|priority| {
                let global = &runtime.global[priority];
                let queued_on = |p: Ref<P>| !p.queues[priority].ring.is_empty();
                global.has_woken() || global.expired.len() > 0 || runtime.active_procs().any(queued_on)
            });
            if now - short_since < GRIDLOCK || !has_started_work {
                return None;
            }
            if !std::mem::replace(&mut self.reported_gridlock, true) {
                report(format_args!(
                    "all {} threads have been blocked for a second. Going past `max_threads` for goroutines that have \
                     already started, since one of them may hold what the others wait for",
                    runtime.max_threads,
                ));
            }
        }
        idle.unstaffed.pop_front();
        if idle.unstaffed.is_empty() && !past_limit {
            idle.short_since = None;
        }
        let m = idle.conceive(runtime);
        let mut calls = Calls::default();
        idle.offer_to_search(m, p, &mut calls);
        drop(idle);
        calls.make(runtime);
        Some(m)
    }

    #[doc(alias = "newm")]
    fn launch(&mut self, runtime: &Arc<Runtime>, m: Ref<M>, now: Time) {
        let Err(error) = m.launch(runtime.clone()) else { return };
        let (mut idle, mut calls) = (runtime.idle.lock(), Calls::default());
        if let Some(p) = m.offer.take() {
            runtime.searchers.remove_searcher();
            idle.staff(p, &mut calls);
        }
        idle.bury(m);
        let threads = idle.threads;
        drop(idle);
        calls.make(runtime);
        runtime.last_look();
        self.retry_at = now + RETRY;
        if !std::mem::replace(&mut self.reported_failure, true) {
            report(format_args!(
                "cannot start another thread (os error {}), with {threads} running. Goroutines wait until one comes \
                 free. The limit is on threads (`ulimit -u`, pids.max, kernel.threads-max) or on address space",
                error.raw_os_error().unwrap_or(0),
            ));
        }
    }
}

fn dismiss_old_spares(runtime: &Runtime, now: Time) {
    let (mut idle, mut calls) = (runtime.idle.lock(), heap::vec());
    for spare in std::mem::replace(&mut idle.spare, heap::vec()) {
        // One thread stays, so that a runtime can always run something.
        if now - spare.since >= SPARE_LIFETIME && idle.threads > 1 {
            calls.push(idle.dismiss(spare.m));
        } else {
            idle.spare.push(spare);
        }
    }
    drop(idle);
    calls.into_iter().for_each(|calls| calls.make(runtime));
}

/// Has every thread exit.
pub(super) fn close(runtime: &Runtime) {
    let mut idle = runtime.idle.lock();
    idle.closed = true;
    while let Some(m) = idle.take_sleeper() {
        idle.dismiss(m).make(runtime);
    }
}
