//! Old spawns are not buried by new ones, and no spawner runs far ahead of its children.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use gosched::{Builder, Priority, Scope, go, scope, sleep, yield_now};

use crate::support::{beside, eventually, isolated, limited, ms, on_both_back_ends, procs, spin_until};

#[test]
fn buried_spawns_all_start_oldest_first_at_every_other_turn() {
    const JOBS: usize = 3000;
    fn renew<'s>(s: &'s Scope<'s, '_>, renewals: &'s AtomicUsize, started: &'s Mutex<Vec<(usize, usize)>>) {
        renewals.fetch_add(1, SeqCst);
        if started.lock().unwrap().len() < JOBS {
            s.go(|| renew(s, renewals, started));
        }
    }
    isolated(procs(1), || {
        let renewals = AtomicUsize::new(0);
        let started = Mutex::new(Vec::new());
        scope(|s| {
            let (renewals, started) = (&renewals, &started);
            for job in 0..JOBS {
                s.go(move || started.lock().unwrap().push((job, renewals.load(SeqCst))));
            }
            // While this goes on, the newest spawn is always one of its own.
            s.go(|| renew(s, renewals, started));
        });
        // On a busy machine the chain may be preempted, and then the newest of the others start.
        let started = started.into_inner().unwrap();
        let in_order = started.windows(2).filter(|pair| pair[1].0 == pair[0].0 + 1);
        let gaps: Vec<_> = in_order.map(|pair| pair[1].1 - pair[0].1).collect();
        let slow = gaps.iter().filter(|&&renewals| renewals > 2).count();
        let was_preempted = gosched::metrics::snapshot().preemptions > 0;
        assert!(gaps.len() == JOBS - 1 || was_preempted, "{} started in order", gaps.len());
        assert!(slow < 50, "{slow} started slowly");
    });
}

#[test]
fn spawns_from_a_thread_drain_beside_a_ring_that_never_empties() {
    const JOBS: usize = 3000;
    isolated(procs(1), || {
        static TURNS: AtomicUsize = AtomicUsize::new(0);
        let runtime = procs(1).build().unwrap();
        let work = || {
            // The wait makes sure that the spawns grow old in fewer turns than they would take at one in 61.
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(10) {}
            TURNS.fetch_add(1, SeqCst);
            yield_now();
        };
        let (done, finished) = gosched::chan::bounded(0);
        let busy = runtime.go(move || beside(4, Priority::Normal, work, || finished.recv().unwrap()));
        eventually(|| TURNS.load(SeqCst) > 0);
        let jobs: Vec<_> = (0..JOBS).map(|_| runtime.go(|| TURNS.load(SeqCst))).collect();
        let all_spawned = TURNS.load(SeqCst);
        let last = jobs.into_iter().map(|job| job.join().unwrap()).max().unwrap();
        done.send(()).unwrap();
        busy.join().unwrap();
        assert!(last < all_spawned + 10 * JOBS, "it took {} turns", last - all_spawned);
    });
}

#[test]
fn a_tree_that_outlasts_many_slices_needs_one_more_stack_for_each() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    fn tree(depth: u32) {
        let Some(below) = depth.checked_sub(1) else { return };
        MOST.fetch_max(WAITING.fetch_add(1, SeqCst), SeqCst);
        for child in [(); 2].map(|()| go(move || tree(below))) {
            child.join().unwrap();
        }
        WAITING.fetch_sub(1, SeqCst);
    }
    isolated(procs(1).time_slice(ms(1)), || {
        let start = Instant::now();
        tree(17);
        let slices = start.elapsed().as_millis() as usize;
        // Each preemption sets a path aside as well, for a slice.
        assert!(MOST.load(SeqCst) < 200 + 2 * slices, "{} stacks in {slices} slices", MOST.load(SeqCst));
    });
}

const SPAWNS: usize = 100_000;

