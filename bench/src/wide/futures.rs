//! Goroutines that hold no stack. The `async` workloads have twins in the Tokio peer.

use super::Entry;
use bench_harness::{Round, Tally, Workload, leak, millis, ns_per};
use gosched::{after_func, chan, go_async};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("async_spawn_join", 200_000, "ns/op"), spawn_join),
    (Workload::repeated("async_yield", 1000, "ns/yield"), yields),
    (Workload::repeated("after_func", 100_000, "ns/timer"), timers_that_run),
    (Workload::repeated("after_func_stopped", 100_000, "ns/timer"), stopped_timers),
];

fn spawn_join(n: u64) -> Round {
    let driver = async move {
        let (t, mut sum) = (Instant::now(), 0);
        for i in 0..n {
            sum += go_async(async move { i }).await.unwrap();
        }
        (ns_per(t, n), sum)
    };
    go_async(driver).join().unwrap()
}

fn yields(n: u64) -> Round {
    let start = |_| {
        let mut count = 0;
        go_async(poll_fn(move |context| {
            if count == n {
                return Poll::Ready(count);
            }
            count += 1;
            context.waker().wake_by_ref();
            Poll::Pending
        }))
    };
    let t = Instant::now();
    let tasks: Vec<_> = (0..1000).map(start).collect();
    let sum = tasks.into_iter().map(|task| task.join().unwrap()).sum();
    (ns_per(t, 1000 * n), sum)
}

fn timers_that_run(n: u64) -> Round {
    let (tally, (done, finished)) = (leak(Tally::new(n)), leak(chan::bounded(1)));
    let t = Instant::now();
    for i in 0..n {
        after_func(millis(1), move || {
            if tally.finish(i) {
                done.send(()).unwrap();
            }
        });
    }
    finished.recv().unwrap();
    (ns_per(t, n), tally.sum())
}

fn stopped_timers(n: u64) -> Round {
    let t = Instant::now();
    let timers: Vec<_> = (0..n).map(|_| after_func(millis(3_600_000), || ())).collect();
    let stopped = timers.into_iter().filter(|timer| timer.stop()).count();
    // A stopped timer's goroutine still has to end.
    gosched::yield_now();
    (ns_per(t, n), stopped as u64)
}
