//! The scheduler. `docs/architecture.md` tells its story; this is the map.
//!
//! | Module | Job |
//! |---|---|
//! | `g`, `m`, `p`, `task`, `runtime`, `states`, `config`, `hold` | The objects and their states |
//! | `section`, `worker` | Proof of being inside the runtime, and of owning a P |
//! | `seat` | Lending a goroutine its M's thread-locals and caches |
//! | `waiter`, `wait_list`, `lock` | The one way to block |
//! | `queue`, `submit`, `ranking` | Where runnable goroutines wait, and how they get there |
//! | `links`, `on_deadlock`, `stillness` | Passing priority along joins, and what deadlock detection needs |
//! | `dispatch`, `chores`, `search`, `width` | Choosing the next goroutine, and switching to it |
//! | `idle`, `sleep`, `netpoll` | Ms and Ps with nothing to do |
//! | `batch` | One system call for the socket calls of many goroutines |
//! | `timers`, `wheel`, `pool`, `id_shortage` | Deadlines, free slots, and slots that must not be reused |
//! | `sysmon`, `preempt`, `signaller`, `pin`, `world` | Taking control from a goroutine or an M |
//! | `host`, `overflow`, `process` | What a goroutine does to its thread, its stack and its process |
//! | `inheritance`, `family`, `signal_masks`, `remote` | Passing a thread's state on to its spawns, and keeping our threads out of its signals |
//! | `replaced_malloc` | Never stopping inside a preloaded allocator |
//! | `simulated` | With the feature `sim`: a seed's choices and a virtual clock in place of the P's |
//! | `probe`, `tally`, `registry`, `census`, `roll_call`, `debugger` | Being watched: counts, events, and lists of runtimes and goroutines |
//! | `protocol` | The lock-free parts, model-checked |
//! | `portable`, `threads_only` | This file and the scheduler, in a build that has only the thread back end |
//!
//! Code here runs in one of three places. On a *goroutine's stack* it is inside a [`Section`] and keeps its frames
//! small. On a *scheduler stack* or the monitor's it may also make system calls and call `malloc`. In a *signal
//! handler* it takes no lock unless it has interrupted user code.

mod batch;
pub(crate) mod census;
mod chores;
mod config;
mod debugger;
mod dispatch;
mod family;
mod g;
mod hold;
mod host;
pub(crate) mod id_shortage;
mod idle;
mod inheritance;
mod links;
mod lock;
mod m;
mod netpoll;
mod on_deadlock;
mod overflow;
mod p;
mod pin;
mod pool;
pub(crate) mod preempt;
pub(crate) mod probe;
mod process;
mod protocol;
mod queue;
mod ranking;
pub(crate) mod registry;
pub(crate) mod remote;
mod replaced_malloc;
mod roll_call;
mod runtime;
mod search;
mod seat;
mod section;
mod signal_masks;
mod signaller;
#[cfg(feature = "sim")]
pub(crate) mod simulated;
mod sleep;
mod states;
mod stillness;
mod submit;
mod sysmon;
mod tally;
mod task;
mod timers;
mod wait_list;
mod waiter;
mod wheel;
mod width;
mod worker;
mod world;

pub(crate) use batch::Reader;
pub(crate) use config::{Config, MAX_PROCS, MAX_STACK_BYTES, MIN_STACK_BYTES, StackClass};
pub(crate) use g::G;
pub(crate) use hold::Hold;
pub(crate) use host::{Aspect, as_host, before_jump, change_host, host_pthread};
pub(crate) use inheritance::sandbox_id;
pub(crate) use inheritance::{Lineage, without_lineage};
pub(crate) use lock::{Guard, Lock};
pub(crate) use m::M;
pub use on_deadlock::OnDeadlock;
pub(crate) use p::P;
pub(crate) use process::{become_child, initialize, is_first_process, is_forked, malloc_is_libcs};
use ranking::PerPriority;
pub(crate) use runtime::Runtime;
pub(crate) use seat::{Seat, with_host_locals, with_seat};
pub(crate) use section::{Section, as_thread, scheduling_point, set_as_thread};
pub(crate) use signal_masks::{FAULTS, StandIn};
pub(crate) use signaller::leave_sigurg_if_handled;
pub use states::Priority;
pub(crate) use states::{GState, MState, PState};
pub(crate) use sysmon::{add_patrol, request_urgent_duty};
pub(crate) use task::{Options, Task};
pub(crate) use wait_list::{WaitList, WaitNode, wait_in_list};
pub(crate) use waiter::{Outcome, Wait, WaitReason, Waiter, Wakeup, Wakeups, sleep};
pub(crate) use worker::Worker;
