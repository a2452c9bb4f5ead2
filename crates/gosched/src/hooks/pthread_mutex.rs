//! `pthread_mutex_lock`. When a goroutine is preempted or parks while it holds a C library's mutex, all the others may
//! pile up behind it, and must not take a thread each.
//!
//! glibc unlocks with a system call of its own, which no parked goroutine hears. So the first waiter for each mutex
//! waits in the kernel, as a thread does. The rest park in a line behind it, and take its place in turn.

use std::ffi::c_int;

use libc::{ETIMEDOUT, pthread_mutex_t, time_t};

use super::keeping_errno;
use crate::sched::{self, G, Lock, Section, Wait, WaitList, WaitReason, wait_in_list};
use crate::sys::clock::Time;
use crate::sys::heap;

/// It exists for as long as some goroutine has the turn to wait in the kernel.
struct Line {
    mutex: usize,
    parked: WaitList<()>,
}

/// Each line holds a thread, so there are few. The number of shards is prime, because mutexes are aligned.
static LINES: [Lock<heap::Vec<Line>>; 61] = [const { Lock::new(heap::vec()) }; 61];

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
    // Another `malloc` may be the caller. The scheduler allocates, and so does a new line.
    let may_park = G::current().can_park() && sched::malloc_is_libcs();
    // The line may have other tests' goroutines in it, whose wake-up no seed controls.
    let may_park = may_park && !sched::sim::is_active();
    // SAFETY: it is the caller's mutex.
    unsafe {
        // Unlike `trylock`, a deadline in the past tells the owner of an error-checking mutex that it is the owner.
        match lock_by(mutex, if may_park { -1 } else { time_t::MAX }) {
            ETIMEDOUT => lock_in_turn(mutex),
            result => result,
        }
    }
}

/// It also stands in for libc's own `pthread_mutex_lock`. Finding that may allocate, and allocators call us.
#[inline]
unsafe fn lock_by(mutex: *mut pthread_mutex_t, tv_sec: time_t) -> c_int {
    // SAFETY: it is the caller's mutex.
    unsafe { libc::pthread_mutex_timedlock(mutex, &libc::timespec { tv_sec, tv_nsec: 0 }) }
}

#[cold]
unsafe fn lock_in_turn(mutex: *mut pthread_mutex_t) -> c_int {
    keeping_errno(|| {
        take_turn(mutex.addr());
        // SAFETY: it is the caller's mutex.
        let result = unsafe { lock_by(mutex, time_t::MAX) };
        pass_turn(mutex.addr());
        result
    })
}

fn take_turn(mutex: usize) {
    let (section, shard) = (Section::enter(), &LINES[mutex % LINES.len()]);
    let mut lines = shard.lock(&section);
    let Some(index) = lines.iter().position(|line| line.mutex == mutex) else {
        return lines.push(Line { mutex, parked: WaitList::new() });
    };
    let wait = Wait::new(WaitReason::Futex, Time::NEVER);
    // SAFETY: it is this lock's guard. With no deadline, the list is picked only while we still hold it.
    unsafe { wait_in_list(&section, shard, lines, |lines| &mut lines[index].parked, wait, ()) };
}

fn pass_turn(mutex: usize) {
    let section = Section::enter();
    let mut lines = LINES[mutex % LINES.len()].lock(&section);
    let Some(index) = lines.iter().position(|line| line.mutex == mutex) else { return };
    let Some((next, _)) = lines[index].parked.claim_first() else {
        lines.swap_remove(index);
        return;
    };
    drop(lines);
    next.wake(&section);
}
