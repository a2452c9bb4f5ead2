//! What must work on every platform.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use gosched::context::{self, Context};
use gosched::sync::{Mutex, RwLock, WaitGroup};
use gosched::{Builder, Deadlock, Runtime, chan, debug, go, metrics, scope, select};

const MOMENT: Duration = Duration::from_millis(5);

/// Panics on a failure, and otherwise prints the back end.
pub fn run() {
    channels();
    deadlines();
    locks();
    a_cycle_is_broken();
    stacks_grow();
    a_loop_does_not_starve_its_neighbour();
    waits_are_seen();
    a_runtime_is_waited_for();
    println!("{:?}", gosched::backend());
}

fn channels() {
    let ((left, from_left), (right, from_right)) = (chan::bounded(0), chan::unbounded());
    let senders = [left, right].map(|tx| {
        go(move || {
            for n in 1..=500 {
                tx.send(n).unwrap();
            }
        })
    });
    let mut open = [from_left, from_right];
    let mut sum = 0;
    while sum < 2 * 125_250 {
        let (which, message) = select! {
            recv(open[0]) -> message => (0, message),
            recv(open[1]) -> message => (1, message),
        };
        match message {
            Ok(n) => sum += n,
            Err(_) => open[which] = chan::never(),
        }
    }
    assert_eq!(sum, 2 * 125_250);
    for sender in senders {
        gosched::block_on(sender).unwrap();
    }
}

fn deadlines() {
    let start = Instant::now();
    let (ctx, _cancel) = Context::background().with_deadline(start + 2 * MOMENT);
    assert_eq!((ctx.deadline(), chan::at(start + MOMENT).recv()), (Some(start + 2 * MOMENT), Ok(start + MOMENT)));
    assert!(ctx.done().recv().is_err() && start.elapsed() >= 2 * MOMENT);
    assert_eq!(ctx.err(), Some(context::Error::DeadlineExceeded));
}

fn locks() {
    let counts = Arc::new((Mutex::new(0), RwLock::new(0)));
    let group = WaitGroup::new();
    for counts in std::iter::repeat_n(counts.clone(), 8) {
        group.go(move || {
            for _ in 0..200 {
                let mut held = counts.0.lock().unwrap();
                gosched::yield_now();
                *held += 1;
                drop(held);
                *counts.1.write().unwrap() += 1;
                assert!(*counts.1.read().unwrap() > 0);
            }
        });
    }
    group.wait();
    assert_eq!((*counts.0.lock().unwrap(), *counts.1.read().unwrap()), (1600, 1600));
}

fn a_cycle_is_broken() {
    let locks = &[Mutex::new(()), Mutex::new(())];
    let both = &Barrier::new(2);
    let cross = |first: usize| move || drop((locks[first].lock(), both.wait(), locks[1 - first].lock()));
    let ends = scope(|s| [0, 1].map(|first| s.go(cross(first))).map(|goroutine| goroutine.join()));
    assert!(ends.iter().all(|end| end.as_ref().is_err_and(|panic| panic.is::<Deadlock>())));
}

fn stacks_grow() {
    fn depth(n: u32) -> u32 {
        if n == 0 { 0 } else { gosched::grow_stack(64 << 10, 1 << 20, || 1 + std::hint::black_box(depth(n - 1))) }
    }
    assert_eq!(Builder::new().stack_size(128 << 10).go(|| depth(50_000)).unwrap().join().unwrap(), 50_000);
    let unwinding = || gosched::grow_stack(usize::MAX, 1 << 20, || std::panic::resume_unwind(Box::new(7)));
    assert_eq!(go::<_, ()>(unwinding).join().unwrap_err().downcast_ref(), Some(&7));
}

fn a_loop_does_not_starve_its_neighbour() {
    let stop = AtomicBool::new(false);
    Runtime::builder().procs(1).build().unwrap().run(|| {
        scope(|s| {
            s.go(|| {
                while !stop.load(SeqCst) {
                    std::hint::spin_loop()
                }
            });
            gosched::sleep(MOMENT);
            stop.store(true, SeqCst);
        })
    });
}

fn a_runtime_is_waited_for() {
    let runtime = Runtime::new().unwrap();
    let (release, released) = chan::bounded::<()>(0);
    runtime.go(move || drop(go(move || released.recv())));
    assert!(!runtime.wait_timeout(MOMENT));
    drop(release);
    runtime.wait();
}

fn waits_are_seen() {
    let ((open, jobs), before) = (chan::bounded::<()>(0), metrics::snapshot().spawned);
    let worker = Builder::new().name("worker").go(move || jobs.recv()).unwrap();
    while debug::dump().get(worker.id()).unwrap().wait_reason() != Some("chan receive") {
        gosched::sleep(MOMENT);
    }
    assert!(debug::dump().to_string().contains("\"worker\" [chan receive"));
    assert_eq!(metrics::snapshot().spawned, before + 1);
    drop(open);
    assert!(worker.join().unwrap().is_err());
}
