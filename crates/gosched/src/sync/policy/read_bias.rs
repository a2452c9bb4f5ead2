//! `read_bias`: after a long streak of reads with no write, readers stop counting themselves in a reader-writer lock.
//!
//! They then share no cache line, as `waitgraph::protocol::readers` explains. The next writer pays for that with a
//! system call and a look at every participant, so the streak must have saved that many times over.
//!
//! Gain on `sync_rwlock_read_4`: 2.3 at one P, and 6.9 at two.

use crate::sched::Section;
use crate::sched::policy::Policy;

/// The reads that pay for the system call. The decision is made once in this many.
const STREAK: u64 = 4096;

/// The reads that pay for the look at one participant.
const STREAK_PER_PARTICIPANT: u64 = 16;

/// Whether the read that follows `streak` others should bias the lock.
#[inline(always)]
pub(in crate::sync) fn should_bias(streak: u64, participants: impl FnOnce() -> usize) -> bool {
    streak % STREAK == STREAK - 1 && is_long_enough(streak, participants())
}

#[cold]
fn is_long_enough(streak: u64, participants: usize) -> bool {
    if !Policy::ReadBias.is_on() || streak < STREAK_PER_PARTICIPANT * participants as u64 {
        return false;
    }
    let _section = Section::enter();
    Policy::ReadBias.count();
    true
}
