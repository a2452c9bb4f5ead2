//! What runs next. This file has the whole order of choice, from top to bottom.
//!
//! The order prefers what is still in the cache, and what needs no new stack. Each preference could starve somebody, so
//! each has a bound. Maintenance comes about every 25 µs, and at least every 61 switches.
//!
//! | Who could starve | Bound | Where |
//! |---|---|---|
//! | Timers | They are fired at every maintenance | `maintenance::run` |
//! | Sockets | They are polled every 200 µs, and after every preemption | `maintenance::run` |
//! | The ring, behind goroutines that keep waking each other | Each lap allows those only so many turns | [`laps`] |
//! | A ring that is longer or slower than another P's | That P takes some over after two of its own laps | [`laps`] |
//! | The global queue, behind a ring that never empties | It joins the ring at every maintenance | [`take_overdue`] |
//! | New goroutines, behind such a ring | A turn every 61 switches | [`take_spawns_turn`] |
//! | Goroutines that used up their slice | One runs after each slice of other work | [`take_overdue`] |
//! | Old spawns, beneath new ones | Within 100 ms they get every other turn | [`spawns`] |
//! | A priority, behind a higher one | The monitor boosts it for a slice | `priority::ageing` |

#![forbid(unsafe_code)]

use std::time::Duration;

use super::fairness::LONGEST_STRIDE;
use super::{laps, maintenance, spawns, steal, submit};
use crate::sched::idle::{self, SearchResult};
use crate::sched::observe::gauges::MState;
use crate::sched::policy::{Policy, busy_poll, search, spawn_order};
use crate::sched::protocol::searchers::Queued;
use crate::sched::queue::{Runnable, Woken};
use crate::sched::{Priority, Section, Worker, sim};
use crate::sys::clock::Time;
use crate::sys::cpus;
use crate::sys::spin::spin_until;

/// The fraction of a slice after which a new goroutine has a turn, however few switches there have been.
const TURNS_PER_SLICE: u32 = 10;

/// Whether a choice begins with the goroutines that have waited too long. It does after each maintenance.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overdue {
    First,
    Skipped,
}

// On a goroutine's stack. Most choices end here, and switch straight from one goroutine to the next.

/// The next goroutine, if choosing it needs nothing beyond this P. Otherwise the scheduler loop must choose.
#[inline(always)]
pub(super) fn pick_quickly(worker: &Worker) -> Option<Runnable> {
    if maintenance::is_due(worker) || worker.scheduler().priorities.may_outrank_normal() {
        return None;
    }
    take_local(worker, Priority::Normal)
}

/// As [`pick_quickly`], after the end of a goroutine that the G at address `spawner` started.
#[inline(always)]
pub(super) fn pick_after_end(worker: &Worker, spawner: usize) -> Option<Runnable> {
    let queue = &worker.p().queues[Priority::Normal];
    let has_woken_parent = queue.ring.guess_next() as usize == spawner;
    if has_woken_parent
        && !maintenance::is_due(worker)
        && !worker.scheduler().priorities.may_outrank_normal()
        && Policy::SiblingsFirst.is_on()
        && worker.may_start()
        && let Some(sibling) = queue.spawns.pop_fresh_if(|task| task.spawner == spawner)
    {
        Policy::SiblingsFirst.count_on(&worker.m().counters);
        return Some(Runnable::Start(sibling));
    }
    pick_quickly(worker)
}

// On the M's own stack.

#[doc(alias = "findRunnable")]
pub(super) fn find_runnable(section: &Section, worker: &Worker) -> Result<Runnable, SearchResult> {
    let scheduler = worker.scheduler();
    if scheduler.idle.is_stopping() {
        return Err(SearchResult::NoWork);
    }
    if let Some(choice) = sim::choose(worker) {
        let runnable = choice.ok_or(SearchResult::NoWork)?;
        idle::stop_searching(worker);
        return Ok(runnable);
    }
    let mut overdue = Overdue::Skipped;
    if maintenance::is_due(worker) {
        maintenance::run(section, worker);
        overdue = Overdue::First;
    }
    if is_one_too_many(worker) {
        pass_work_on(section, worker);
        return Err(SearchResult::NoWork);
    }
    let runnable = choose(section, worker, overdue)?;
    if worker.m().state() == MState::Searching {
        idle::stop_searching(worker);
    } else if overdue == Overdue::First && worker.p().queues[Priority::Normal].has_surplus() {
        // Yields and timers add to the ring without telling anyone.
        idle::announce(scheduler, Queued::Locally);
    }
    Ok(runnable)
}

