//! A runtime's settings, and their limits.

use std::time::Duration;

use super::Runtime;

pub(crate) const MAX_PROCS: usize = 4096;
pub(crate) const MIN_STACK_BYTES: usize = 16 << 10;
pub(crate) const MAX_STACK_BYTES: usize = 4 << 30;

#[derive(Clone)]
pub(crate) struct Config {
    /// None follows the CPUs that the process may use.
    pub(crate) procs: Option<usize>,
    pub(crate) time_slice: Duration,
    pub(crate) stack_bytes: usize,
    pub(crate) max_threads: usize,
    /// Whether it is the process's default runtime.
    pub(crate) is_default: bool,
    pub(crate) on_deadlock: super::OnDeadlock,
}

/// A size of stack.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StackClass(pub(super) u8);

impl StackClass {
    pub(crate) const DEFAULT: StackClass = StackClass(0);

    /// The class for `bytes`, which is at most [`MAX_STACK_BYTES`].
    pub(crate) fn holding(bytes: usize, runtime: &Runtime) -> StackClass {
        let steps = bytes.max(MIN_STACK_BYTES).next_power_of_two().ilog2() - MIN_STACK_BYTES.ilog2();
        if bytes == runtime.stack_bytes { StackClass::DEFAULT } else { StackClass(steps as u8 + 1) }
    }

    pub(crate) fn bytes(self, default_bytes: usize) -> usize {
        self.0.checked_sub(1).map_or(default_bytes, |steps| MIN_STACK_BYTES << steps)
    }
}
