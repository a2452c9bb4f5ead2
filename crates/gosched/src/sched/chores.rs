//! What a P does every so often between goroutines: timers, sockets, and a turn for every queue that could starve.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::protocol::ring::Mark;
use super::protocol::searchers::Queued;
use super::queue::{RING_SLOTS, Runnable};
use super::{GState, P, Priority, Section, Worker, probe};
use crate::sys::clock::Time;

/// The most switches between two looks at the global queue. A prime, so as not to fall in step with a program's cycle.
const GLOBAL_INTERVAL: u64 = 61;

/// Reading the clock costs as much as a switch, so the number of switches between chores adapts to come this close.
const CHORES_INTERVAL: Duration = Duration::from_micros(25);

/// How often a busy P polls sockets.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The fraction of a slice for which goroutines that wake each other may keep the ring waiting.
const CHAINS_PER_SLICE: u32 = 50;

/// How often a busy P hands its free slots to the pool, where they age.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// When each chore is next due, in switches or in time.
#[repr(C)]
pub(super) struct Schedule {
    chores_at: Cell<u64>,
    /// How many new goroutines may go ahead of the ring.
    spawn_credit: Cell<u32>,
    stride: Cell<u64>,
    /// When queues last had their turn.
    turn: Cell<(u64, Time)>,
    shard: Cell<usize>,
    spawns_passed_over: Cell<bool>,
    /// The ring as it was at a time.
    ring_seen: Cell<Option<(Mark, usize, Time)>>,
    /// The oldest spawn, as it was a slice before `oldest_at`.
    oldest_id: Cell<u64>,
    oldest_at: Cell<Time>,
    expired_at: Cell<Time>,
    poll_at: Cell<Time>,
    flush_at: Cell<Time>,
}

impl Schedule {
    pub(super) fn new() -> Schedule {
        Schedule {
            chores_at: Cell::new(0),
            spawn_credit: Cell::new(0),
            stride: Cell::new(GLOBAL_INTERVAL),
            turn: Cell::default(),
            shard: Cell::new(0),
            spawns_passed_over: Cell::new(false),
            ring_seen: Cell::new(None),
            oldest_id: Cell::new(0),
            oldest_at: Cell::default(),
            expired_at: Cell::default(),
            poll_at: Cell::default(),
            flush_at: Cell::default(),
        }
    }

    pub(super) fn hasten(&self) {
        self.chores_at.set(0);
    }

    /// Has the next choice go to a goroutine that used up its slice.
    pub(super) fn favour_expired(&self) {
        self.expired_at.set(Time::ZERO);
        self.hasten();
    }

    /// Starts a slice for those that were kept waiting by a goroutine that is now being preempted.
    pub(super) fn restart(&self, p: &P, now: Time) {
        let slice = p.runtime.time_slice;
        self.turn.set((p.switches.get(), now));
        self.expired_at.set(now + slice);
        self.oldest_at.set(now + slice);
        self.poll_at.set(Time::ZERO);
        self.hasten();
    }

    /// Lets the goroutines that have just been spawned all start before the ring has its next turn.
    pub(super) fn credit_spawns(&self, spawns: usize) {
        self.spawn_credit.set(spawns.min(RING_SLOTS) as u32);
    }

    #[inline]
    pub(super) fn take_spawn_credit(&self) -> bool {
        self.spawn_credit.get().checked_sub(1).map(|left| self.spawn_credit.set(left)).is_some()
    }
}

/// Whether `due` has come. If so, moves it one `interval` on.
fn has_come(due: &Cell<Time>, now: Time, interval: Duration) -> bool {
    let come = due.get() <= now;
    if come {
        due.set(now + interval);
    }
    come
}

