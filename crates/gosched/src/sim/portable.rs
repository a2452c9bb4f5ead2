//! What stands in for `runner` and `network` in a build that has only the thread back end. Tests compile there, and say
//! why they fail.

use super::hosts::{Fault, Host};
use super::{Builder, Failed};

#[track_caller]
pub(super) fn run_once<T>(_: Builder, _: u64, _: impl FnOnce() -> T) -> Result<T, Failed> {
    panic!("gosched: a simulation needs the goroutine back end, but {}", env!("GOSCHED_OBSTACLE"))
}

#[track_caller]
pub(super) fn run_twice(builder: Builder, seed: u64, f: impl FnOnce()) -> Result<(), Failed> {
    run_once(builder, seed, f)
}

// The caller is in no simulation.

pub(super) fn settle() -> bool {
    false
}

pub(super) fn add_host(_: &str) -> Option<Result<Host, &'static str>> {
    None
}

pub(super) fn current_host() -> Option<Host> {
    None
}

pub(super) fn has(_: &Host) -> bool {
    false
}

pub(super) fn boot(_: &Host) -> Option<Host> {
    None
}

pub(super) fn crash(_: &Host) -> Option<()> {
    None
}

pub(super) fn apply(_: Fault, _: &Host, _: &Host) {}

pub(super) fn note(_: String) {}