fn choose(section: &Section, worker: &Worker, overdue: Overdue) -> Result<Runnable, SearchResult> {
    let scheduler = worker.scheduler();

    // 1. What is queued already, on this P or globally.
    if let Some(runnable) = take_queued(section, worker, overdue) {
        return Ok(runnable);
    }

    // 2. What this P's batched calls and timers make runnable.
    if worker.p().batch.is_begun() {
        worker.p().batch.finish(section);
    }
    let now = Time::now();
    maintenance::fire_timers(worker, now);
    if let Some(runnable) = take_queued(section, worker, Overdue::Skipped) {
        return Ok(runnable);
    }

    // 3. What sockets make runnable.
    if scheduler.poller.wants_polling() {
        scheduler.poller.poll(section, now);
        if let Some(runnable) = take_queued(section, worker, Overdue::Skipped) {
            return Ok(runnable);
        }
    }

    // A plain thread that one of our goroutines has just woken is likely to send more work.
    let woke_thread = worker.local().woke_thread.take();
    if woke_thread || idle::other_busy_procs(worker) > 0 {
        idle::try_start_searching(worker);
    }
    let is_searching = worker.m().state() == MState::Searching;
    let give_up = now + search::spin();
    let mut result = SearchResult::NoWork;
    loop {
        // 4. Another P's work, unless enough Ms are looking for that already.
        if is_searching
            && let Some(runnable) = steal::steal(section, worker, Priority::Normal, search::steal_delay(), &mut result)
        {
            return Ok(runnable);
        }

        // 5. A goroutine that used up its slice.
        if let Some(runnable) = take_expired(worker, Priority::Normal) {
            return Ok(runnable);
        }

        // 6. A `Low` goroutine.
        if scheduler.priorities.are_in_use()
            && !worker.p().stall.is_overrun(worker.p().now.get())
            && let Some(runnable) = take_from_anywhere(section, worker, Priority::Low, Overdue::First)
        {
            return Ok(runnable);
        }

        // 7. There is nothing. Work may be about to come, and waiting a moment for it costs less than sleeping.
        if scheduler.poller.wants_polling() {
            return poll_before_sleeping(section, worker).ok_or(result);
        }
        let expects_work = woke_thread || idle::other_busy_procs(worker) > 0;
        if !is_searching || !expects_work || scheduler.idle.is_stopping() {
            return Err(result);
        }
        let has_global_work = || scheduler.global[Priority::Normal].has_unexpired();
        if woke_thread && !cpus::are_several() {
            worker.local().yield_budget.yield_cpu(|| has_global_work().into());
            maintenance::fire_timers(worker, Time::now());
            return take_queued(section, worker, Overdue::Skipped).ok_or(result);
        }
        let now = spin_until(Time::real() + search::LOOK_INTERVAL, has_global_work);
        maintenance::fire_timers(worker, now);
        if let Some(runnable) = take_queued(section, worker, Overdue::Skipped) {
            search::note_spin_paid();
            return Ok(runnable);
        }
        if now > give_up {
            return Err(result);
        }
    }
}

/// Step 1 of [`choose`].
fn take_queued(section: &Section, worker: &Worker, overdue: Overdue) -> Option<Runnable> {
    // 1a. A goroutine that outranks the `Normal` ones, wherever it is.
    if worker.scheduler().priorities.may_outrank_normal() {
        for priority in worker.p().priority.above_normal() {
            if let Some(runnable) = take_from_anywhere(section, worker, priority, overdue) {
                return Some(runnable);
            }
        }
    }
    take_nearby(worker, Priority::Normal, overdue)
}