impl Section {
    /// Lets other goroutines run first, among them those whose sockets have become ready.
    pub(crate) fn poll_and_yield(&self) {
        let Some(worker) = self.worker() else { return };
        let schedule = &worker.private().schedule;
        schedule.poll_at.set(Time::ZERO);
        schedule.hasten();
        self.yield_now();
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn chores_are_due(self) -> bool {
        self.p.switches.get() >= self.private().schedule.chores_at.get()
    }

    /// Does the chores that concern every priority.
    pub(super) fn do_chores(self, section: &Section) {
        let (schedule, runtime, now) = (&self.private().schedule, self.runtime(), Time::now());
        let stride = match now - self.p.now.get() {
            elapsed if elapsed > 2 * CHORES_INTERVAL => schedule.stride.get().div_ceil(4),
            elapsed if elapsed < CHORES_INTERVAL => (2 * schedule.stride.get()).min(GLOBAL_INTERVAL),
            _ => schedule.stride.get(),
        };
        schedule.stride.set(stride);
        schedule.chores_at.set(self.p.switches.get() + stride);
        if self.p.batch.is_due(now) {
            self.p.batch.finish(section);
        }
        self.fire_timers(now);
        if !self.m.may_start.load(Relaxed) && runtime.idle.lock().threads <= runtime.max_threads {
            self.m.may_start.store(true, Relaxed);
        }
        if runtime.poller.wants_polling() && has_come(&schedule.poll_at, now, POLL_INTERVAL) {
            runtime.poller.poll(section, now);
        }
        if has_come(&schedule.flush_at, now, FLUSH_INTERVAL) {
            runtime.pool().flush(&self.private().slots, now);
        }
    }

    /// Notes the time, and queues the goroutines whose timers it makes due.
    pub(super) fn fire_timers(self, now: Time) {
        let runtime = self.runtime();
        self.p.now.set(now);
        let fired = self.p.timers.fire(now, |g| {
            g.set_state(GState::Runnable);
            probe::readied(self, Runnable::Resume(g));
            self.push_back(g, runtime.ranking.count_in(Runnable::Resume(g)));
        });
        if fired > 1 {
            runtime.announce(Queued::Locally);
        }
    }

    /// Looks after the queues of one priority, and returns a goroutine that has waited long enough to jump them.
    pub(super) fn take_overdue(self, priority: Priority) -> Option<Runnable> {
        let (schedule, now, slice) = (&self.private().schedule, self.p.now.get(), self.runtime().time_slice);
        self.end_long_chain(priority, now, slice / CHAINS_PER_SLICE);
        let (last_switches, last_time) = schedule.turn.get();
        let switches = self.p.switches.get() - last_switches;
        // By the clock too, since goroutines may run long, but never twice running.
        if switches + schedule.stride.get() > GLOBAL_INTERVAL || (switches > 1 && now - last_time > slice / 10) {
            schedule.turn.set((self.p.switches.get(), now));
            if let Some(runnable) = self.take_turn(priority) {
                return Some(runnable);
            }
        }
        let expired = || has_come(&schedule.expired_at, now, slice).then(|| self.take_expired(priority))?;
        expired().or_else(|| has_come(&schedule.oldest_at, now, slice).then(|| self.take_buried_spawn(priority))?)
    }

    /// Sends `next` to the back if the ring has not moved for `limit`.
    fn end_long_chain(self, priority: Priority, now: Time, limit: Duration) {
        let (seen, queue) = (&self.private().schedule.ring_seen, &self.p.queues[priority]);
        match seen.get() {
            Some((oldest, level, since)) if level == priority as usize && queue.ring.still_holds(oldest) => {
                if now - since >= limit
                    && let Some(g) = queue.take_next()
                {
                    self.push_back(g, priority);
                }
            }
            _ => seen.set((queue.ring.backlog() > 0).then(|| (queue.ring.mark(), priority as usize, now))),
        }
    }

    /// The global queue's turn, and then a new goroutine's.
    fn take_turn(self, priority: Priority) -> Option<Runnable> {
        let (schedule, global) = (&self.private().schedule, &self.runtime().global[priority]);
        if let Some(shard) = global.occupied_shard(schedule.shard.get() + 1) {
            schedule.shard.set(shard);
            let ring_was_empty = self.p.queues[priority].ring.backlog() == 0;
            if !self.fetch_global(priority, shard) {
                // The ring is full. Running one from here instead will make it overflow, and so rotate.
                return global.edit_shard(shard, |shard| shard.pop_front()).map(Runnable::Resume);
            }
            // A new goroutine may run long, so those just fetched go first, though not twice running.
            if ring_was_empty && !schedule.spawns_passed_over.replace(true) {
                return None;
            }
        }
        schedule.spawns_passed_over.set(false);
        self.take_injected(priority).or_else(|| self.take_spawn(priority))
    }

    /// The oldest spawn, if newer ones have kept it waiting for a whole slice.
    fn take_buried_spawn(self, priority: Priority) -> Option<Runnable> {
        let (oldest_id, spawns) = (&self.private().schedule.oldest_id, &self.p.queues[priority].spawns);
        if spawns.len() == 0 || !self.m.may_start.load(Relaxed) {
            return None;
        }
        spawns.edit(|tasks| {
            let buried = if tasks.front()?.id() == oldest_id.get() { tasks.pop_front() } else { None };
            oldest_id.set(tasks.front().map_or(0, |task| task.id()));
            buried.map(Runnable::Start)
        })
    }
}
