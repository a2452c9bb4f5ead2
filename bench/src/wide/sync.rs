//! gosched's own `sync` and `context`.

use super::locks::{contended_mutex, contended_rwlock};
use super::{Entry, all, share};
use bench_harness::{Round, Workload, ns_per};
use gosched::context::{Cancel, Context, Error};
use gosched::sync::{Mutex, Pool, RwLock, WaitGroup};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("sync_mutex_free", 1_000_000, "ns/op"), free_mutex),
    (Workload::repeated("sync_mutex", 4, "ns/op"), mutex),
    (Workload::repeated("sync_rwlock_read", 4, "ns/op"), read_locks),
    (Workload::repeated("sync_rwlock", 4, "ns/op"), rwlock),
    (Workload::repeated("sync_waitgroup", 1_000_000, "ns/op"), wait_group_counts),
    (Workload::repeated("sync_waitgroup_go", 4, "ns/task"), wait_group_go),
    (Workload::repeated("sync_pool", 4, "ns/op"), buffer_pool),
    (Workload::repeated("context_cancel", 4, "ns/op"), |n| contexts(n, Context::with_cancel)),
    (Workload::repeated("context_timeout", 4, "ns/op"), |n| {
        contexts(n, |ctx| ctx.with_timeout(Duration::from_secs(10)))
    }),
];

fn free_mutex(n: u64) -> Round {
    let (t, counter) = (Instant::now(), Mutex::new(0));
    let shared = black_box(&counter);
    (0..n).for_each(|_| *shared.lock().unwrap() += 1);
    (ns_per(t, n), counter.into_inner().unwrap())
}

fn mutex(n: u64) -> Round {
    let counter = Mutex::new(0);
    contended_mutex(n, || counter.lock().unwrap())
}

fn read_locks(n: u64) -> Round {
    let (t, one) = (Instant::now(), RwLock::new(1));
    let sum = all(n, |_| (0..share(n)).map(|_| *one.read().unwrap()).sum());
    (ns_per(t, n * share(n)), sum)
}

fn rwlock(n: u64) -> Round {
    let counter = RwLock::new(0);
    contended_rwlock(n, || counter.read().unwrap(), || counter.write().unwrap())
}

fn wait_group_counts(n: u64) -> Round {
    let (t, group, mut waits) = (Instant::now(), black_box(WaitGroup::new()), 0);
    for _ in 0..n {
        group.add(1);
        group.done();
        group.wait();
        waits += 1;
    }
    (ns_per(t, n), waits)
}

fn wait_group_go(n: u64) -> Round {
    static TOTAL: AtomicU64 = AtomicU64::new(0);
    let t = Instant::now();
    for _ in 0..share(n) {
        let group = WaitGroup::new();
        (0..n).for_each(|_| group.go(|| _ = TOTAL.fetch_add(1, Relaxed)));
        group.wait();
    }
    (ns_per(t, n * share(n)), TOTAL.swap(0, Relaxed))
}

fn buffer_pool(n: u64) -> Round {
    let (t, pool) = (Instant::now(), Pool::new(|| Box::new([0u8; 1024])));
    let use_buffer = |i| {
        let mut buffer = pool.get();
        buffer[i as usize % 1024] = 1;
        u64::from(buffer[i as usize % 1024])
    };
    let sum = all(n, |_| (0..share(n)).map(use_buffer).sum());
    (ns_per(t, n * share(n)), sum)
}

fn contexts(n: u64, derive: fn(&Context) -> (Context, Cancel)) -> Round {
    let (t, (parent, _cancel)) = (Instant::now(), Context::background().with_cancel());
    let is_cancelled = |_: &u64| {
        let (child, cancel) = derive(&parent);
        cancel.cancel();
        child.err() == Some(Error::Canceled)
    };
    let sum = all(n, |_| (0..share(n)).filter(is_cancelled).count() as u64);
    (ns_per(t, n * share(n)), sum)
}
