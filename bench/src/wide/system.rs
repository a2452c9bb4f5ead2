//! Cold starts, memory, files and latency.

use super::{Entry, MICROSECOND, all, churn};
use crate::stackful::{Group, spawn_many};
use bench_harness::{Round, Workload, leak, memory, millis, ns_per, percentile};
use gosched::chan::{Receiver, bounded};
use gosched::{go, sleep};
use std::collections::HashMap;
use std::fs;
use std::hint::black_box;
use std::time::{Duration, Instant};

pub const WORKLOADS: &[Entry] = &[
    (Workload::once("cold_spawn", 1000, "ns/task"), spawn_many),
    (Workload::once("cold_crowd", 10_000, "ns/task"), |n| time_crowd(n, only_park)),
    (Workload::repeated("handlers", 10_000, "ns/task"), |n| time_crowd(n, handle)),
    (Workload::once("handlers_parked", 10_000, "bytes/task"), handlers_parked),
    (Workload::repeated("files", 100, "ns/read"), files),
    (Workload::once("nap_p50", 300, "us-p50"), |n| percentile(50, naps(n))),
    (Workload::once("nap_p99", 300, "us-p99"), |n| percentile(99, naps(n))),
    (Workload::once("wake_p50", 100, "us-p50"), |n| percentile(50, wake_then_compute(n))),
    (Workload::once("wake_p99", 100, "us-p99"), |n| percentile(99, wake_then_compute(n))),
];

/// Where a crowd waits until all of it has arrived.
struct Gate {
    arrived: &'static Group,
    opened: Receiver<()>,
}

impl Gate {
    fn park(&self) {
        self.arrived.finish(0);
        self.opened.recv().unwrap_err();
    }
}

/// Runs `n` goroutines that each park once, and calls `meanwhile` when all have got that far.
fn crowd(n: u64, task: fn(u64, &Gate) -> u64, meanwhile: impl FnOnce()) -> u64 {
    let (open, opened) = bounded(0);
    let (gate, finished) = (leak(Gate { arrived: Group::new(n), opened }), Group::new(n));
    for i in 0..n {
        go(move || finished.finish(task(i, gate)));
    }
    gate.arrived.wait();
    meanwhile();
    drop(open);
    finished.wait()
}

fn time_crowd(n: u64, task: fn(u64, &Gate) -> u64) -> Round {
    let t = Instant::now();
    let sum = crowd(n, task, || ());
    (ns_per(t, n), sum)
}

fn only_park(i: u64, gate: &Gate) -> u64 {
    gate.park();
    i
}

fn handle(i: u64, gate: &Gate) -> u64 {
    let mut headers = HashMap::new();
    headers.insert("path", format!("/users/{i}/orders"));
    headers.insert("elapsed", format!("{:.3} ms", i as f64 / 8.0));
    gate.park();
    headers.values().map(|value| value.len() as u64).sum()
}

fn handlers_parked(n: u64) -> Round {
    let (before, mut after) = (memory(), 0.0);
    let sum = crowd(n, handle, || {
        sleep(millis(3000));
        after = memory();
    });
    ((after - before) / n as f64, sum)
}

fn files(n: u64) -> Round {
    let dir = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..64).map(|k| dir.path().join(k.to_string())).collect();
    paths.iter().for_each(|path| fs::write(path, [0; 1024]).unwrap());
    let (t, each) = (Instant::now(), (10_000 / n).max(1));
    let read = |k| fs::read(&paths[k as usize % paths.len()]).unwrap().len() as u64;
    let sum = all(n, |task| (task..task + each).map(read).sum());
    (ns_per(t, n * each), sum)
}

fn naps(n: u64) -> Vec<f64> {
    let lateness = |_| {
        let t = Instant::now();
        sleep(Duration::from_micros(50));
        ns_per(t, 1000) - 50.0
    };
    (0..n).map(lateness).collect()
}

fn wake_then_compute(n: u64) -> Vec<f64> {
    let ((wake, woken), (delay, delays)) = (bounded(1), bounded(1));
    go(move || woken.iter().for_each(|sent| delay.send(ns_per(sent, 1000)).unwrap()));
    let sample = |i| {
        sleep(millis(1));
        wake.send(Instant::now()).unwrap();
        black_box(churn(black_box(i), 2000 * MICROSECOND));
        delays.recv().unwrap()
    };
    (0..n).map(sample).collect()
}
