//! Guessing who holds a lock of std's.
//!
//! Such a lock records no holder, and taking a free one calls nothing of ours. But its guard is a pointer to it, and lives
//! on the holder's stack. So the holder is among the goroutines that mention the lock's address and do not wait for it.
//! Others may mention it too, such as those that are yet to lock it, and [`Likelihood`] chooses among them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::stack::{Frame, Mentions};
use super::{Dump, Goroutine};
use crate::GoroutineId;
use crate::sched::observe::view::Place;
use crate::sched::observe::walk::GoroutineWalk;
use crate::sched::registry;
use crate::sys::heap;

/// A lock that has been waited for less long has probably changed hands by the time that we look.
const LONG: Duration = Duration::from_millis(100);

/// The lock that each goroutine is parked on, by its address.
pub(super) type Awaited = HashMap<GoroutineId, usize>;

pub(super) fn awaited_locks(dump: &Dump) -> Awaited {
    let lock_of = |&(id, word): &(u64, usize)| {
        let goroutine = dump.get(GoroutineId::from_u64(id))?;
        let frame = goroutine.stack().iter().find(|frame| frame.is_a_locks_wait())?;
        // The writers of std's `RwLock` wait on its second word.
        let offset = if frame.last_name() == Some("write_contended") { size_of::<u32>() } else { 0 };
        // `parking_lot` has each waiter wait on a word of its own, which says nothing of the lock.
        let is_stds = frame.last_name()?.ends_with("_contended");
        if is_stds { Some((goroutine.id(), word - offset)) } else { None }
    };
    crate::futex::sleepers().iter().filter_map(lock_of).collect()
}

/// How much speaks for a goroutine's being the holder, strongest evidence first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likelihood {
    /// A lock stays held for long above all when its holder is stuck on another.
    waits_for_a_lock: bool,
    /// A goroutine that has started the waiters mentions the lock because it gave it to them.
    is_no_parent: bool,
    /// Goroutines that have come the same way cannot all hold one lock, so probably none of them does.
    has_unique_stack: bool,
    mentions: usize,
    wait_time: Option<Duration>,
}

/// The probable holder of each lock that has been waited for for long, if there is any candidate.
pub(super) fn guess(dump: &Dump, awaited: &Awaited) -> HashMap<usize, GoroutineId> {
    let waiters = || awaited.iter().filter_map(|(&id, &lock)| Some((dump.get(id)?, lock)));
    let locks = waiters().filter(|(waiter, _)| waiter.wait_time() >= Some(LONG)).map(|(_, lock)| lock);
    let locks = HashSet::<_>::from_iter(locks);
    if locks.is_empty() {
        return HashMap::new();
    }
    let parents = HashSet::<_>::from_iter(waiters().map(|(waiter, lock)| (lock, waiter.parent())));
    let mut candidates = count_mentions(dump, Mentions::of(locks.into_iter().collect()));
    candidates.retain(|(lock, id), _| awaited.get(id) != Some(lock));
    let candidates = || candidates.iter().filter_map(|(&(lock, id), &mentions)| Some((lock, dump.get(id)?, mentions)));
    let stack_of = |goroutine: &Goroutine| goroutine.stack().as_ptr();
    let mut with_stack = HashMap::<_, usize>::new();
    for (lock, goroutine, _) in candidates() {
        *with_stack.entry((lock, stack_of(goroutine))).or_default() += 1;
    }
    let mut ranked = Vec::from_iter(candidates().map(|(lock, goroutine, mentions)| {
        let likelihood = Likelihood {
            waits_for_a_lock: awaited.contains_key(&goroutine.id()) && goroutine.wait_time() >= Some(LONG),
            is_no_parent: !parents.contains(&(lock, Some(goroutine.id()))),
            has_unique_stack: with_stack[&(lock, stack_of(goroutine))] == 1,
            mentions,
            wait_time: goroutine.wait_time(),
        };
        (likelihood, lock, goroutine.id())
    }));
    ranked.sort_unstable();
    // The likeliest comes last, and so stays.
    ranked.into_iter().map(|(_, lock, id)| (lock, id)).collect()
}

/// How often each goroutine mentions each lock.
fn count_mentions(dump: &Dump, mut mentions: Mentions) -> HashMap<(usize, GoroutineId), usize> {
    // The caller has the addresses on its stack because it is looking for them.
    let caller = crate::id();
    let mut found = heap::vec();
    let mut on_threads = heap::vec();
    for scheduler in registry::schedulers().filter(|scheduler| !scheduler.runtime().is_simulated()) {
        let mut walk = GoroutineWalk::new(&scheduler);
        while walk.advance(|seen| {
            let id = GoroutineId::from_u64(seen.task.id());
            match seen.place {
                _ if Some(id) == caller => {}
                Place::OnThread(thread) => on_threads.push((id, thread)),
                // SAFETY: the stack stays as it is during the visit.
                ref place => unsafe { mentions.on_suspended_stack(place, |lock| found.push((lock, id))) },
            }
        }) {}
    }
    for (id, thread) in on_threads {
        mentions.on_sleeping_thread(thread, |lock| found.push((lock, id)));
    }
    let mut by_stack = HashMap::<*const Frame, Vec<usize>>::new();
    for goroutine in dump.goroutines() {
        let named = by_stack.entry(goroutine.stack().as_ptr()).or_insert_with(|| {
            let calls = goroutine.stack().iter().filter(|frame| !frame.is_inlined);
            calls.flat_map(|frame| mentions.in_code_of(frame).to_vec()).collect()
        });
        found.extend(named.iter().map(|&lock| (lock, goroutine.id())));
    }
    let mut counts = HashMap::new();
    for mention in found {
        *counts.entry(mention).or_default() += 1;
    }
    counts
}
