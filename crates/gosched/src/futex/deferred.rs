//! Wake-ups by a caller that counts as inside the runtime, such as a signal handler.
//!
//! Such a caller may have interrupted `malloc` or the holder of any of our locks, so it can neither wait for a lock nor
//! queue a goroutine. It chooses whom to wake, and calls on a monitor to make them runnable. If it cannot get the shard's
//! lock even to choose, the monitor wakes all who wait on the word. Futexes allow such spurious wake-ups.

#![forbid(unsafe_code)]

use super::protocol::notices::Wake;
use super::shard::{SHARDS, Shard, Sleeper};
use super::word::Word;
use crate::sched::{self, Section, WaitList, Wakeups};
use crate::sys::spin::Backoff;

/// Enough for a holder that is running to finish, in about 20 µs. The caller may be the holder, so it must give up.
const LOCK_ATTEMPTS: usize = 8;

/// Has at least `most` goroutines woken, if so many wait. Returns how many are known to be, which is never too many.
#[cold]
pub(super) fn wake(word: Word, most: usize, bitset: u32) -> usize {
    let chosen = try_to_choose(word, most, bitset);
    let work = match chosen {
        Some(0) => return 0,
        Some(_) => Wake::Chosen,
        None => Wake::Word(word.address()),
    };
    Shard::of(word).unfinished.add(work);
    sched::monitor::request_urgent_duty(&(finish_all as fn(&Section)));
    chosen.unwrap_or(0)
}

/// Returns how many sleepers it chose, or None if the shard stayed locked.
fn try_to_choose(word: Word, most: usize, bitset: u32) -> Option<usize> {
    let section = Section::enter();
    let mut backoff = Backoff::default();
    for _ in 0..LOCK_ATTEMPTS {
        let Some(mut queues) = Shard::of(word).queues.try_lock(&section) else {
            backoff.wait();
            continue;
        };
        let mut chosen = std::mem::take(&mut queues.chosen);
        let count = queues.edit(word, |queue| {
            queue.note_wake();
            choose(&mut queue.sleepers, &mut chosen, most, bitset)
        });
        queues.chosen = chosen;
        return Some(count.unwrap_or(0));
    }
    None
}

fn choose(from: &mut WaitList<Sleeper>, chosen: &mut WaitList<Sleeper>, most: usize, bitset: u32) -> usize {
    from.move_to(chosen, most, |sleeper| {
        sleeper.is_chosen.set(sleeper.bitset & bitset != 0);
        sleeper.is_chosen.get()
    })
}

fn finish_all(section: &Section) {
    for shard in &SHARDS {
        if let Some(work) = shard.unfinished.take() {
            finish(section, shard, work);
        }
    }
}

fn finish(section: &Section, shard: &Shard, work: Wake) {
    let mut wakeups = Wakeups::new();
    let mut wake_all = |sleepers: &mut WaitList<Sleeper>| {
        sleepers.claim_many(usize::MAX, &mut wakeups, |_, _| true);
    };
    let mut queues = shard.queues.lock(section);
    wake_all(&mut queues.chosen);
    match work {
        Wake::Chosen => {}
        Wake::Word(address) => {
            queues.edit(Word::from_stored(address), |queue| wake_all(&mut queue.sleepers));
        }
        Wake::Shard => {
            for mut queue in queues.by_word.drain() {
                wake_all(&mut queue.sleepers);
            }
            shard.words.set(0);
        }
    }
    drop(queues);
    wakeups.wake(section);
}
