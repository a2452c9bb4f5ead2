//! More live goroutines make spans than the real sharded-slab has room for.

#[path = "../../../crates/gosched/tests/support/mod.rs"]
mod support;

use std::panic::{catch_unwind, resume_unwind};
use std::sync::{Arc, Barrier};

use gosched::go;
use support::{Child, eventually, procs};

const LIMIT: usize = 4096;

/// More than the free stacks, each with an id, that two Ps keep to themselves.
const SPARE: usize = 200;

const PATCH: &str = "[patch.crates-io]\nsharded-slab = ";

fn make_a_span() {
    let _entered = tracing::info_span!("request").entered();
}

/// What a goroutine does about its panic.
#[derive(Clone, Copy)]
enum Handling {
    Unwinds,
    Catches,
}

/// Has `count` goroutines each make a span while the others live, and returns how many failed to.
fn failures_among(count: usize, handling: Handling) -> usize {
    /// Waits for the others even in a panic.
    struct Meeting(Arc<Barrier>);
    impl Drop for Meeting {
        fn drop(&mut self) {
            self.0.wait();
        }
    }
    let everyone = Arc::new(Barrier::new(count));
    let start = |_| {
        let meeting = Meeting(everyone.clone());
        go(move || {
            let _meeting = meeting;
            match handling {
                Handling::Catches => catch_unwind(make_a_span).is_ok(),
                Handling::Unwinds => {
                    make_a_span();
                    true
                }
            }
        })
    };
    let goroutines: Vec<_> = (0..count).map(start).collect();
    goroutines.into_iter().map(|goroutine| goroutine.join()).filter(|result| !matches!(result, Ok(true))).count()
}

fn recovers_from_each_crowd(handling: Handling) {
    let mut failures = 0;
    // sharded-slab hands out as many ids again as it can use, and after those it fails in another way.
    for excess in [500, LIMIT + 500] {
        let failed = failures_among(LIMIT + excess, handling);
        assert!((excess..excess + SPARE).contains(&failed), "{failed} failed with {excess} too many");
        failures += failed;
        for _ in 0..400 {
            assert_eq!(failures_among(1, handling), 0);
        }
        assert_eq!(failures_among(LIMIT / 2, handling), 0);
        // Unused stacks give their ids back after a while, and none of those may be one that fails.
        eventually(|| gosched::metrics::snapshot().stacks <= failures.min(LIMIT) + SPARE);
        assert_eq!(failures_among(LIMIT - SPARE, handling), 0);
    }
}

/// Runs `f` as a main goroutine in a process of its own, and returns what that wrote to standard error.
fn traced(f: fn()) -> String {
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("RUST_BACKTRACE", "0");
    let output = child.run(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        procs(2).build().unwrap().run(f);
    });
    let last_lines: Vec<_> = output.stderr.lines().rev().take(8).collect();
    assert!(output.status.success(), "the child ended with {}: {last_lines:#?}", output.status);
    output.stderr
}

#[test]
fn the_panic_names_the_patch_and_the_program_recovers() {
    let log = traced(|| recovers_from_each_crowd(Handling::Unwinds));
    assert_eq!(log.matches(PATCH).count(), log.matches("has panicked").count());
}

#[test]
fn a_program_that_catches_the_panic_recovers() {
    assert!(traced(|| recovers_from_each_crowd(Handling::Catches)).contains(PATCH));
}

#[test]
fn a_program_with_its_own_panic_hook_is_told_once_and_recovers() {
    let log = traced(|| {
        std::panic::set_hook(Box::new(|info| {
            if info.location().is_some_and(|location| location.file() == file!()) {
                eprintln!("{info}");
            }
        }));
        recovers_from_each_crowd(Handling::Unwinds);
    });
    assert_eq!(log.matches(PATCH).count(), 1);
}

#[test]
fn a_goroutine_that_passes_the_panic_on_keeps_its_own_id_in_use() {
    traced(|| {
        let full = Arc::new(Barrier::new(LIMIT + 1));
        let start_parent = |_| {
            let full = full.clone();
            go(move || {
                make_a_span();
                full.wait();
                let child = go(make_a_span).join();
                full.wait();
                resume_unwind(child.unwrap_err())
            })
        };
        let parents: Vec<gosched::JoinHandle<()>> = (0..LIMIT).map(start_parent).collect();
        full.wait();
        full.wait();
        for parent in parents {
            parent.join().unwrap_err();
        }
        assert_eq!(failures_among(LIMIT / 2, Handling::Unwinds), 0);
    });
}
