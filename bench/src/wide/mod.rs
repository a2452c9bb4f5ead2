//! The workloads that are compared with Go alone. Each module but `scheduler`, `sim` and `wake_ups` has a twin of its
//! name in peers/go.

mod futures;
mod idioms;
mod locks;
mod messages;
mod network;
mod scheduler;
mod service;
mod sim;
mod sync;
mod system;
mod topology;
mod wake_ups;

use bench_harness::{MICROSECOND, Round, Workload, churn};
use gosched::chan::{self, Receiver};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A workload, and one round of it at size N.
pub type Entry = (Workload, fn(u64) -> Round);

pub fn workloads() -> impl Iterator<Item = &'static Entry> {
    [
        topology::WORKLOADS,
        futures::WORKLOADS,
        idioms::WORKLOADS,
        messages::WORKLOADS,
        network::WORKLOADS,
        locks::WORKLOADS,
        sync::WORKLOADS,
        system::WORKLOADS,
        scheduler::WORKLOADS,
        service::WORKLOADS,
        sim::WORKLOADS,
        wake_ups::WORKLOADS,
    ]
    .into_iter()
    .flatten()
}

/// The operations in a round, where N is the number of goroutines that share them.
const OPS: u64 = 100_000;

fn share(n: u64) -> u64 {
    (OPS / n).max(1)
}

/// Runs `f(0)` … `f(n-1)` as goroutines and returns the sum of their results.
fn all(n: u64, f: impl Fn(u64) -> u64 + Sync) -> u64 {
    let total = AtomicU64::new(0);
    gosched::scope(|scope| {
        let (total, f) = (&total, &f);
        for i in 0..n {
            scope.go(move || {
                total.fetch_add(f(i), Relaxed);
            });
        }
    });
    total.into_inner()
}

/// Starts a goroutine that sends `1..=n` and closes the channel.
fn count(n: u64, capacity: usize) -> Receiver<u64> {
    let (tx, rx) = chan::bounded(capacity);
    gosched::go(move || (1..=n).for_each(|i| tx.send(i).unwrap()));
    rx
}
