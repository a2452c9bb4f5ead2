//! Threads that `adopt_threads` has made goroutines. Adoption lasts, so each test runs in a process of its own.

#![cfg(goroutines)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests call libc as its manual says")]

mod choosing;
mod handles;
mod inheritance;
mod life;
mod reports;
mod small_and_scarce;
#[path = "../support/mod.rs"]
mod support;

use support::{Child, Output};

/// The runtime's threads, the harness's, and spares that a loaded machine provokes.
const FEW_THREADS: usize = 24;

fn child() -> Child {
    Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_PROCS", "2").env("RUST_BACKTRACE", "0")
}

/// Runs `f` on a plain thread of a new process whose threads are adopted. It must be the whole of its test.
fn run_adopted(f: fn()) -> Output {
    child().run(|| {
        gosched::adopt_threads();
        f();
    })
}

fn adopted(f: fn()) {
    run_adopted(f).assert_success();
}

/// Runs `f` with real threads, which are the oracle, and then with adopted ones: from a plain thread, and from an
/// adopted one. It must be the whole of its test.
fn as_on_real_threads(f: fn()) {
    let output = child().run(|| {
        f();
        gosched::adopt_threads();
        assert!(is_next_adopted());
        f();
        std::thread::spawn(f).join().unwrap();
    });
    output.assert_success();
}

fn is_next_adopted() -> bool {
    std::thread::spawn(gosched::id).join().unwrap().is_some()
}
