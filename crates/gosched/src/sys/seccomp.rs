//! Doing without optional system calls under a seccomp filter.
//!
//! A filter may kill the process for a call, as systemd's `SystemCallFilter` does by default, and there is no way to
//! ask which calls it allows. So a thread that has any filter makes none of the calls that only save time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::arch::thread_pointer;
use super::clock::Time;
use super::raw::syscall;
use super::spin::Backoff;

/// How many filters for all threads have been installed, or are about to be.
static PROCESS_FILTERS: AtomicU32 = AtomicU32::new(0);

/// How many optional calls are under way. The number of shards is prime, because thread pointers are aligned.
static UNDER_WAY: [CachePadded<AtomicU32>; 31] = [const { CachePadded::new(AtomicU32::new(0)) }; _];

/// How long a new filter waits for those calls. In the child of a `fork`, their threads are not there to end them.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Runs `calls`, which must not block, unless the calling thread has a filter. The caller must be unable to leave its
/// thread.
pub(crate) fn unless_filtered<R>(calls: impl FnOnce() -> R) -> Option<R> {
    let under_way = &UNDER_WAY[thread_pointer() % UNDER_WAY.len()];
    // Both pair with `filter_all_threads`: either it sees this call, or this call sees its filter.
    under_way.fetch_add(1, SeqCst);
    let is_filtered = PROCESS_FILTERS.load(SeqCst) > 0 || thread_has_filter();
    let result = if is_filtered { None } else { Some(calls()) };
    // Release pairs with the loads in `filter_all_threads`.
    under_way.fetch_sub(1, Release);
    result
}

fn thread_has_filter() -> bool {
    // SAFETY: it only reports.
    let mode = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) };
    // `EINVAL` comes from a kernel that has no seccomp, and any other error from a filter.
    mode != 0 && mode != -libc::EINVAL as isize
}

/// Runs `install`, a raw call that puts a filter on every thread, once no other thread is between its check and its
/// optional call.
pub(crate) fn filter_all_threads(install: impl FnOnce() -> isize) -> isize {
    // This and the loads pair with `unless_filtered`.
    PROCESS_FILTERS.fetch_add(1, SeqCst);
    let deadline = Time::real() + LONGEST_WAIT;
    let mut backoff = Backoff::default();
    for under_way in &UNDER_WAY {
        while under_way.load(SeqCst) > 0 && Time::real() < deadline {
            backoff.wait();
        }
    }
    let result = install();
    if result < 0 {
        PROCESS_FILTERS.fetch_sub(1, Relaxed);
    }
    result
}
