//! What stands in for `runner` in a build that has only the thread back end. Tests compile there, and say why they fail.

#![forbid(unsafe_code)]

use super::{Builder, Failed};

#[track_caller]
pub(super) fn run_once<T>(_: Builder, _: u64, _: impl FnOnce() -> T) -> Result<T, Failed> {
    panic!("gosched: a simulation needs the goroutine back end, but {}", env!("GOSCHED_OBSTACLE"))
}

/// Always false, since the caller is in no simulation.
pub(super) fn settle() -> bool {
    false
}
