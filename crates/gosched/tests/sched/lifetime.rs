//! What a runtime costs while it is idle, and what it gives back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use gosched::{chan, go, sleep};

use crate::all;
use crate::support::{Child, block_thread, eventually, isolated, memory, ms, procs, sleeps, status, threads};

static DESTROYED: AtomicUsize = AtomicUsize::new(0);

/// Its destructor blocks, and needs the runtime.
struct Local;

impl Drop for Local {
    fn drop(&mut self) {
        sleep(ms(1));
        DESTROYED.fetch_add(1, SeqCst);
    }
}

thread_local!(static LOCAL: Local = const { Local });

#[test]
fn unused_slots_retire_after_five_seconds_and_their_memory_goes_back() {
    isolated(procs(2), || {
        let (before, all_alive) = (memory(), Barrier::new(10_000));
        all(10_000, |_| (LOCAL.with(|_| ()), all_alive.wait()));
        let (ended, spike) = (Instant::now(), memory() - before);
        eventually(|| DESTROYED.load(SeqCst) == 10_000);
        assert!(ended.elapsed() > Duration::from_secs(3));
        eventually(|| memory() < before + spike / 8);
        assert_eq!(all(100, |index| (LOCAL.with(|_| ()), sleep(ms(1)), index).2).iter().sum::<usize>(), 4950);
    });
}

#[test]
fn a_dropped_runtime_runs_on_and_then_leaves_nothing() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let before = threads();
        let (runtime, (release, released)) = (procs(3).build().unwrap(), chan::bounded::<()>(0));
        let all_alive = Arc::new(Barrier::new(1000));
        let main = runtime.go(move || {
            _ = released.recv();
            all(1000, |_| (LOCAL.with(|_| ()), all_alive.wait()));
            status("VmSize")
        });
        drop(runtime);
        std::thread::sleep(ms(50));
        drop(release);
        let address_space = main.join().unwrap();
        eventually(|| threads() == before);
        assert_eq!(DESTROYED.load(SeqCst), 1000);
        assert!(status("VmSize") + (900 << 10) < address_space);
    });
    output.assert_success();
}

#[test]
fn an_idle_runtime_wakes_at_most_once_a_second() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let (runtime, (_open, never)) = (procs(4).build().unwrap(), chan::bounded::<()>(0));
        runtime.run(|| {
            go(move || never.recv());
            go(|| sleep(Duration::from_secs(3600)));
            go(|| block_thread(Duration::from_secs(3600)));
            go(std::thread::park);
        });
        std::thread::sleep(ms(2200));
        let (before, start) = (sleeps(), Instant::now());
        std::thread::sleep(ms(2200));
        // One of them is this thread's own.
        let wakes = sleeps().saturating_sub(before + 1);
        assert!(wakes as u64 <= start.elapsed().as_secs() + 1, "{wakes} wake-ups");
    });
    output.assert_success();
}
