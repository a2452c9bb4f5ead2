//! Other shapes of program.

use super::{Entry, MICROSECOND, OPS, all, churn, count, share};
use bench_harness::{Round, Workload, ms, ns_per};
use gosched::chan::{Receiver, bounded};
use gosched::{go, scope};
use std::hint::black_box;
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("ring", 1000, "ns/hop"), ring),
    (Workload::repeated("fan", 8, "ns/job"), |n| fan(n, share(n), 0)),
    (Workload::repeated("fan_2us", 8, "ns/job"), |n| fan(n, share(10 * n), 2 * MICROSECOND)),
    (Workload::repeated("fan_10us", 8, "ns/job"), |n| fan(n, share(10 * n), 10 * MICROSECOND)),
    (Workload::repeated("workers", 8, "ns/job"), workers),
    (Workload::repeated("pipeline_1us", 10_000, "ns/item"), |n| pipeline(n, MICROSECOND, 16)),
    (Workload::repeated("pipeline_1us_unbuffered", 10_000, "ns/item"), |n| pipeline(n, MICROSECOND, 0)),
    (Workload::repeated("pipeline_50us", 400, "ns/item"), |n| pipeline(n, 50 * MICROSECOND, 16)),
    (Workload::repeated("pipeline_50us_unbuffered", 400, "ns/item"), |n| pipeline(n, 50 * MICROSECOND, 0)),
    (Workload::repeated("pairs", 2, "ns/roundtrip"), pairs),
    (Workload::repeated("parallel", 8, "ms"), parallel),
    (Workload::repeated("bursts", 4, "ns/task"), bursts),
];

/// Starts a goroutine that passes on `f` of each input.
fn stage(input: Receiver<u64>, capacity: usize, f: impl Fn(u64) -> u64 + Send + 'static) -> Receiver<u64> {
    let (tx, output) = bounded(capacity);
    go(move || input.iter().for_each(|v| tx.send(f(v)).unwrap()));
    output
}

/// Keeps the 63 bits that print the same as signed and as unsigned.
fn xor_of(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, |x, v| x ^ v) >> 1
}

fn ring(n: u64) -> Round {
    let (t, laps) = (Instant::now(), 10 * share(n));
    let (first, input) = bounded(0);
    let last = (0..n).fold(input, |input, _| stage(input, 0, |v| v + 1));
    let token = (0..laps).fold(0, |token, _| {
        first.send(token).unwrap();
        last.recv().unwrap()
    });
    drop(first);
    last.recv().unwrap_err();
    (ns_per(t, n * laps), token)
}

fn fan(n: u64, waves: u64, steps: u64) -> Round {
    let (t, mut sum) = (Instant::now(), 0);
    let (result, results) = bounded(n as usize);
    scope(|scope| {
        let start_worker = |_| {
            let ((tx, input), result) = (bounded::<u64>(1), &result);
            scope.go(move || input.iter().for_each(|v| result.send((black_box(churn(v, steps)), v + 1).1).unwrap()));
            tx
        };
        let inputs: Vec<_> = (0..n).map(start_worker).collect();
        for wave in 0..waves {
            inputs.iter().for_each(|input| input.send(wave).unwrap());
            sum += results.iter().take(n as usize).sum::<u64>();
        }
    });
    (ns_per(t, n * waves), sum)
}

fn workers(n: u64) -> Round {
    let (t, jobs) = (Instant::now(), count(OPS, 64));
    let (result, results) = bounded(64);
    for _ in 0..n {
        let (jobs, result) = (jobs.clone(), result.clone());
        go(move || jobs.iter().for_each(|job| result.send(churn(job, MICROSECOND / 4)).unwrap()));
    }
    drop(result);
    let check = xor_of(results);
    (ns_per(t, OPS), check)
}

fn pipeline(n: u64, steps: u64, capacity: usize) -> Round {
    let t = Instant::now();
    let check = xor_of((0..4).fold(count(n, capacity), |input, _| stage(input, capacity, move |v| churn(v, steps))));
    (ns_per(t, n), check)
}

fn pairs(n: u64) -> Round {
    let t = Instant::now();
    let sum = all(n, |_| {
        let (ping, pinged) = bounded(0);
        let pong = stage(pinged, 0, |v| v + 1);
        let round_trip = |i| {
            ping.send(i).unwrap();
            pong.recv().unwrap()
        };
        (0..share(n)).map(round_trip).sum()
    });
    (ns_per(t, n * share(n)), sum)
}

fn parallel(n: u64) -> Round {
    let t = Instant::now();
    let tasks: Vec<_> = (1..=n).map(|i| go(move || churn(i, 40_000 * MICROSECOND / n))).collect();
    let check = xor_of(tasks.into_iter().map(|task| task.join().unwrap()));
    (ms(t), check)
}

fn bursts(n: u64) -> Round {
    let (t, mut cells) = (Instant::now(), vec![0; n as usize]);
    for burst in 0..share(n) {
        scope(|scope| {
            for cell in &mut cells {
                scope.go(move || *cell += burst + 1);
            }
        });
    }
    (ns_per(t, n * share(n)), cells.iter().sum())
}
