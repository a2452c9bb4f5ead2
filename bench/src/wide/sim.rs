//! What simulations cost: to those who run them, and to everyone else in a build that has the feature.

use bench_harness::{Round, Workload, ns_per};
use std::time::Instant;

use super::Entry;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("clock", 1_000_000, "ns/op"), clock),
    #[cfg(feature = "sim")]
    (Workload::repeated("sim_runs", 1000, "runs/s"), sim_runs),
];

fn clock(n: u64) -> Round {
    let start = Instant::now();
    let in_order = (0..n).filter(|_| Instant::now() >= start).count();
    (ns_per(start, n), in_order as u64)
}

#[cfg(feature = "sim")]
fn sim_runs(n: u64) -> Round {
    use std::collections::HashMap;
    use std::sync::Mutex;

    let test = || {
        let ((tx, rx), table) = (gosched::chan::bounded(0), Mutex::new(HashMap::new()));
        gosched::scope(|scope| {
            for worker in 0..10 {
                let (tx, table) = (&tx, &table);
                scope.go(move || {
                    std::thread::sleep(std::time::Duration::from_secs(worker % 3));
                    let mut table = table.lock().unwrap();
                    table.insert(worker, std::thread::current().id());
                    tx.send(worker).unwrap();
                });
            }
            rx.iter().take(10).sum::<u64>()
        })
    };
    let start = Instant::now();
    let sum = (0..n).map(|seed| gosched::sim::run(seed, test)).sum();
    (1e9 / ns_per(start, n), sum)
}
