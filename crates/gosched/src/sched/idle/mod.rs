//! Ms and Ps with nothing to do: putting them to sleep, waking them for work, and handing a P from one M to another.
//!
//! An M that runs out of work puts its P on the idle list and sleeps *beside* it, no longer than that P's first timer.
//! An M with no P to watch is *spare*. A P that has work when no M is asleep *needs a thread*, until the steward has
//! made one or some M has come free.
//!
//! | File | Job |
//! |---|---|
//! | this one | Waking an M for new work, and handing off a P |
//! | `lists` | The lists, behind a lock that only this folder takes |
//! | `park` | An M going to sleep, and waking with a P |
//! | `rest` | Letting the monitor sleep while the Ps are idle, or nearly so |
//! | `threads` | Making and dismissing threads, within `max_threads` |
//! | `world` | What the monitor, the steward and a stop of the world do to the lists |

mod lists;
pub(super) mod park;
pub(super) mod rest;
pub(super) mod threads;
pub(super) mod world;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use crossbeam_utils::CachePadded;

use self::lists::{Lists, lock};
use super::observe::counters::{self, Count};
use super::observe::events;
use super::observe::gauges::MState;
use super::protocol::searchers::{Counts, Queued, Searchers};
use super::{M, P, Priority, Scheduler, Worker};
use crate::sys::pointer::Stable;
use crate::sys::spin::SpinLock;

pub(crate) struct IdleSet {
    /// Set while the world is being stopped, when no P may leave the idle list. Written under the lock.
    is_stopping: AtomicBool,
    /// Whether the monitor wants a call about work that no P is free for. It sets this, and the first caller clears it.
    is_monitor_listening: AtomicBool,
    searchers: CachePadded<Searchers>,
    lists: CachePadded<SpinLock<Lists>>,
}

/// Why a search for work came to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SearchResult {
    NoWork,
    /// Other Ps have a surplus now and then, but run it before stealing would pay.
    OwnersKeepUp,
}

/// Which goroutines a last look is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    All,
    /// Neither `Low` ones nor those that used up their slice, which a P declines while it is overrun.
    Prompt,
}