/// Has `spawn` start many jobs that take longer than it does, and checks how many were ever waiting.
fn assert_backlog_is_bounded(spawn: impl Fn(fn())) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    STARTED.store(0, SeqCst);
    let mut most = 0;
    for spawned in 0..SPAWNS {
        most = most.max(spawned - STARTED.load(SeqCst));
        spawn(|| {
            STARTED.fetch_add(1, SeqCst);
            for step in 0..if cfg!(debug_assertions) { 400 } else { 4000 } {
                black_box(step);
            }
        });
    }
    eventually(|| STARTED.load(SeqCst) == SPAWNS);
    assert!(most < 8000 * gosched::procs().max(2), "{most} were waiting");
}

#[test]
fn a_spawn_loop_builds_no_backlog_alone_pinned_or_in_a_scope() {
    isolated(procs(1), || {
        assert_backlog_is_bounded(|job| drop(go(job)));
        scope(|s| assert_backlog_is_bounded(|job| drop(s.go(job))));
        let _pinned = gosched::pin_thread();
        assert_backlog_is_bounded(|job| drop(go(job)));
    });
}

#[test]
fn a_spawn_loop_builds_no_backlog_beside_yielders() {
    isolated(procs(2), || beside(8, Priority::Normal, yield_now, || assert_backlog_is_bounded(|job| drop(go(job)))));
}

#[test]
fn a_spawn_loop_builds_no_backlog_of_less_urgent_goroutines() {
    isolated(procs(1), || {
        assert_backlog_is_bounded(|job| drop(Builder::new().priority(Priority::Low).go(job).unwrap()));
    });
}

#[test]
fn a_plain_thread_builds_no_backlog() {
    isolated(procs(1), || {
        let runtime = procs(1).build().unwrap();
        std::thread::spawn(move || assert_backlog_is_bounded(|job| drop(runtime.go(job)))).join().unwrap();
    });
}

#[test]
fn a_spawner_that_holds_its_childrens_lock_is_not_blocked() {
    on_both_back_ends(procs(1), || {
        let children = if crate::support::is_child() { 100 } else { 9000 };
        let count = Mutex::new(0);
        scope(|s| {
            let _held = count.lock().unwrap();
            for _ in 0..children {
                s.go(|| *count.lock().unwrap() += 1);
            }
        });
        assert_eq!(count.into_inner().unwrap(), children);
    });
}

#[test]
fn a_thread_is_not_blocked_by_a_runtime_that_starts_nothing() {
    static STOP: AtomicBool = AtomicBool::new(false);
    static SPINS: AtomicBool = AtomicBool::new(false);
    limited(|| {
        let runtime = procs(1).time_slice(Duration::MAX).build().unwrap();
        runtime.go(|| {
            SPINS.store(true, SeqCst);
            spin_until(&STOP);
        });
        eventually(|| SPINS.load(SeqCst));
        let jobs: Vec<_> = (0..6000).map(|job| runtime.go(move || job)).collect();
        STOP.store(true, SeqCst);
        assert!(jobs.into_iter().map(|job| job.join().unwrap()).eq(0..6000));
    });
}

#[test]
fn a_stream_of_new_busy_loops_does_not_starve_a_preempted_one() {
    static NEWEST: AtomicUsize = AtomicUsize::new(0);
    static OLD_TURNS: AtomicUsize = AtomicUsize::new(0);
    static STOP: AtomicBool = AtomicBool::new(false);
    fn newcomer(left: usize) {
        if left == 0 {
            return STOP.store(true, SeqCst);
        }
        go(move || newcomer(left - 1));
        let mut seen = left;
        NEWEST.store(left, SeqCst);
        while !STOP.load(SeqCst) {
            gosched::preempt_point();
            let newest = NEWEST.load(SeqCst);
            OLD_TURNS.fetch_add(usize::from(std::mem::replace(&mut seen, newest) != newest && newest > 1), SeqCst);
        }
    }
    isolated(procs(1), || {
        go(|| newcomer(12));
        while !STOP.load(SeqCst) {
            sleep(ms(500));
        }
        assert!(OLD_TURNS.load(SeqCst) >= 4, "{} turns", OLD_TURNS.load(SeqCst));
    });
}
