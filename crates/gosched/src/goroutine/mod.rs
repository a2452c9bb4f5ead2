//! Starting goroutines, waiting for them, and what one can ask of the scheduler.

mod backend;
mod block_on;
mod current;
pub mod entry;
mod handle;
mod packet;
mod runtime;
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
pub use handle::JoinHandle;
pub(crate) use packet::{evict_joiner, for_each_awaiting};
#[cfg(feature = "sim")]
pub(crate) use runtime::expect_started;
pub use runtime::{Runtime, RuntimeBuilder, run};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use spawn::{Builder, go};
pub use stack::grow_stack;
