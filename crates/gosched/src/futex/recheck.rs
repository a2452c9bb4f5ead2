//! Noticing wake-ups that went straight to the kernel.
//!
//! A waker that makes the system call itself, as rustix does, cannot reach a parked goroutine. So the steward wakes
//! those whose word has changed and stayed so. If that was needless, it is a spurious wake-up, which futexes allow.
//!
//! A condition variable's word changes for good with each notification, though all but one of its waiters sleep on. So
//! a word that has gone up by just the number of wake-ups that we have seen is no reason to wake them all.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::shard::{Queue, SHARDS};
use super::std_hints;
use crate::sched::{self, Section, Wakeups};
use crate::sys::clock::{AtomicTime, Time};

/// How long a change must go without a wake-up.
const GRACE: Duration = Duration::from_millis(50);

/// The time between two rechecks while any goroutine waits.
const INTERVAL: Duration = Duration::from_secs(1);

/// How many words one recheck looks at, so that a million parked goroutines do not keep the steward busy.
const WORDS_PER_RECHECK: usize = 16_384;

/// Set by the first goroutine to wait.
static IS_STARTED: AtomicBool = AtomicBool::new(false);

/// Where the next recheck begins. Every runtime's steward writes it.
static NEXT_SHARD: AtomicUsize = AtomicUsize::new(0);

/// When the last recheck began. Every runtime's steward writes it.
static LAST_RECHECK: AtomicTime = AtomicTime::new(Time::ZERO);

/// Has the stewards recheck from now on.
#[inline]
pub(super) fn start(section: &Section) {
    if !IS_STARTED.load(Relaxed) && !IS_STARTED.swap(true, Relaxed) {
        sched::steward::run_periodically(section, recheck);
    }
}

/// Returns the time at which it must run again.
fn recheck(section: &Section, now: Time) -> Time {
    if now - LAST_RECHECK.get() < GRACE {
        return LAST_RECHECK.get() + GRACE;
    }
    LAST_RECHECK.set(now);
    let mut checked = 0;
    let mut any_has_changed = false;
    let mut wakeups = Wakeups::new();
    for _ in 0..SHARDS.len() {
        let shard = &SHARDS[NEXT_SHARD.fetch_add(1, Relaxed) % SHARDS.len()];
        let mut queues = shard.queues.lock(section);
        let by_word = &mut queues.by_word;
        checked += by_word.len();
        by_word.retain(|queue| {
            recheck_queue(queue, &mut wakeups);
            any_has_changed |= queue.has_changed;
            !queue.sleepers.is_empty()
        });
        if by_word.capacity() > 64 + 8 * by_word.len() {
            by_word.shrink_to_fit(|queue| queue.word.hash());
        }
        shard.words.set(by_word.len());
        if checked > WORDS_PER_RECHECK {
            break;
        }
    }
    wakeups.wake(section);
    if any_has_changed {
        now + GRACE
    } else if checked > 0 {
        now + INTERVAL
    } else {
        Time::NEVER
    }
}

/// Marks a queue whose word has changed, and claims its sleepers if it was marked already.
fn recheck_queue(queue: &mut Queue, wakeups: &mut Wakeups) {
    if queue.word.holds(queue.seen) {
        queue.wakes = 0;
        queue.has_changed = false;
        return;
    }
    if !std::mem::replace(&mut queue.has_changed, true) {
        return;
    }
    let notified = std_hints::after_notifications(queue.seen, queue.wakes);
    let mut most = usize::MAX;
    if queue.word.holds(notified) {
        queue.seen = notified;
        // The word may be a semaphore's, which a raw waker has brought to this value by chance. One waiter finds out.
        most = 1;
    }
    queue.sleepers.claim_many(most, wakeups, |waiter, _| !waiter.is_simulated());
    queue.wakes = 0;
    queue.has_changed = false;
}

/// Whether a recheck or a monitor is going to wake somebody.
pub(crate) fn any_futex_has_changed(section: &Section) -> bool {
    let has_changed = |queue: &Queue| {
        !queue.word.holds(queue.seen) && queue.sleepers.iter().any(|(waiter, _)| !waiter.is_simulated())
    };
    SHARDS.iter().any(|shard| {
        let queues = shard.queues.lock(section);
        !shard.unfinished.is_empty() || !queues.chosen.is_empty() || queues.by_word.iter().any(has_changed)
    })
}
