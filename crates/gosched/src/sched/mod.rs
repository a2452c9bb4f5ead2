//! The scheduler. `docs/architecture.md` tells its story, and the folders are its map.
//!
//! The files at the top define the objects: [`G`], `M` and `P`, the [`Task`] that a goroutine is before it has a slot,
//! and the two proofs, [`Section`] (inside the runtime) and `Worker` (owning a P). Each folder keeps its own part of
//! those objects, with private fields.
//!
//! Code here runs in one of three places. On a *goroutine's stack* it is inside a [`Section`] and keeps its frames
//! small. On an *M's own stack*, the monitor's or the steward's it may also make system calls and call `malloc`. In a
//! *signal handler* it takes no lock unless it has interrupted user code.

// The first half is in every build.

mod g;
pub(crate) mod observe;
pub(crate) mod os_thread;
pub(crate) mod policy;
pub(crate) mod priority;
mod protocol;
mod runtime;
pub(crate) mod sim;
pub(crate) mod stackless;
mod task;
mod wait;

pub(crate) use g::{G, GState};
pub use priority::Priority;
pub(crate) use runtime::config::{Config, MAX_PROCS, MAX_STACK_BYTES, MIN_STACK_BYTES, StackClass, procs_for_cpus};
pub use runtime::config::{OnDeadlock, OnPanic};
pub(crate) use runtime::handle::RuntimeHandle;
pub(crate) use runtime::{Placement, Runtime, drain, registry};
pub(crate) use task::{Body, Options, Task};
pub(crate) use wait::list::{WaitList, WaitNode, wait_in_list};
pub(crate) use wait::lock::{Guard, Lock};
pub(crate) use wait::reason::{Wait, WaitReason};
pub(crate) use wait::waiter::{Outcome, Waiter, sleep};
pub(crate) use wait::wakeup::{Wakeup, Wakeups};

// The second half schedules. Where only the thread back end can be built, `fallback` offers the same names.

#[cfg(not(goroutines))]
mod fallback;
#[cfg(not(goroutines))]
pub(crate) use fallback::*;
#[cfg(not(goroutines))]
pub(crate) use wait::lock::{Guard as SoloGuard, Lock as SoloLock};

#[cfg(goroutines)]
mod idle;
#[cfg(goroutines)]
mod m;
#[cfg(goroutines)]
pub(crate) mod monitor;
#[cfg(goroutines)]
pub(crate) mod netpoll;
#[cfg(goroutines)]
mod p;
#[cfg(goroutines)]
pub(crate) mod preempt;
#[cfg(goroutines)]
mod queue;
#[cfg(goroutines)]
mod run;
#[cfg(goroutines)]
mod section;
#[cfg(goroutines)]
mod solo;
#[cfg(goroutines)]
pub(crate) mod stacks;
#[cfg(goroutines)]
pub(crate) mod steward;
#[cfg(goroutines)]
mod timer;
#[cfg(goroutines)]
mod worker;

#[cfg(goroutines)]
pub(crate) use self::{
    m::M,
    os_thread::lineage::without_lineage,
    os_thread::locals::{ThreadIndex, with_thread_index, with_thread_locals},
    os_thread::pin::{pin, unpin},
    os_thread::signal_masks::StandIn,
    p::P,
    preempt::request::release_p_to_block,
    run::loops::{drop_result, end_goroutine},
    run::switch::yield_now,
    runtime::process::{become_child, initialize, is_first_process, is_forked, malloc_is_libcs, process_id},
    runtime::scheduler::{Scheduler, SchedulerRef},
    section::{Section, as_thread, set_as_thread},
    solo::{SoloGuard, SoloLock},
    wait::in_libc::{handing_off, keeping_errno},
    wait::turns,
    worker::own_proc_load,
};
#[cfg(goroutines)]
use self::{
    os_thread::lineage::Baseline,
    priority::state::run_at,
    run::park::{note_thread_woken, park_goroutine},
    run::submit::{spawn as spawn_on, wake_goroutine},
    runtime::schedulers::Schedulers,
    worker::{Worker, note_contention},
};

/// Declares an enum that can be kept in an atomic byte.
macro_rules! byte_enum {
    ($(#[$doc:meta])* $vis:vis enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            #[inline]
            pub(in crate::sched) fn from_byte(byte: u8) -> $name {
                [$($name::$variant),*][byte as usize]
            }
        }
    };
}
use byte_enum;
