//! What `#[gosched::main]` and `#[gosched::test]` expand to. Not part of the API.

#![forbid(unsafe_code)]

use std::panic::resume_unwind;
use std::process::{ExitCode, Termination};

use crate::goroutine::under_test::RunningTest;
use crate::goroutine::{RuntimeBuilder, default_runtime, expect_spawned, expect_started};
use crate::{chan, debug};

/// A failed test's message describes this many panics.
const MOST_PANICS_SHOWN: usize = 10;

/// Runs `body` on the default runtime. A bad setting, or one that comes too late, ends the program with a message
/// and status 2.
#[track_caller]
pub fn main<T: Termination>(settings: RuntimeBuilder, body: impl FnOnce() -> T + Send) -> ExitCode {
    let has_settings = settings != RuntimeBuilder::default();
    let runtime = if has_settings { default_runtime::configure(&settings) } else { default_runtime::get_or_start() };
    match runtime {
        Ok(runtime) => runtime.run_program(|| body().report()),
        Err(error) => {
            eprintln!("gosched: {error}");
            ExitCode::from(2)
        }
    }
}

/// As [`main`], with the program's threads adopted.
#[track_caller]
pub fn main_adopting_threads<T: Termination>(settings: RuntimeBuilder, body: impl FnOnce() -> T + Send) -> ExitCode {
    main(settings, || {
        crate::adopt_threads();
        body()
    })
}

/// Runs `body` on a runtime of its own. Panics if it does, if its goroutines get stuck, or if one of them has panicked
/// and nobody has joined it.
#[track_caller]
pub fn test<T: Termination>(settings: RuntimeBuilder, body: impl FnOnce() -> T + Send + 'static) -> ExitCode {
    debug::name_panics_in_tests();
    let runtime = expect_started(settings.build());
    let test = RunningTest::start(runtime.scheduler().id());
    let (body_runs, body_ended) = chan::bounded(0);
    // Not by `Runtime::run`, which could not return from a stuck test, and might end the other tests with the process.
    let main = expect_spawned(runtime.main_builder().go_on(&runtime, move || {
        let _body_runs = body_runs;
        body().report()
    }));
    if let Err(report) = debug::wait_for_body(&test, &body_ended) {
        match describe_unjoined_panics(&test) {
            Some(panics) => panic!("gosched: {panics}\n\ngosched: {report}"),
            None => panic!("gosched: {report}"),
        }
    }
    let result = main.join();
    debug::wait_until_settled(&test);
    match (result, describe_unjoined_panics(&test)) {
        (Ok(code), None) => code,
        (Ok(_), Some(panics)) => panic!("gosched: {panics}"),
        // The body's own payload is the one that `#[should_panic]` must see.
        (Err(payload), panics) => {
            if let Some(panics) = panics {
                eprintln!("gosched: {panics}");
            }
            resume_unwind(payload)
        }
    }
}

fn describe_unjoined_panics(test: &RunningTest) -> Option<String> {
    let mut panics = test.unjoined_panics();
    let heading = match panics.len() {
        0 => return None,
        1 => "a goroutine panicked, and nobody joined it".to_owned(),
        count => format!("{count} goroutines panicked, and nobody joined them"),
    };
    panics.truncate(MOST_PANICS_SHOWN);
    Some(format!("{heading}:\n{}", panics.join("\n")))
}
