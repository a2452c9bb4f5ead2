//! Which word each parked goroutine waits on, for dumps.

use super::shard::SHARDS;
use crate::sched::Section;
use crate::sys::heap;

/// The id of each goroutine in the table, and the address of its word. Simulated ones are left out, since no seed
/// decides an address.
pub(crate) fn sleepers() -> heap::Vec<(u64, usize)> {
    let mut sleepers = heap::vec();
    for shard in &SHARDS {
        let section = Section::enter();
        let queues = shard.queues.lock(&section);
        for queue in &queues.by_word {
            let waiters = queue.sleepers.iter().filter(|(waiter, _)| !waiter.is_simulated());
            for task in waiters.filter_map(|(waiter, _)| waiter.goroutine()?.task()) {
                // SAFETY: a goroutine cannot end while it is in a queue, whose lock we hold.
                sleepers.push((unsafe { task.get() }.id(), queue.word.address()));
            }
        }
    }
    sleepers
}
