//! Where a goroutine meets glibc, the kernel and their limits.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "these tests call libc as a C program would")]

#[path = "../support/mod.rs"]
mod support;

mod fixture;
mod sandbox;

mod allocators;
mod callbacks;
mod children;
#[cfg(gosched_test_cxx)]
mod cxx;
mod exhaustion;
mod frames;
mod guards;
mod hardening;
mod hosts;
mod inheritance;
mod libraries;
mod process;
mod retirement;
mod signal_masks;
mod signals;
mod stacks;
mod thread_state;
mod tracing_processes;
mod trimming;

use std::sync::Barrier;

/// The full size in an optimised build, such as `.ci/hosts` makes, and a smaller one otherwise.
const fn sized(full: usize, small: usize) -> usize {
    if cfg!(debug_assertions) { small } else { full }
}

/// Runs `f` on `count` goroutines that are all alive at once, and so have a slot each.
fn in_slots(count: usize, f: impl Fn(usize) + Sync) {
    let barrier = &Barrier::new(count);
    let f = &f;
    gosched::scope(|s| {
        for index in 0..count {
            s.go(move || {
                f(index);
                barrier.wait();
            });
        }
    });
}

/// Fails unless the caller parks and shares its thread, on a runtime with one P.
#[track_caller]
fn assert_shares_its_thread() {
    // The monitor may hand the P on at any time, so one meeting is all that can be asked for.
    support::eventually(|| gosched::go(support::os_thread).join().unwrap() == support::os_thread());
}
