//! What a P does every so often between goroutines: firing timers, polling sockets, and handing in its free slots.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::fairness::LONGEST_STRIDE;
use super::submit;
use crate::sched::policy::Policy;
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::Runnable;
use crate::sched::{Priority, Section, Worker, idle, solo};
use crate::sys::clock::Time;

/// Reading the clock costs as much as a switch, so maintenance is due by a count of switches, which adapts to come this
/// close in time.
const INTERVAL: Duration = Duration::from_micros(25);

/// How often a busy P polls sockets. A poll costs a system call, which this keeps under one part in 500 of its time.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// How often a busy P hands its free slots to the pool, where they age.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// How often a busy P counts the stacks.
const COUNT_INTERVAL: Duration = Duration::from_millis(20);

#[inline(always)]
pub(super) fn is_due(worker: &Worker) -> bool {
    worker.p().switches() >= worker.local().fairness.maintenance_at.get()
}

pub(super) fn run(section: &Section, worker: &Worker) {
    let scheduler = worker.scheduler();
    let clock = &worker.local().fairness;
    let now = Time::now();
    set_next_due(worker, now);
    if worker.p().batch.is_due(now) {
        worker.p().batch.finish(section);
    }
    if is_running_fired_timers(worker) {
        worker.p().now.set(now);
    } else {
        fire_timers(worker, now);
    }
    idle::threads::renew_start_permit(worker);
    // An M that has just woken in the poller has all the news already.
    let has_news = || now - scheduler.poller.last_poll() < 2 * INTERVAL;
    if scheduler.poller.wants_polling() && clock.poll.take(now, POLL_INTERVAL) && !has_news() {
        scheduler.poller.poll(section, now);
    }
    solo::consider(worker, now);
    if clock.count_stacks.take(now, COUNT_INTERVAL) {
        worker.local().lookahead.note_stacks(scheduler.stacks.slots());
    }
    if clock.flush.take(now, FLUSH_INTERVAL) {
        scheduler.stacks.flush(&worker.local().slots, now);
    }
}

/// Whether the ring ends with the last batch of timers, and will outlast the next maintenance. The next batch can then
/// wait without losing its place, and its stacks will still be in the cache when it runs.
fn is_running_fired_timers(worker: &Worker) -> bool {
    let ring = &worker.p().queues[Priority::Normal].ring;
    ring.backlog() as u64 > LONGEST_STRIDE
        && ring.mark() == worker.local().lookahead.last_fired.get()
        && !worker.scheduler().priorities.are_in_use()
        && Policy::Prefetch.is_on()
}

fn set_next_due(worker: &Worker, now: Time) {
    let clock = &worker.local().fairness;
    let elapsed = now - worker.p().now.get();
    if elapsed > 2 * INTERVAL {
        clock.stride.set(clock.stride.get().div_ceil(4));
    } else if elapsed < INTERVAL {
        clock.stride.set((2 * clock.stride.get()).min(LONGEST_STRIDE));
    }
    clock.maintenance_at.set(worker.p().switches() + clock.stride.get());
}

/// Notes the time, and queues the goroutines whose timers it makes due.
pub(super) fn fire_timers(worker: &Worker, now: Time) {
    worker.p().now.set(now);
    let fired = worker.p().timers.fire(now, |g| {
        let priority = submit::make_runnable(worker.scheduler(), Some(worker), Runnable::Resume(g));
        submit::push_back(worker, g, priority);
    });
    if fired > 1 {
        worker.local().lookahead.last_fired.set(worker.p().queues[Priority::Normal].ring.mark());
        idle::announce(worker.scheduler(), Queued::Locally);
    }
}
