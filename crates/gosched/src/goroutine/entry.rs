//! What `#[gosched::main]` and `#[gosched::test]` expand to. Not part of the API.

use std::process::{ExitCode, Termination};

use super::runtime::{default_runtime, expect_started};
use super::{Runtime, RuntimeBuilder};

fn settings(procs: Option<usize>) -> RuntimeBuilder {
    procs.into_iter().fold(Runtime::builder(), RuntimeBuilder::procs)
}

/// Runs `body` on the default runtime. A bad setting ends the program with a message, and status 2.
#[track_caller]
pub fn main<T: Termination>(procs: Option<usize>, body: impl FnOnce() -> T + Send) -> ExitCode {
    match default_runtime(settings(procs)) {
        Ok(runtime) => runtime.run_program(|| body().report()),
        Err(error) => {
            eprintln!("gosched: {error}");
            ExitCode::from(2)
        }
    }
}

/// Runs `body` on a runtime of its own.
#[track_caller]
pub fn test<T: Termination>(procs: Option<usize>, body: impl FnOnce() -> T + Send) -> ExitCode {
    crate::debug::name_panics_in_tests();
    expect_started(settings(procs).build()).run(|| body().report())
}
