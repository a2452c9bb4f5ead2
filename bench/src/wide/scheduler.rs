//! What only gosched can be asked: how punctual a priority is, and how much its Ps share.

use super::Entry;
use bench_harness::{Round, Workload, leak, millis, ns_per, percentile};
use gosched::{Builder, Priority, Runtime, metrics};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::once("heartbeat", 1000, "us-p99"), heartbeat),
    (Workload::once("sharing_spawn", 1_000_000, SHARED), |n| sharing("spawn", n)),
    (Workload::once("sharing_spawn_join", 200_000, SHARED), |n| sharing("spawn_join", n)),
    (Workload::once("sharing_skynet", 1_000_000, SHARED), |n| sharing("skynet", n)),
    (Workload::once("sharing_yield", 1000, SHARED), |n| sharing("yield", n)),
    (Workload::once("sharing_pingpong", 200_000, SHARED), |n| sharing("pingpong", n)),
    (Workload::once("sharing_mpmc", 250_000, SHARED), |n| sharing("mpmc", n)),
    (Workload::once("sharing_select", 250_000, SHARED), |n| sharing("select", n)),
    (Workload::once("sharing_sieve", 3000, SHARED), |n| sharing("sieve", n)),
    (Workload::once("sharing_fib", 30, SHARED), |n| sharing("fib", n)),
];

const SHARED: &str = "shared-ops/1k-switches";
const MANY_PROCS: usize = 64;

fn heartbeat(n: u64) -> Round {
    let stop = leak(AtomicBool::new(false));
    let spin = || Builder::new().priority(Priority::Low).go(|| while !stop.load(Relaxed) {}).unwrap();
    let spinners: Vec<_> = (0..200).map(|_| spin()).collect();
    let lateness = |_| {
        let t = Instant::now();
        gosched::sleep(millis(1));
        ns_per(t, 1000) - 1000.0
    };
    let beats = Builder::new().priority(Priority::High).go(move || (0..n).map(lateness).collect()).unwrap();
    let late = beats.join().unwrap();
    stop.store(true, Relaxed);
    spinners.into_iter().for_each(|spinner| spinner.join().unwrap());
    percentile(99, late)
}

/// Counts, for 300 ms of `workload` on many Ps after a first round, the operations that would get dearer with every core.
fn sharing(workload: &str, n: u64) -> Round {
    let counts = || {
        let metrics::Snapshot { shared, switches, .. } = metrics::snapshot();
        (shared.by_kind().map(|(_, count)| count).sum::<u64>(), switches)
    };
    Runtime::builder().procs(MANY_PROCS).build().unwrap().run(|| {
        let round = || crate::stackful::round(workload, MANY_PROCS as u64, n).1;
        round();
        let (t, before, check) = (Instant::now(), counts(), round());
        while t.elapsed() < millis(300) {
            round();
        }
        let after = counts();
        (1000.0 * (after.0 - before.0) as f64 / (after.1 - before.1) as f64, check)
    })
}
