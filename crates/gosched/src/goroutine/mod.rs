//! Starting goroutines, waiting for them, and what one can ask of the scheduler.
//!
//! | File | Job |
//! |---|---|
//! | `spawn`, `scope`, `handle` | Starting a goroutine, and joining it |
//! | `packet` | Its one allocation, which holds its closure and then its result |
//! | `current`, `block_on`, `stack` | What the calling goroutine can ask for |
//! | `runtime`, `runtime_builder`, `default_runtime` | Handles on runtimes, their settings, and the one that needs no building |
//! | `settings`, `backend` | The environment's variables, and choosing a back end |
//! | `entry`, `under_test` | What `#[main]` and `#[test]` expand to, and what a test records |
//! | `panics`, `slab_panic` | What follows a goroutine's panic |

mod backend;
mod block_on;
mod current;
mod default_runtime;
pub mod entry;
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
    GoroutineId, PinGuard, blocking, id, num_goroutines, pin_thread, preempt_point, procs, set_procs, sleep, yield_now,
};
pub use default_runtime::run;
pub use handle::JoinHandle;
pub use runtime::Runtime;
#[allow(unused_imports, reason = "only simulations need it")]
pub(crate) use runtime::expect_started;
pub use runtime_builder::RuntimeBuilder;
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use spawn::{Builder, go};
pub use stack::grow_stack;
