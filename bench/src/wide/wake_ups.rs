//! How long a goroutine waits to run, once something has woken it beside busy loops. `hog` does the same for a timer.

use super::Entry;
use bench_harness::{Round, Workload, block_for, leak, ns_per, percentile};
use gosched::{Builder, Priority, chan, go, sync};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub const WORKLOADS: &[Entry] = &[
    (Workload::once("woken_by_thread", 500, "us-p99"), |n| thread_wakes(n, Priority::Normal)),
    (Workload::once("woken_by_socket", 500, "us-p99"), by_socket),
    (Workload::once("woken_by_call", 500, "us-p99"), by_call),
    (Workload::once("woken_by_channel", 500, "us-p99"), by_channel),
    (Workload::once("woken_by_lock", 500, "us-p99"), by_lock),
    (Workload::once("woken_beside_low", 500, "us-p99"), |n| thread_wakes(n, Priority::Low)),
];

/// The time before each wake-up. It varies, so as not to fall in step with the kernel's tick.
fn gap(index: u64) -> Duration {
    Duration::from_micros(200 + index * 787 % 2000)
}

fn compute_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// `start` starts the waker, and returns a function that waits for it and gives the time of the wake-up.
fn beside_busy_loops<W: FnMut(u64) -> Instant>(n: u64, priority: Priority, start: impl FnOnce() -> W) -> Round {
    let stop = leak(AtomicBool::new(false));
    let start_loop = |_| Builder::new().priority(priority).go(|| while !stop.load(SeqCst) {}).unwrap();
    let loops: Vec<_> = (0..2 * gosched::procs()).map(start_loop).collect();
    gosched::sleep(Duration::from_millis(50));
    let mut wait = start();
    let late = (0..n).map(|index| ns_per(wait(index), 1000)).collect();
    stop.store(true, SeqCst);
    for busy in loops {
        busy.join().unwrap();
    }
    percentile(99, late)
}

fn thread_wakes(n: u64, loops: Priority) -> Round {
    beside_busy_loops(n, loops, || {
        let (tx, rx) = mpsc::channel();
        std::thread::spawn(move || {
            for index in 0..n {
                std::thread::sleep(gap(index));
                tx.send(Instant::now()).unwrap();
            }
        });
        move |_| rx.recv().unwrap()
    })
}

fn by_socket(n: u64) -> Round {
    beside_busy_loops(n, Priority::Normal, || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let epoch = Instant::now();
        std::thread::spawn(move || {
            for index in 0..n {
                std::thread::sleep(gap(index));
                far.write_all(&(epoch.elapsed().as_nanos() as u64).to_ne_bytes()).unwrap();
            }
        });
        move |_| {
            let mut nanos = [0; 8];
            near.read_exact(&mut nanos).unwrap();
            epoch + Duration::from_nanos(u64::from_ne_bytes(nanos))
        }
    })
}

fn by_call(n: u64) -> Round {
    let call = |index| {
        block_for(gap(index));
        Instant::now()
    };
    beside_busy_loops(n, Priority::Normal, || move |index| gosched::blocking(|| call(index)))
}

/// The sender is one more busy loop.
fn by_channel(n: u64) -> Round {
    beside_busy_loops(n, Priority::Normal, || {
        let (tx, rx) = chan::unbounded();
        go(move || {
            for index in 0..n {
                compute_for(gap(index));
                tx.send(Instant::now()).unwrap();
            }
        });
        move |_| rx.recv().unwrap()
    })
}

/// The holder is one more busy loop. It has a lock for each wake-up, and holds them all to begin with.
fn by_lock(n: u64) -> Round {
    beside_busy_loops(n, Priority::Normal, || {
        let locks: &Vec<_> = leak((0..n).map(|_| sync::Mutex::new(Instant::now())).collect());
        let (tx, all_are_held) = chan::bounded(1);
        go(move || {
            let guards: Vec<_> = locks.iter().map(|lock| lock.lock().unwrap()).collect();
            tx.send(()).unwrap();
            for (index, mut released_at) in (0..).zip(guards) {
                compute_for(gap(index));
                *released_at = Instant::now();
            }
        });
        all_are_held.recv().unwrap();
        move |index| *locks[index as usize].lock().unwrap()
    })
}
