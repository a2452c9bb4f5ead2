//! The standard library's locks and channels under contention. They park through the futex hook.

use super::{Entry, MICROSECOND, all, churn, share};
use bench_harness::{Round, Workload, ns_per};
use std::collections::VecDeque;
use std::hint::black_box;
use std::ops::{Deref, DerefMut};
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::time::Instant;

pub const WORKLOADS: &[Entry] = &[
    (Workload::repeated("std_mutex", 4, "ns/op"), std_mutex),
    (Workload::repeated("std_rwlock", 4, "ns/op"), std_rwlock),
    (Workload::repeated("std_condvar", 4, "ns/msg"), condvar_queue),
    (Workload::repeated("std_mpsc", 4, "ns/msg"), |n| many_to_one(n, 128)),
    (Workload::repeated("std_mpsc_unbuffered", 4, "ns/msg"), |n| many_to_one(n, 0)),
    (Workload::repeated("std_map", 100, "ns/op"), shared_map),
    (Workload::repeated("std_cache", 100, "ns/op"), cache),
    (Workload::repeated("std_barrier", 100, "ns/wait"), barrier),
    (Workload::repeated("std_philosophers", 5, "ns/meal"), philosophers),
    (Workload::repeated("std_held", 100, "ns/op"), held_across_call),
];

/// The critical section of operation `i`. The yield makes others find the lock taken even at one P.
fn hold(i: u64) {
    black_box(churn(i, MICROSECOND / 20));
    if i.is_multiple_of(16) {
        gosched::yield_now();
    }
}

/// Shares a round's operations out among `n` goroutines, and returns the time for one.
fn contend(n: u64, operation: impl Fn(u64) + Sync) -> f64 {
    let t = Instant::now();
    all(n, |_| {
        (0..share(n)).for_each(&operation);
        0
    });
    ns_per(t, n * share(n))
}

/// One round on any kind of mutex around a counter that starts at 0.
pub fn contended_mutex<Guard: DerefMut<Target = u64>>(n: u64, lock: impl Fn() -> Guard + Sync) -> Round {
    (contend(n, |i| increment(i, lock())), *lock())
}

/// One round on any kind of reader-writer lock around a counter that starts at 0.
pub fn contended_rwlock<Shared: Deref<Target = u64>, Exclusive: DerefMut<Target = u64>>(
    n: u64,
    read: impl Fn() -> Shared + Sync,
    write: impl Fn() -> Exclusive + Sync,
) -> Round {
    let value = contend(n, |i| {
        if i.is_multiple_of(10) {
            increment(i, write());
        } else {
            let _guard = read();
            hold(i);
        }
    });
    (value, *read())
}

/// Reads before the work and writes after it, so that the checksum shows a lock that lets two in.
fn increment(i: u64, mut counter: impl DerefMut<Target = u64>) {
    let seen = *counter;
    hold(i);
    *counter = seen + 1;
}

fn std_mutex(n: u64) -> Round {
    let counter = Mutex::new(0);
    contended_mutex(n, || counter.lock().unwrap())
}

fn std_rwlock(n: u64) -> Round {
    let counter = RwLock::new(0);
    contended_rwlock(n, || counter.read().unwrap(), || counter.write().unwrap())
}

fn condvar_queue(n: u64) -> Round {
    const CAPACITY: usize = 16;
    let (t, queue) = (Instant::now(), Mutex::new(VecDeque::with_capacity(CAPACITY)));
    let (not_full, not_empty) = (Condvar::new(), Condvar::new());
    let push = |i| {
        not_full.wait_while(queue.lock().unwrap(), |queue| queue.len() == CAPACITY).unwrap().push_back(i + 1);
        not_empty.notify_one();
        0
    };
    let pop = || {
        let front = not_empty.wait_while(queue.lock().unwrap(), |queue| queue.is_empty()).unwrap().pop_front();
        not_full.notify_one();
        front.unwrap()
    };
    let sum = all(2 * n, |task| (0..share(n)).map(|i| if task.is_multiple_of(2) { push(i) } else { pop() }).sum());
    (ns_per(t, n * share(n)), sum)
}

fn many_to_one(n: u64, capacity: usize) -> Round {
    let (t, (tx, rx)) = (Instant::now(), mpsc::sync_channel(capacity));
    for _ in 0..n {
        let tx = tx.clone();
        gosched::go(move || (0..share(n)).for_each(|i| tx.send(i).unwrap()));
    }
    let sum = (0..n * share(n)).map(|_| rx.recv().unwrap() + 1).sum();
    (ns_per(t, n * share(n)), sum)
}

fn shared_map(n: u64) -> Round {
    let counts = Mutex::new([0; 256]);
    let value = contend(n, |i| {
        let key = churn(i, MICROSECOND / 10);
        counts.lock().unwrap()[key as usize % 256] += 1;
    });
    (value, counts.lock().unwrap().iter().sum())
}

fn cache(n: u64) -> Round {
    let version = RwLock::new(0);
    let value = contend(n, |i| {
        if i.is_multiple_of(10) {
            *version.write().unwrap() += 1;
        } else {
            black_box(churn(*version.read().unwrap(), MICROSECOND / 10));
        }
        if i.is_multiple_of(4) {
            gosched::yield_now();
        }
    });
    (value, *version.read().unwrap())
}

fn barrier(n: u64) -> Round {
    let (t, barrier) = (Instant::now(), Barrier::new(n as usize));
    let leaders = all(n, |_| (0..share(n)).filter(|_| barrier.wait().is_leader()).count() as u64);
    (ns_per(t, n * share(n)), leaders)
}

fn philosophers(n: u64) -> Round {
    let (t, forks) = (Instant::now(), (0..n.max(2)).map(|_| Mutex::new(())).collect::<Vec<_>>());
    let meals = all(n, |seat| {
        let (left, right) = (seat as usize, (seat as usize + 1) % forks.len());
        let eat = |&i: &u64| {
            let _forks = (forks[left.min(right)].lock(), forks[left.max(right)].lock());
            hold(i);
        };
        (0..share(n)).inspect(eat).count() as u64
    });
    (ns_per(t, n * share(n)), meals)
}

fn held_across_call(n: u64) -> Round {
    let ((request, requests), (reply, replies)) = (gosched::chan::bounded(0), gosched::chan::bounded(0));
    gosched::go(move || requests.iter().for_each(|v: u64| reply.send(v + 1).unwrap()));
    let counter = Mutex::new(0);
    let value = contend(n, |_| {
        let mut counter = counter.lock().unwrap();
        request.send(*counter).unwrap();
        *counter = replies.recv().unwrap();
    });
    (value, *counter.lock().unwrap())
}
