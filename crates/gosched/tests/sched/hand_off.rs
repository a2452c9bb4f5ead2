//! Goroutines that block their OS thread.

use std::io::Read;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use gosched::{blocking, chan, go, scope, sleep};
use rustix::thread::futex;

use crate::all;
use crate::support::{Child, block_thread, eventually, isolated, ms, on_both_back_ends, procs, threads};

/// Blocks the thread until `count` callers have come, so each needs a thread of its own.
fn block_until_all_arrive(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    while arrived.load(SeqCst) < count {
        block_thread(ms(5));
    }
}

#[test]
fn blocked_threads_give_up_their_p_and_later_retire() {
    isolated(procs(1).time_slice(Duration::MAX), || {
        let before = threads();
        let (announced, unannounced) = (AtomicUsize::new(0), AtomicUsize::new(0));
        all(30, |_| blocking(|| block_until_all_arrive(&announced, 30)));
        all(40, |_| block_until_all_arrive(&unannounced, 40));
        assert!(gosched::metrics::snapshot().threads >= 40);
        eventually(|| threads() <= before + 1);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn blocking_returns_values_nests_parks_and_unwinds() {
    on_both_back_ends(procs(1), || {
        assert_eq!(blocking(|| blocking(|| go(|| (sleep(ms(1)), 5).1).join().unwrap())), 5);
        assert!(std::panic::catch_unwind(|| blocking(|| panic!("while blocking"))).is_err());
        assert_eq!(all(50, |index| (0..20).map(|_| blocking(|| index)).sum::<usize>()).iter().sum::<usize>(), 24_500);
    });
}

#[test]
fn eight_loops_of_system_calls_on_two_ps_all_progress() {
    on_both_back_ends(procs(2), || {
        let done = AtomicUsize::new(0);
        all(8, |_| {
            (0..20).for_each(|_| (block_thread(Duration::from_micros(100)), gosched::preempt_point()).1);
            block_until_all_arrive(&done, 8);
        });
    });
}

#[test]
fn a_marked_call_that_waits_gives_up_its_p() {
    isolated(procs(1).time_slice(Duration::MAX), || {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        let hand_offs = || gosched::metrics::snapshot().hand_offs;
        let before = hand_offs();
        for _ in 0..20 {
            // Opening one end of a named pipe waits for the other.
            all(2, |end| drop(std::fs::File::options().read(end == 0).write(end == 1).open(&path).unwrap()));
        }
        assert!(hand_offs() >= before + 20);
    });
}

#[test]
fn at_the_thread_limit_work_queues() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        procs(2).max_threads(8).build().unwrap().run(|| {
            let (others, call) = (threads() - 1, || (block_thread(ms(20)), threads()).1);
            let most = all(200, |index| if index % 2 == 0 { call() } else { blocking(call) }).into_iter().max();
            assert!((3..=8).contains(&(most.unwrap() - others)), "{most:?} threads, {others} of them not Ms");
        });
    });
    assert_eq!(output.assert_success().stderr, "");
}

#[test]
fn gridlock_at_the_limit_is_broken_for_started_goroutines_only_and_said_once() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        procs(1).max_threads(3).build().unwrap().run(|| {
            let (arrived, open) = (AtomicUsize::new(0), AtomicU32::new(0));
            // In one call. Between two, it could be preempted, and its thread would rightly start another.
            let block = || {
                arrived.fetch_add(1, SeqCst);
                while open.load(SeqCst) == 0 {
                    _ = futex::wait(&open, futex::Flags::PRIVATE, 0, None);
                }
            };
            let arrived_in_gridlock = scope(|s| {
                // They fill every thread, and wait for this goroutine.
                (0..20).for_each(|_| drop(s.go(block)));
                eventually(|| arrived.load(SeqCst) >= 3);
                (0..10).for_each(|_| sleep(ms(5)));
                let count = arrived.load(SeqCst);
                open.store(1, SeqCst);
                futex::wake(&open, futex::Flags::PRIVATE, 20).unwrap();
                count
            });
            assert_eq!((arrived_in_gridlock, arrived.load(SeqCst)), (3, 20));
        });
    });
    let stderr = output.assert_success().stderr;
    assert_eq!(stderr.matches("Going past `max_threads`").count(), 1, "{stderr}");
}

#[test]
fn the_process_exits_at_once_whatever_its_goroutines_are_in() {
    let start = Instant::now();
    let output = Child::new().run(|| {
        gosched::run(|| {
            let (started, starts) = chan::unbounded();
            let blockers: [fn(); 3] = [
                || _ = std::io::stdin().read(&mut [0]),
                || block_thread(ms(100_000)),
                || loop {
                    std::hint::spin_loop()
                },
            ];
            for (blocker, started) in blockers.into_iter().zip(std::iter::repeat(started)) {
                go(move || (started.send(()), blocker()));
            }
            assert_eq!(starts.iter().take(3).count(), 3);
            sleep(ms(20));
        });
    });
    output.assert_success();
    assert!(start.elapsed() < Duration::from_secs(20));
}
