//! Blocking crates, unmodified, on goroutines. Hand-off hides a call that holds its thread, so each test runs in a
//! process of its own and counts OS threads. `.ci/compat` starts the servers that `databases` needs.

mod adopted;
mod databases;
mod interrupted;
mod local;
mod rate_limits;
#[path = "../../../../crates/gosched/tests/support/mod.rs"]
mod support;
mod tokio_interop;
mod web;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use gosched::{RuntimeBuilder, scope};
use support::{Child, ms};

/// The runtime's threads, the harness's, a crate's own few, and spares that a loaded machine provokes.
const FEW_THREADS: usize = 24;

/// Has `malloc` take its memory in large steps. Mapping each of ureq's buffers would put threads to sleep on the kernel's
/// lock for the address space, and those that took over their Ps would be blamed on the crate's waits.
const FEW_MAPPINGS: &str =
    "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.top_pad=0x4000000:glibc.malloc.trim_threshold=0x40000000";

static MOST_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Runs `f` as a main goroutine in a new process, which must never have more than `limit` threads. It must be the whole
/// of its test.
fn within_threads(limit: usize, settings: RuntimeBuilder, f: fn()) {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GLIBC_TUNABLES", FEW_MAPPINGS).run(|| {
        let count = || MOST_THREADS.fetch_max(support::threads(), Relaxed);
        thread::spawn(move || std::iter::repeat_with(count).for_each(|_| thread::sleep(ms(1))));
        let start = Instant::now();
        settings.build().unwrap().run(f);
        count();
        let most = MOST_THREADS.load(Relaxed);
        println!("{:.2?}, at most {most} threads", start.elapsed());
        assert!(most <= limit, "there were {most} threads");
    });
    println!("{}", output.assert_success().stdout.lines().last().unwrap());
}

/// Goroutines that are preempted many times in a millisecond.
fn preempted() -> RuntimeBuilder {
    support::procs(2).time_slice(ms(1) / 5)
}

/// Runs `f` in a goroutine for each number below `count`, and returns the results in order.
fn at_once<T: Send>(count: usize, f: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let f = &f;
    scope(|s| {
        let goroutines: Vec<_> = (0..count).map(|number| s.go(move || f(number))).collect();
        goroutines.into_iter().map(|goroutine| goroutine.join().unwrap()).collect()
    })
}
