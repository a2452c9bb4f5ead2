//! Goroutines that wake, or have only a little to do, beside ones that compute without end.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use gosched::{Priority, RuntimeBuilder, blocking, chan, scope, sleep, sync, yield_now};

use crate::beside;
use crate::support::{block_thread, eventually, isolated, ms, procs};

/// A busy loop counts its steps. A loaded machine makes it take fewer in a given time, and never more.
const STEP: Duration = Duration::from_millis(1);
const STEPS_IN_A_SLICE: u32 = 200;
const WAKE_UPS: usize = 7;

/// Each test has a process to itself.
static STEPS: AtomicU32 = AtomicU32::new(0);

fn compute_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn median(mut counts: Vec<u32>) -> u32 {
    counts.sort_unstable();
    counts[counts.len() / 2]
}

/// Calls `wait`, which returns the count of steps at its wake-up, beside a loop that takes those steps.
fn assert_runs_soon(after_each_step: impl Fn() + Sync, mut wait: impl FnMut() -> u32) {
    let step = || {
        compute_for(STEP);
        STEPS.fetch_add(1, SeqCst);
        after_each_step();
    };
    let mut steps_waited = || {
        let woken_at = wait();
        STEPS.load(SeqCst) - woken_at
    };
    let waited = beside(1, Priority::Normal, step, || (0..WAKE_UPS).map(|_| steps_waited()).collect::<Vec<_>>());
    assert!(median(waited.clone()) < STEPS_IN_A_SLICE / 4, "it waited for {waited:?} steps");
}

fn long_slices(count: usize) -> RuntimeBuilder {
    procs(count).time_slice(STEPS_IN_A_SLICE * STEP)
}

/// For a plain thread. Returns the count once the busy loop has taken a few more steps, and so has the P.
fn some_steps_later() -> u32 {
    let before = STEPS.load(SeqCst);
    while STEPS.load(SeqCst) < before + 8 {
        block_thread(STEP);
    }
    STEPS.load(SeqCst)
}

#[test]
fn one_that_returns_from_a_blocking_call_waits_for_no_slice() {
    isolated(long_slices(1), || assert_runs_soon(|| (), || blocking(some_steps_later)));
}

#[test]
fn one_that_a_plain_thread_wakes_waits_for_no_slice() {
    isolated(long_slices(1), || {
        let wait = || {
            let (tx, rx) = std::sync::mpsc::channel();
            std::thread::scope(|threads| {
                threads.spawn(|| tx.send(some_steps_later()).unwrap());
                rx.recv().unwrap()
            })
        };
        assert_runs_soon(|| (), wait);
    });
}

#[test]
fn one_that_a_socket_wakes_waits_for_no_slice() {
    isolated(long_slices(1), || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let wait = || {
            std::thread::scope(|threads| {
                threads.spawn(|| far.write_all(&some_steps_later().to_ne_bytes()).unwrap());
                let mut count = [0; 4];
                near.read_exact(&mut count).unwrap();
                u32::from_ne_bytes(count)
            })
        };
        assert_runs_soon(|| (), wait);
    });
}

fn assert_receiver_runs_soon() {
    let (tx, rx) = chan::bounded(0);
    assert_runs_soon(|| _ = tx.try_send(STEPS.load(SeqCst)), || rx.recv().unwrap());
}

#[test]
fn one_that_the_busy_loop_sends_to_waits_for_no_slice() {
    isolated(long_slices(1), assert_receiver_runs_soon);
}

#[test]
fn one_behind_a_busy_loop_waits_for_no_slice_when_the_other_p_is_never_idle() {
    isolated(long_slices(2), || beside(1, Priority::Normal, yield_now, assert_receiver_runs_soon));
}

#[test]
fn one_that_the_busy_loop_unlocks_for_waits_for_no_slice() {
    isolated(long_slices(1), || {
        let released_at = sync::Mutex::new(0);
        let (held, is_held) = chan::bounded(0);
        let hold_for_a_step = || {
            let mut released_at = released_at.lock().unwrap();
            if held.try_send(()).is_ok() {
                yield_now();
                *released_at = STEPS.load(SeqCst);
            }
        };
        assert_runs_soon(hold_for_a_step, || {
            is_held.recv().unwrap();
            *released_at.lock().unwrap()
        });
    });
}

#[test]
fn short_work_that_is_interrupted_does_not_queue_behind_every_busy_loop() {
    const LOOPS: u32 = 16;
    const ALL: u64 = (1 << LOOPS) - 1;
    isolated(procs(1).time_slice(ms(40)), || {
        let have_run = AtomicU64::new(0);
        let stop = AtomicBool::new(false);
        let loops_meanwhile = |_| {
            sleep(ms(2));
            have_run.store(0, SeqCst);
            compute_for(ms(10));
            have_run.load(SeqCst).count_ones()
        };
        let counts: Vec<_> = scope(|s| {
            let (have_run, stop) = (&have_run, &stop);
            for index in 0..LOOPS {
                s.go(move || {
                    while !stop.load(SeqCst) {
                        have_run.fetch_or(1 << index, SeqCst);
                    }
                });
            }
            // By the end of two laps each has used up a slice.
            for _ in 0..2 {
                have_run.store(0, SeqCst);
                eventually(|| have_run.load(SeqCst) == ALL);
            }
            let counts = beside(1, Priority::Normal, || sleep(ms(1)), || (0..15).map(loops_meanwhile).collect());
            stop.store(true, SeqCst);
            counts
        });
        assert!(median(counts.clone()) < LOOPS, "{counts:?} busy loops ran meanwhile");
    });
}
