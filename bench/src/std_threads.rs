//! Workloads that use only `std::thread` and `std::sync`. gosched runs them with its threads adopted.

use bench_harness::{Round, Workload, memory, millis, ns_per};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Instant;

/// A workload, and one round of it at size N.
type Entry = (Workload, fn(u64) -> Round);

const WORKLOADS: [Entry; 3] = [
    (Workload::repeated("std_thread_spawn_join", 10_000, "ns/op"), spawn_join),
    (Workload::repeated("std_thread_pingpong", 20_000, "ns/roundtrip"), pingpong),
    (Workload::once("std_thread_parked", 10_000, "bytes/task"), parked),
];

pub fn workloads() -> impl Iterator<Item = Workload> {
    WORKLOADS.into_iter().map(|(workload, _)| workload)
}

/// What runs one round of the workload, on a thread of its own. None if it is not one of these.
pub fn find(name: &str) -> Option<impl Fn(u64) -> Round + use<>> {
    let (_, round) = WORKLOADS.into_iter().find(|(workload, _)| workload.name == name)?;
    Some(move |n| thread::spawn(move || round(n)).join().unwrap())
}

fn spawn_join(n: u64) -> Round {
    let start = Instant::now();
    let sum = (0..n).map(|i| thread::spawn(move || i).join().unwrap()).sum();
    (ns_per(start, n), sum)
}

fn pingpong(n: u64) -> Round {
    let (ping, pinged) = mpsc::channel();
    let (pong, ponged) = mpsc::channel();
    thread::spawn(move || pinged.iter().try_for_each(|i: u64| pong.send(i + 1)));
    let start = Instant::now();
    let round_trip = |i| {
        ping.send(i).unwrap();
        ponged.recv().unwrap()
    };
    let sum = (0..n).map(round_trip).sum();
    (ns_per(start, n), sum)
}

/// The kernel's stacks and its own records, for the whole machine.
fn kernel_memory() -> f64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap();
    let lines = text.lines().filter(|line| line.starts_with("KernelStack:") || line.starts_with("SUnreclaim:"));
    lines.map(|line| 1024.0 * line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()).sum()
}

fn parked(n: u64) -> Round {
    let everyone = &Barrier::new(n as usize + 1);
    let before = memory() + kernel_memory();
    thread::scope(|scope| {
        let wait_twice = move |i| {
            everyone.wait();
            everyone.wait();
            i
        };
        let threads = Vec::from_iter((0..n).map(|i| scope.spawn(move || wait_twice(i))));
        everyone.wait();
        thread::sleep(millis(100));
        let grown = memory() + kernel_memory() - before;
        everyone.wait();
        (grown / n as f64, threads.into_iter().map(|thread| thread.join().unwrap()).sum())
    })
}
