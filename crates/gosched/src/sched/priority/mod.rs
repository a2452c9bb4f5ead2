//! Priorities. Each has its own queues, and `run::pick` serves them in order.
//!
//! | File | Job |
//! |---|---|
//! | `state` | What a scheduler and a P know of priorities, and giving way to a more urgent goroutine |
//! | `inherit` | Lending a priority to the goroutine that holds up a more urgent one |
//! | `ageing` | The monitor's part: preempting for the more urgent, and boosting the starved |

#[cfg(goroutines)]
pub(super) mod ageing;
pub(crate) mod inherit;
#[cfg(goroutines)]
pub(super) mod state;

use std::ops::Index;

use super::byte_enum;

byte_enum! {
    /// How urgent a goroutine is. A goroutine inherits its spawner's unless [`Builder::priority`] says otherwise.
    ///
    /// The most urgent runnable goroutine runs next, and preempts a less urgent one at once. So that nothing starves,
    /// a priority that has been kept waiting gets one time slice in every 100 ms.
    ///
    /// Once a runtime has had a goroutine that is not `Normal`, it no longer shares one system call among many sockets,
    /// or uses fewer Ps than it has. Either could keep an urgent goroutine waiting.
    ///
    /// [`Builder::priority`]: crate::Builder::priority
    #[derive(Default)]
    pub enum Priority {
        /// Background work, which runs when nothing else can.
        Low,
        /// The default.
        #[default]
        Normal,
        /// Work that must not wait, such as a heartbeat.
        High,
    }
}

pub(super) struct PerPriority<T>([T; 3]);

impl<T> PerPriority<T> {
    pub(super) fn new(make: impl Fn() -> T) -> Self {
        PerPriority(std::array::from_fn(|_| make()))
    }
}

impl<T> Index<Priority> for PerPriority<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}
