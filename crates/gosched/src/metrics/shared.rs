//! The counts of what Ps share.

use crate::sched::observe::counters::{Count, Counters};
use crate::sys::tally::Call;

macro_rules! shared_operations {
    ($totals:ident; $($(#[$doc:meta])* $name:ident = $count:expr,)*) => {
        /// Counts of the runtime's operations that Ps make one at a time, or that cost more with every P.
        ///
        /// Each gives a ceiling: a lock that is held for 1 µs, twice in a request, allows at most 500,000 requests a
        /// second on any number of cores. They do not show that a program will reach it. They leave out the program's
        /// own locks, channels and contexts, and most of what the kernel shares.
        ///
        /// They count steps inside the scheduler, so compare them only between runs of one release.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct SharedOperations { $($(#[$doc])* pub $name: u64,)* }

        impl SharedOperations {
            pub(super) fn of($totals: &Counters) -> SharedOperations {
                SharedOperations { $($name: $count,)* }
            }

            /// Each count, with the name of its field.
            pub fn by_kind(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }
        }
    };
}

shared_operations! {
    totals;
    /// Uses of the lock on the lists of idle Ps and threads.
    idle_locks = totals.get(Count::IdleLocks),
    /// Uses of the locks on the global run queues.
    queue_locks = totals.get(Count::QueueLocks),
    /// Uses of the locks on the pool of stacks.
    pool_locks = totals.get(Count::PoolLocks),
    /// Changes to the counts of idle Ps and searching threads.
    searcher_updates = totals.get(Count::SearcherUpdates),
    /// Rounds of the other Ps in search of work.
    steal_passes = totals.get(Count::StealPasses),
    /// Looks at every P's queue by a thread that has stopped searching.
    last_looks = totals.get(Count::LastLooks),
    /// Calls of `epoll_wait`.
    polls = Call::Poll.total(),
    /// Calls of `epoll_ctl`, which takes the same lock in the kernel.
    poller_changes = Call::PollerChange.total(),
    /// Fences that interrupt every running thread of the process.
    fences = Call::Fence.total(),
    /// Reads of files in `/proc` and `/sys`, chiefly to see whether a thread is blocked.
    proc_reads = Call::ProcRead.total(),
    /// Calls that give memory back, such as `madvise`. These too interrupt every running thread.
    page_releases = Call::PageRelease.total(),
}
