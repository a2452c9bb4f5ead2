//! Goroutines that wait for a pthread mutex. When its holder is preempted or parks, all the others may pile up behind
//! it, and must not take a thread each.
//!
//! glibc unlocks with a system call of its own, which no parked goroutine hears. So the first waiter for each mutex
//! waits in the kernel, as a thread does. The rest park in a queue behind it, and take its place in turn.

use crate::sched::{Lock, Section, Wait, WaitList, WaitReason, keeping_errno, wait_in_list};
use crate::sys::clock::Time;
use crate::sys::heap;

/// A queue exists for as long as some goroutine has the turn to wait for its mutex in the kernel.
struct Queue {
    mutex: usize,
    parked: WaitList<()>,
}

/// Each queue holds a thread, so there are few. The number of shards is prime, because mutexes are aligned.
static SHARDS: [Lock<heap::Vec<Queue>>; 61] = [const { Lock::new(heap::vec()) }; 61];

/// Parks until no other goroutine waits in the kernel for the mutex at this address, and then calls `lock`.
pub(crate) fn in_turn<T>(mutex: usize, lock: impl FnOnce() -> T) -> T {
    keeping_errno(|| {
        take_turn(mutex);
        let result = lock();
        pass_turn(mutex);
        result
    })
}

fn take_turn(mutex: usize) {
    let section = Section::enter();
    let shard = &SHARDS[mutex % SHARDS.len()];
    let mut queues = shard.lock(&section);
    let Some(index) = queues.iter().position(|queue| queue.mutex == mutex) else {
        queues.push(Queue { mutex, parked: WaitList::new() });
        return;
    };
    let wait = Wait::new(WaitReason::Futex, Time::NEVER);
    // SAFETY: it is this lock's guard. With no deadline, the list is picked only while we still hold it.
    unsafe { wait_in_list(&section, shard, queues, |queues| &mut queues[index].parked, wait, ()) };
}

fn pass_turn(mutex: usize) {
    let section = Section::enter();
    let mut queues = SHARDS[mutex % SHARDS.len()].lock(&section);
    let Some(index) = queues.iter().position(|queue| queue.mutex == mutex) else { return };
    let Some((next, _)) = queues[index].parked.claim_first() else {
        queues.swap_remove(index);
        return;
    };
    drop(queues);
    next.wake(&section);
}
