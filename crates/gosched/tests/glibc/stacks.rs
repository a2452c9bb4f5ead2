//! Overflows and guards.

use std::hint::black_box;
use std::net::ToSocketAddrs;
use std::os::unix::process::ExitStatusExt;

use gosched::{Builder, grow_stack};

use crate::fixture::Library;
use crate::sandbox::{is_writable, own_stack};
use crate::support::{Child, Output, on_both_back_ends, procs};

const DEFAULT_SIZE: &str = if cfg!(debug_assertions) { "2048 KiB" } else { "1024 KiB" };

/// Values of `GOSCHED_GUARDS` for each kind of guard. The first is marks, where the kernel has them.
pub const GUARDS: [&str; 4] = ["auto", "userfaultfd", "gaps", "moving"];

pub fn recurse_for_ever(depth: usize) -> usize {
    let frame = black_box([depth; 16]);
    if black_box(true) { recurse_for_ever(depth + 1) + black_box(frame)[0] } else { 0 }
}

/// Runs `f` on a goroutine named "deep", with each kind of guard, and expects it to overflow a stack of `size`.
fn overflows(size: &str, f: fn()) -> [Output; 4] {
    GUARDS.map(|guards| {
        let output = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_GUARDS", guards).run(|| {
            // It has neighbours on both sides.
            gosched::run(|| (crate::in_slots(20, |_| ()), Builder::new().name("deep").go(f).unwrap().join().unwrap()));
        });
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
        for part in [&format!("\"deep\" has overflowed its stack of {size}"), "stacks.rs", "stack_size", "grow_stack"] {
            assert!(output.stderr.contains(part), "no {part:?} in {}", output.stderr);
        }
        output
    })
}

#[test]
fn the_default_stack_holds_real_work_and_an_overflow_is_explained() {
    let outputs = overflows(DEFAULT_SIZE, || {
        black_box((std::hash::RandomState::new(), fastrand::u64(..)));
        assert!(std::backtrace::Backtrace::force_capture().to_string().contains("slot_loop"));
        assert!(("localhost", 80).to_socket_addrs().unwrap().all(|address| address.ip().is_loopback()));
        eprintln!("all three worked");
        recurse_for_ever(0);
    });
    assert!(outputs.iter().all(|output| output.stderr.contains("all three worked")));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "it needs a debug build")]
fn a_debug_builds_default_stack_holds_what_a_threads_does() {
    fn descend_to(floor: usize) {
        let frame = black_box([0_u8; 512]);
        if frame.as_ptr().addr() > floor {
            descend_to(floor);
        }
        black_box(&frame);
    }
    fn use_nearly_2_mib() {
        let top = 0_u8;
        descend_to(black_box(&raw const top).addr() - (2000 << 10));
    }
    on_both_back_ends(procs(1), || {
        std::thread::spawn(use_nearly_2_mib).join().unwrap();
        gosched::go(use_nearly_2_mib).join().unwrap();
    });
}

#[test]
fn an_overflow_of_a_segment_gives_the_segments_size() {
    overflows("272 KiB", || _ = grow_stack(usize::MAX, 256 << 10, || recurse_for_ever(0)));
}

#[test]
fn a_60_kib_c_frame_at_the_end_of_the_stack_faults_in_the_guard() {
    overflows(DEFAULT_SIZE, || {
        let library = Library::load("frame.c", &["-fno-stack-clash-protection", "-fno-stack-protector"]);
        library.function::<extern "C" fn(usize) -> i32>(c"step_over")(own_stack().start);
    });
}

/// Fails unless both ends of the guard below `stack_end` fault.
pub fn assert_guarded(stack_end: usize) {
    assert!(!is_writable(stack_end - 1) && !is_writable(stack_end - (64 << 10)));
}