/// The rest of step 1, for one priority.
fn take_nearby(worker: &Worker, priority: Priority, overdue: Overdue) -> Option<Runnable> {
    // 1b. One that has waited long enough to jump the queues.
    if overdue == Overdue::First
        && let Some(runnable) = take_overdue(worker, priority)
    {
        return Some(runnable);
    }
    // 1c. This P's own.
    if let Some(runnable) = take_local(worker, priority) {
        return Some(runnable);
    }
    // 1d. One that was woken from outside, and the others with it.
    if fetch_global(worker, priority)
        && let Some(g) = worker.pop(priority)
    {
        return Some(g.runnable());
    }
    // 1e. A new goroutine, though it needs a new slot: this P's newest, or else the oldest from outside.
    spawns::take_own(worker, priority).or_else(|| spawns::take_injected(worker, priority))
}

/// Steps 1, 4 and 5 for a priority other than `Normal`.
fn take_from_anywhere(section: &Section, worker: &Worker, priority: Priority, overdue: Overdue) -> Option<Runnable> {
    let runnable = take_nearby(worker, priority, overdue)
        .or_else(|| steal::steal(section, worker, priority, Duration::ZERO, &mut SearchResult::NoWork))
        .or_else(|| take_expired(worker, priority))?;
    worker.scheduler().priorities.count_out(priority);
    Some(runnable)
}

/// Step 1c: `next`, and then the newest spawn if it is a spawn's turn, and then the ring.
#[inline(always)]
#[doc(alias = "runqget")]
fn take_local(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let queue = &worker.p().queues[priority];
    if let Some(g) = worker.take_next(priority) {
        return Some(g.runnable());
    }
    if queue.spawns.len() > 0
        && is_turn_of_spawns(worker, priority)
        && let Some(task) = spawns::take_own(worker, priority)
    {
        return Some(task);
    }
    worker.pop(priority).map(Woken::runnable)
}

/// Starting a goroutine may cost memory, so those that have started go first as a rule.
#[inline]
fn is_turn_of_spawns(worker: &Worker, priority: Priority) -> bool {
    let has_started_work =
        worker.p().queues[priority].ring.backlog() > 0 || worker.scheduler().global[priority].has_woken();
    let local = worker.local();
    !has_started_work
        || local.fairness.take_spawn_credit()
        || spawn_order::alternates(worker.p().switches(), local.slots.has_vacated(), &worker.m().counters)
}

/// Step 1b: keeps the bounds in this file's table for the queues of one priority.
fn take_overdue(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let clock = &worker.local().fairness;
    let ring = &worker.p().queues[priority].ring;
    let ring_was_empty = ring.backlog() == 0;
    let has_fetched = fetch_global(worker, priority);
    laps::review(worker, priority);
    if ring.backlog() > 1 {
        // Somebody has joined the goroutine whose yield gave the credit.
        clock.credit_spawns(0);
    }
    let follows_overdue_spawn = spawns::review(worker, priority);
    let is_draining = spawns::is_draining(worker, priority);
    if is_draining {
        clock.maintain_soon();
    }

    // Each of the others may run long, so those just fetched go first, though not twice in a row.
    let is_passed_over = has_fetched && ring_was_empty && !clock.passed_over.get();
    clock.passed_over.set(is_passed_over);
    if is_passed_over {
        return None;
    }
    if clock.expired.take(worker.p().now.get(), worker.scheduler().time_slice)
        && let Some(runnable) = take_expired(worker, priority)
    {
        return Some(runnable);
    }
    if follows_overdue_spawn {
        return None;
    }
    if is_draining && worker.p().now.get() >= clock.ring_first_until.get() {
        return spawns::take_overdue(worker, priority);
    }
    take_spawns_turn(worker, priority)
}

/// A new goroutine, if it is time that one had a turn.
fn take_spawns_turn(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let clock = &worker.local().fairness;
    let now = worker.p().now.get();
    let (last_switches, last_time) = clock.last_turn.get();
    let switches = worker.p().switches() - last_switches;
    let is_due_by_count = switches + clock.stride.get() > LONGEST_STRIDE;
    // Goroutines may run long, so the time counts too. But the ring gets a goroutine in between any two turns.
    let is_due_by_time = switches > 1 && now - last_time > worker.scheduler().time_slice / TURNS_PER_SLICE;
    if !is_due_by_count && !is_due_by_time {
        return None;
    }
    clock.last_turn.set((worker.p().switches(), now));
    if spawns::is_draining(worker, priority) {
        return spawns::take_overdue(worker, priority);
    }
    spawns::take_injected(worker, priority).or_else(|| spawns::take_own(worker, priority))
}