impl IdleSet {
    pub(super) fn new() -> IdleSet {
        IdleSet {
            is_stopping: AtomicBool::new(false),
            is_monitor_listening: AtomicBool::new(false),
            searchers: CachePadded::new(Searchers::new()),
            lists: CachePadded::new(SpinLock::new(Lists::new())),
        }
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// For the monitor, which must look at the queues afterwards.
    pub(super) fn start_listening(&self) {
        self.is_monitor_listening.store(true, Relaxed);
        // Pairs with the fence in `Searchers::announce`: either the monitor sees the work, or the submitter calls it.
        fence(SeqCst);
    }

    /// False if the monitor was not listening, or has been called since.
    pub(super) fn stop_listening(&self) -> bool {
        self.is_monitor_listening.load(Relaxed) && self.is_monitor_listening.swap(false, Relaxed)
    }

    /// How many Ps are idle and how many Ms are searching, as of a moment ago.
    #[inline]
    pub(super) fn counts(&self) -> Counts {
        self.searchers.counts()
    }
}

/// Follows every addition to a queue that the adder does not expect to run itself.
#[inline]
pub(super) fn announce(scheduler: &Scheduler, queued: Queued) {
    if scheduler.idle.searchers.announce(queued) {
        wake_one(scheduler);
    } else if scheduler.idle.is_monitor_listening.load(Relaxed) {
        call_monitor(scheduler);
    }
}

/// Wakes the monitor if no P is free, since the work may be stuck behind a computation.
#[cold]
fn call_monitor(scheduler: &Scheduler) {
    let counts = scheduler.idle.counts();
    if counts.idle() + counts.searching() == 0 && scheduler.idle.stop_listening() {
        scheduler.monitor.wake();
    }
}

/// Wakes an M if there is work that nobody is searching for. Every M that stops searching or napping owes this, and so
/// does whoever makes a P idle.
pub(super) fn last_look(scheduler: &Scheduler) {
    last_look_for(scheduler, Wanted::All);
}

fn last_look_for(scheduler: &Scheduler, wanted: Wanted) {
    let has_work = |queued| {
        if queued == Queued::Locally {
            counters::count(Count::LastLooks);
        }
        scheduler.priorities.in_use().any(|priority| match (queued, wanted) {
            (_, Wanted::Prompt) if priority == Priority::Low => false,
            (Queued::Globally, Wanted::All) => !scheduler.global[priority].is_empty(),
            (Queued::Globally, Wanted::Prompt) => scheduler.global[priority].has_unexpired(),
            (Queued::Locally, _) => scheduler.procs.active().any(|p| p.queues[priority].has_surplus()),
        })
    };
    if scheduler.idle.searchers.last_look(has_work) {
        wake_one(scheduler);
    }
}

/// Sets an idle P searching, unless another already is or enough are in use.
#[inline(never)]
#[doc(alias = "wakep")]
fn wake_one(scheduler: &Scheduler) {
    if scheduler.proc_limit.is_reached_by(scheduler.idle.counts().busy(scheduler.procs.count())) {
        return;
    }
    let mut lists = lock(scheduler);
    if scheduler.idle.counts().need_searcher(Queued::Globally)
        && !scheduler.idle.is_stopping()
        && let Some(index) = lists.best_idle_p()
    {
        let p = lists.take_idle_p(index);
        lists.assign_thread(p);
    }
}

/// Counts an M that has run out of work as searching, unless it already is or enough others are.
pub(super) fn try_start_searching(worker: &Worker) {
    let scheduler = worker.scheduler();
    if worker.m().state() != MState::Searching && scheduler.idle.searchers.try_add_searcher(scheduler.procs.count()) {
        worker.m().set_state(MState::Searching);
    }
}

/// For an M that has found work.
pub(super) fn stop_searching(worker: &Worker) {
    if worker.m().state() == MState::Searching {
        worker.m().set_state(MState::Running);
        worker.scheduler().idle.searchers.remove_searcher();
        last_look(worker.scheduler());
    }
}

/// How many other Ps are doing more than searching.
pub(super) fn other_busy_procs(worker: &Worker) -> usize {
    let scheduler = worker.scheduler();
    let busy = scheduler.idle.counts().busy(scheduler.procs.count());
    busy.saturating_sub(usize::from(worker.m().state() != MState::Searching))
}

/// Finds a home for a P that its M can no longer use.
#[doc(alias = "handoffp")]
pub(super) fn hand_off(p: Stable<P>) {
    let scheduler = p.scheduler;
    p.m.set(None);
    events::stopped(|| Some(p));
    let mut lists = lock(&scheduler);
    let needs_m = p.has_work_or_timers() || scheduler.poller.wants_polling();
    if needs_m && !scheduler.idle.is_stopping() {
        lists.assign_thread(p);
    } else {
        lists.put_idle_p(p, None);
    }
    drop(lists);
    last_look(&scheduler);
}

/// Hands off the caller's own P.
pub(super) fn give_up_p(worker: Worker) {
    let p = worker.p_pointer();
    worker.m().unbind(p);
    worker.m().set_state(MState::Detached);
    hand_off(p);
}

/// Gives the caller's P to the M that is waiting for it, to run its pinned goroutine.
#[doc(alias = "startlockedm")]
pub(super) fn pass_p_to(worker: Worker, owner: Stable<M>) {
    let p = worker.p_pointer();
    worker.m().unbind(p);
    lock(&p.scheduler).offer(owner, p);
}

/// A P for an M that has come back from a call without one.
#[doc(alias = "exitsyscall")]
pub(super) fn reacquire(scheduler: &Scheduler) -> Option<Stable<P>> {
    let mut lists = lock(scheduler);
    if scheduler.idle.is_stopping() {
        return None;
    }
    lists.short_since = None;
    if let Some(p) = lists.take_p_needing_thread() {
        return Some(p);
    }
    // Taking a P that no M sleeps beside leaves the others' timers watched.
    let unwatched = lists.procs.iter().rposition(|idle| idle.sleeper.is_none());
    let index = unwatched.or(lists.best_idle_p())?;
    Some(lists.take_idle_p(index))
}
