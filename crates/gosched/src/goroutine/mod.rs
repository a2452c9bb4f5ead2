//! Starting goroutines, waiting for them, and what one can ask of the scheduler.
//!
//! | File | Job |
//! |---|---|
//! | `spawn`, `scope`, `handle` | Starting a goroutine, and joining it |
//! | `future` | One that polls a future |
//! | `packet` | Its one allocation, which holds its closure and then its result |
//! | `current`, `block_on`, `stack` | What the calling goroutine can ask for |
//! | `runtime`, `runtime_builder`, `default_runtime` | Handles on runtimes, their settings, and the one that needs no building |
//! | `settings`, `backend` | The environment's variables, and choosing a back end |
//! | `under_test` | What a test records of its goroutines |
//! | `panics`, `slab_panic` | What follows a goroutine's panic |

mod backend;
mod block_on;
mod current;
pub(crate) mod default_runtime;
mod future;
mod handle;
mod packet;
pub(crate) mod panics;
mod runtime;
mod runtime_builder;
mod scope;
pub(crate) mod settings;
pub(crate) mod slab_panic;
mod spawn;
mod stack;
pub(crate) mod under_test;

pub use backend::{Backend, backend};
pub use block_on::block_on;
pub use current::{
    GoroutineId, PinGuard, blocking, id, is_simulated, num_goroutines, pin_thread, preempt_point, procs, set_procs,
    sleep, yield_now,
};
pub use default_runtime::run;
pub use future::go_async;
pub use handle::JoinHandle;
pub use runtime::Runtime;
pub(crate) use runtime::expect_started;
#[cfg(goroutines)]
pub(crate) use runtime::{current as current_runtime, current_if_started as current_runtime_if_started};
pub use runtime_builder::RuntimeBuilder;
pub use scope::{Scope, ScopedJoinHandle, scope};
pub(crate) use spawn::expect_spawned;
pub use spawn::{Builder, go};
pub use stack::grow_stack;
