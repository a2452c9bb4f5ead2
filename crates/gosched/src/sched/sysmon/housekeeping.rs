//! The monitor's slow duties: giving memory back, following the CPU count, shutting down, and upper layers' patrols.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::Round;
use crate::sched::family::Family;
use crate::sched::idle::Idle;
use crate::sched::{MAX_PROCS, Runtime, Section};
use crate::sys::clock::Time;
use crate::sys::spin::SpinLock;
use crate::sys::{cpus, heap};

/// Also the longest that the monitor rests.
const INTERVAL: Duration = Duration::from_secs(1);

/// A duty of an upper layer. It runs on each runtime's monitor, inside a section, at least once a second, and returns
/// the time at which it wants to run again if that is sooner. It may stop the world.
pub(crate) type Patrol = fn(&Runtime, &Section, Time) -> Time;

static PATROLS: SpinLock<heap::Vec<Patrol>> = SpinLock::new(heap::vec());

pub(crate) fn add_patrol(_: &Section, patrol: Patrol) {
    PATROLS.lock().push(patrol);
}

pub(super) struct Housekeeping {
    due: Time,
    /// Whether the pool has work in hand, and so needs tending at every round.
    pool_is_busy: bool,
    patrols_due: Time,
}

impl Housekeeping {
    pub(super) fn new() -> Housekeeping {
        let due = Time::after(INTERVAL);
        Housekeeping { due, pool_is_busy: false, patrols_due: due }
    }

    /// Says whether the runtime has finished, and nothing can refer to it any more.
    pub(super) fn tend(&mut self, runtime: &Runtime, round: &mut Round) -> bool {
        let (now, pool) = (round.now, runtime.pool());
        // Acquire pairs with the release in `Hold::drop`.
        let is_abandoned = || runtime.holds.load(Acquire) == 0 && runtime.goroutines() == 0;
        let (due, abandoned) = (self.due <= now, is_abandoned());
        if due || abandoned {
            flush_idle_procs(runtime, &runtime.idle.lock(), now);
        }
        if due {
            self.due = now + INTERVAL;
            self.patrols_due = now;
            trim(runtime);
            follow_cpus(runtime);
        }
        if due || abandoned || self.pool_is_busy || pool.has_chores() {
            self.pool_is_busy = pool.tend(runtime, now, abandoned);
        }
        round.busy |= self.pool_is_busy;
        round.again_by(self.due);
        // A slot's destructors can spawn, so ask again once the last slot has gone. Acquire pairs with the release in
        // `Section::wake_slowly`.
        let finished = abandoned && pool.slots() == 0 && is_abandoned();
        round.busy |= finished;
        finished && runtime.visitors.load(Acquire) == 0 && runtime.idle.lock().procs.len() == runtime.procs()
    }

    pub(super) fn patrol(&mut self, runtime: &Runtime, section: &Section, round: &mut Round) {
        if self.patrols_due <= round.now {
            let patrols = (0..).map_while(|index| PATROLS.lock().get(index).copied());
            self.patrols_due = patrols.map(|patrol| patrol(runtime, section, round.now)).fold(Time::NEVER, Time::min);
        }
        round.again_by(self.patrols_due);
    }
}

/// Moves idle Ps' free slots to the pool, where they age.
pub(in crate::sched) fn flush_idle_procs(runtime: &Runtime, idle: &Idle, now: Time) {
    for idle in &idle.procs {
        // SAFETY: the P is idle, and the caller's reference shows that it holds the idle lock.
        runtime.pool().flush(&unsafe { idle.p.private() }.slots, now);
    }
}

fn trim(runtime: &Runtime) {
    for priority in runtime.priorities() {
        runtime.global[priority].trim();
        runtime.all_procs().for_each(|p| p.queues[priority].spawns.edit(|tasks| tasks.trim()));
    }
    runtime.all_procs().for_each(|p| p.timers.trim());
}

fn follow_cpus(runtime: &Runtime) {
    let procs = match runtime.family {
        Family::First(_) if runtime.follows_cpus.load(Relaxed) => cpus::available().min(MAX_PROCS),
        Family::First(_) => return,
        Family::Sibling(_) => runtime.procs_of_sibling(),
    };
    if procs != runtime.procs() {
        runtime.while_stopped(|_| runtime.resize(procs));
    }
}