/// Step 5: the goroutine that used up its slice longest ago.
fn take_expired(worker: &Worker, priority: Priority) -> Option<Runnable> {
    let p = worker.p();
    if p.stall.is_overrun(p.now.get()) {
        return None;
    }
    let g = worker.scheduler().global[priority].expired.pop()?;
    p.stall.expect_long_run(p.switches() + 1);
    worker.m().slice_hint.set_computing(worker.m().tid(), true);
    Some(Runnable::Resume(g))
}

/// Step 7, for an M that would sleep in the poller.
fn poll_before_sleeping(section: &Section, worker: &Worker) -> Option<Runnable> {
    let scheduler = worker.scheduler();
    let local = worker.local();
    if !local.busy_poll.is_worth_trying() {
        return None;
    }
    let mut found = None;
    for _ in 0..busy_poll::POLLS {
        if found.is_some() || !scheduler.poller.wants_polling() {
            break;
        }
        let gap_ends = Time::real() + busy_poll::GAP;
        local.yield_budget.yield_cpu(|| {
            let now = spin_until(gap_ends, || scheduler.global[Priority::Normal].has_unexpired());
            maintenance::fire_timers(worker, now);
            scheduler.poller.poll(section, now);
            worker.p().queued()
        });
        found = take_queued(section, worker, Overdue::Skipped);
    }
    local.busy_poll.record(found.is_some());
    found
}

// What the steps share.

/// Moves this P's share of the global queue to its ring. False if there was none.
#[inline]
#[doc(alias = "globrunqget")]
fn fetch_global(worker: &Worker, priority: Priority) -> bool {
    let scheduler = worker.scheduler();
    if !scheduler.global[priority].has_woken() {
        return false;
    }
    let mut moved = 0;
    scheduler.global[priority].fetch(worker.p().index, scheduler.procs.count(), |g| {
        submit::push_back(worker, g, priority);
        moved += 1;
    });
    if moved > 1 {
        // A searcher may have looked at both queues while they were in neither.
        idle::announce(scheduler, Queued::Locally);
    }
    moved > 0
}

// Two things that change the queues so that the order above gives the right answer.

/// For a yield that finds the ring empty: puts whatever else is runnable ahead of the caller. False if nothing is.
#[inline(never)]
pub(super) fn put_others_ahead(worker: &Worker, priority: Priority) -> bool {
    let queue = &worker.p().queues[priority];
    let global = &worker.scheduler().global[priority];
    let clock = &worker.local().fairness;
    fetch_global(worker, priority);
    if let Some(Runnable::Start(task)) = spawns::take_injected(worker, priority) {
        queue.spawns.push(task);
    }
    clock.credit_spawns(queue.spawns.len());
    // The caller may be waiting for something that a preempted goroutine holds.
    if queue.is_empty() && global.expired.len() > 0 {
        clock.put_expired_first();
        return true;
    }
    !queue.is_empty() || priority != Priority::Normal || worker.scheduler().priorities.may_outrank_normal()
}

/// Whether the limit on Ps in use leaves no room for this one. It first starts the goroutines that were spawned on it.
#[inline]
fn is_one_too_many(worker: &Worker) -> bool {
    let scheduler = worker.scheduler();
    scheduler.proc_limit.is_set()
        && scheduler.proc_limit.is_reached_by(idle::other_busy_procs(worker))
        && worker.p().queues[Priority::Normal].spawns.len() == 0
        && scheduler.priorities.allow(Policy::ProcLimit)
}

/// Leaves the P with no work. None is stranded: a P that is in use takes a last look when it stops, and so does the
/// monitor when it lifts the limit.
fn pass_work_on(section: &Section, worker: &Worker) {
    worker.p().batch.finish(section);
    maintenance::fire_timers(worker, Time::now());
    let queue = &worker.p().queues[Priority::Normal];
    if !queue.is_empty() {
        worker.scheduler().global[Priority::Normal].push_all(worker.p().index, queue.drain_started());
    }
}
