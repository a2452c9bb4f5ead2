//! A heartbeat beside a crowd of busy goroutines, with and without priorities.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use gosched::sync::Mutex;
use gosched::{Builder, Priority, scope, sleep};

const WORKERS: usize = 50;
const PERIOD: Duration = Duration::from_millis(1);

#[gosched::main]
fn main() {
    println!("{WORKERS} workers that never yield share {} Ps with a 1 ms heartbeat.\n", gosched::procs());
    for (workers, heart) in [(Priority::Normal, Priority::Normal), (Priority::Low, Priority::High)] {
        let (mut late, work) = beside_workers(workers, heart, heartbeat);
        late.sort();
        let (median, worst) = (late[late.len() / 2], late[late.len() - 1]);
        println!("{workers:?} workers, {heart:?} heartbeat: {median:.0?} late at the median, {worst:.0?} at worst.");
        println!("The workers took {} million steps meanwhile.\n", work / 1_000_000);
    }
    let (waited, _) = beside_workers(Priority::Normal, Priority::High, wait_for_a_low_holder);
    println!(
        "A Low goroutine held a lock beside Normal workers. It ran at the priority of the High one that wanted it,"
    );
    println!("which had the lock after {waited:.0?}.");
}

/// Runs `f` at one priority beside workers of another. Returns its result, and how much they got done.
fn beside_workers<T: Send>(workers: Priority, own: Priority, f: fn() -> T) -> (T, u64) {
    let (stop, steps) = (AtomicBool::new(false), AtomicU64::new(0));
    let work = || steps.fetch_add((0..).take_while(|_| !stop.load(Relaxed)).count() as u64, Relaxed);
    let result = scope(|s| {
        let measure = || {
            for _ in 0..WORKERS {
                Builder::new().priority(workers).go_scoped(s, work).expect("the workers start");
            }
            let result = f();
            stop.store(true, Relaxed);
            result
        };
        Builder::new().priority(own).go_scoped(s, measure).expect("it starts").join().expect("it does not panic")
    });
    (result, steps.into_inner())
}

/// How late each of 500 beats is.
fn heartbeat() -> Vec<Duration> {
    let beat = |_| {
        let start = Instant::now();
        sleep(PERIOD);
        start.elapsed() - PERIOD
    };
    (0..500).map(beat).collect()
}

fn wait_for_a_low_holder() -> Duration {
    let (lock, (locked, is_locked)) = (Mutex::new(()), gosched::chan::bounded(1));
    let hold = || {
        let _guard = lock.lock().unwrap();
        locked.send(()).unwrap();
        // At its own priority, each of these turns would wait for the next 100 ms to come round.
        (0..5).for_each(|_| sleep(PERIOD));
    };
    scope(|s| {
        Builder::new().priority(Priority::Low).go_scoped(s, hold).expect("the holder starts");
        is_locked.recv().unwrap();
        let start = Instant::now();
        drop(lock.lock());
        start.elapsed()
    })
}
