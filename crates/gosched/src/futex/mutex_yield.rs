//! `mutex_yield`: a goroutine that is woken from a wait for a std mutex yields while the mutex is taken again.
//!
//! std would spin, which is in vain if the holder is queued on the same P. Yielding a few times costs less. To any other
//! user of a futex it is only a slow wake-up.
//!
//! Gain: 3.2 on `std_mutex_1k`.

#![forbid(unsafe_code)]

use super::shard::Shard;
use super::std_hints::MUTEX_LOCKED;
use super::word::Word;
use crate::sched::policy::Policy;
use crate::sched::{self, Section};

const MOST_YIELDS: usize = 16;

/// The caller's own wait is over, so it looks at the word only while another goroutine still waits on it.
#[inline(never)]
pub(super) fn yield_to_holder(section: &Section, word: Word) {
    if !Policy::MutexYield.is_on() {
        return;
    }
    for _ in 0..MOST_YIELDS {
        if !is_awaited(section, word) || !word.holds(MUTEX_LOCKED) || !sched::yield_now(section) {
            return;
        }
        Policy::MutexYield.count();
    }
}

fn is_awaited(section: &Section, word: Word) -> bool {
    let shard = Shard::of(word);
    if !shard.words.seems_to_have_waiters() {
        return false;
    }
    let queues = shard.queues.lock(section);
    queues.contains(word)
}
