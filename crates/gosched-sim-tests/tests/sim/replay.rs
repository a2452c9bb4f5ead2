//! A seed gives one history, whatever else the process does or has done.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use gosched::{Priority, chan, go, select, sim};

use crate::support::{self, Child, ms};
use crate::{Log, SECOND, assert_says, failure};

/// A program that depends on the schedule, the clock and randomness. Each worker calls `also` as it goes.
fn history(seed: u64, also: fn()) -> String {
    sim::run(seed, move || {
        let (log, start, lock) = (Log::default(), Instant::now(), Mutex::new(()));
        let ((left, from_left), (right, from_right), (std_tx, std_rx)) =
            (chan::bounded(2), chan::bounded(2), mpsc::channel());
        gosched::scope(|scope| {
            for worker in 0..4 {
                let (log, lock, std_tx, tx) = (&log, &lock, std_tx.clone(), [&left, &right][worker % 2]);
                scope.go(move || {
                    for _ in 0..3 {
                        sleep(ms(rand::random_range(0..2)));
                        also();
                        let _held = lock.lock().unwrap();
                        tx.send(worker).unwrap();
                        log.note(format!("{:?}", HashSet::from([1, 2, 3, 4])));
                    }
                    std_tx.send(worker).unwrap();
                });
            }
            for _ in 0..12 {
                let worker = select! { recv(from_left) -> worker => worker, recv(from_right) -> worker => worker };
                log.note(format!("{worker:?}@{:?}", start.elapsed()));
            }
            std_rx.iter().take(4).for_each(|worker| log.note(worker));
        });
        log.text()
    })
}

fn histories(also: fn()) -> Vec<String> {
    (0..40).map(|seed| history(seed, also)).collect()
}

/// Runs `f` while threads call `noise` again and again.
pub fn amid<T>(threads: usize, noise: impl Fn() + Sync, f: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..threads {
            scope.spawn(|| {
                while !stopped.load(SeqCst) {
                    noise();
                }
            });
        }
        f()
    })
}

#[test]
fn a_seed_gives_the_same_history_in_another_process() {
    let child = Child::new().run(|| (0..40).rev().for_each(|seed| println!("{seed}: {}.", history(seed, || ()))));
    let (child, ours) = (child.assert_success(), histories(|| ()));
    assert_eq!(ours.iter().collect::<BTreeSet<_>>().len(), 40);
    for (seed, history) in ours.iter().enumerate() {
        assert_says(&child.stdout, &format!("{seed}: {history}.\n"));
    }
}

#[test]
fn simulations_beside_it_change_nothing() {
    let alone = histories(|| ());
    assert_eq!(amid(3, || drop(history(99, || ())), || histories(|| ())), alone);
}

#[test]
fn contention_for_standard_output_changes_nothing() {
    let check = || {
        let alone = histories(|| ());
        let hog = || {
            let held = std::io::stdout().lock();
            sleep(Duration::from_micros(100));
            drop(held);
            sleep(Duration::from_micros(100));
        };
        // A goroutine waits for the lock in our table, and a thread in the kernel.
        assert_eq!(amid(2, || (hog(), gosched::run(hog)).1, || histories(|| println!("working"))), alone);
    };
    Child::new().run(check).assert_success();
}

#[test]
fn waiting_for_another_thread_to_fill_a_lazy_lock_changes_nothing() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    static SLOW: LazyLock<()> = LazyLock::new(|| (STARTED.store(true, SeqCst), sleep(ms(400))).1);
    let alone = history(1, || ());
    thread::spawn(|| *SLOW);
    support::eventually(|| STARTED.load(SeqCst));
    assert_eq!(history(1, || *SLOW), alone);
}

#[test]
fn dumps_change_nothing() {
    let check = || {
        let alone = histories(|| ());
        let compute = || (0..20_000).for_each(|n| _ = std::hint::black_box(n));
        assert_eq!(amid(1, || drop(gosched::debug::dump()), || histories(compute)), alone);
        assert_eq!(history(0, || drop(gosched::metrics::snapshot())), alone[0]);
    };
    Child::new().run(check).assert_success();
}

#[gosched::test(sim, seeds = 8)]
fn a_dump_from_inside_has_goroutines_that_have_yet_to_start() {
    let (open, gate) = chan::bounded::<()>(0);
    sleep(1000 * crate::HOUR);
    let child = go(move || gate.recv());
    assert!(gosched::debug::dump().get(child.id()).is_some());
    drop(open);
}

#[test]
fn changing_threads_changes_nothing() {
    assert_eq!(
        histories(|| gosched::blocking(|| ())),
        histories(|| (gosched::preempt_point(), gosched::preempt_point()).1)
    );
    let pinned = || {
        let (_pin, thread) = (gosched::pin_thread(), support::os_thread());
        gosched::yield_now();
        assert_eq!(support::os_thread(), thread);
    };
    assert_eq!(histories(pinned), histories(pinned));
}

#[test]
fn a_goroutine_that_computes_is_never_preempted() {
    sim::run(0, || {
        static RUNNING: AtomicU32 = AtomicU32::new(0);
        let compute = || {
            assert_eq!(RUNNING.fetch_add(1, SeqCst), 0);
            // Long enough for the monitor of any other runtime to take the P.
            support::block_thread(ms(30));
            (0..3_000_000).for_each(|n| _ = std::hint::black_box(n));
            assert_eq!(RUNNING.fetch_sub(1, SeqCst), 1);
        };
        assert_eq!((gosched::set_procs(4), gosched::procs()), (1, 1));
        let start = |priority| gosched::Builder::new().priority(priority).go(compute).unwrap();
        [Priority::Low, Priority::High, Priority::Normal].map(start).into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn randomness_follows_the_seed_inside_and_only_there() {
    let sources: [fn() -> u64; 6] = [
        rand::random,
        || fastrand::u64(..),
        || RandomState::new().hash_one(0),
        || getrandom::u64().unwrap(),
        || {
            let mut bytes = [0; 8];
            getrandom_by_syscall::getrandom(&mut bytes).unwrap();
            u64::from_ne_bytes(bytes)
        },
        || {
            let mut number = 0u64;
            // SAFETY: it has room for eight bytes.
            assert_eq!(unsafe { libc::getentropy((&raw mut number).cast(), 8) }, 0);
            number
        },
    ];
    for (index, source) in sources.into_iter().enumerate() {
        let draw = move || [source(), source(), go(source).join().unwrap()];
        let (first, second) = (sim::run(1, draw), sim::run(2, draw));
        assert_eq!(sim::run(1, draw), first, "source {index}");
        let all = [first, second, draw(), gosched::run(draw), gosched::run(draw)];
        assert_eq!(all.as_flattened().iter().collect::<BTreeSet<_>>().len(), 15, "source {index}");
    }
}

#[test]
fn every_goroutine_gets_new_thread_locals_and_runs_their_destructors() {
    static DROPPED: AtomicU32 = AtomicU32::new(0);
    struct Sleepy;
    impl Drop for Sleepy {
        fn drop(&mut self) {
            sleep(SECOND);
            DROPPED.fetch_add(1, SeqCst);
        }
    }
    thread_local! {
        static COUNT: Cell<u32> = const { Cell::new(7) };
        static OWNED: RefCell<Option<Sleepy>> = const { RefCell::new(None) };
    }
    sim::explore(0..50, || {
        let use_locals = || {
            assert_eq!((COUNT.replace(8), OWNED.replace(Some(Sleepy)).is_none()), (7, true));
            thread::current().id()
        };
        let ids: HashSet<_> = (0..5).map(|_| (go(use_locals).join().unwrap(), sleep(2 * SECOND)).0).collect();
        assert_eq!(ids.len(), 5);
    });
    assert_eq!(DROPPED.load(SeqCst), 250);
}

#[test]
fn memory_and_threads_stay_flat_across_seeds() {
    let check = || {
        let run = |seeds: std::ops::Range<u64>| seeds.for_each(|seed| drop(history(seed, || drop(thread::current()))));
        run(0..100);
        let (memory, threads) = (support::memory(), support::threads());
        run(100..1500);
        assert!(support::memory() < memory + (256 << 10), "from {memory} to {}", support::memory());
        assert_eq!(support::threads(), threads);
    };
    Child::new().run(check).assert_success();
}

#[test]
fn a_select_takes_each_of_its_ready_arms_under_some_seed() {
    let arm = || {
        let ready = chan::after(Duration::ZERO);
        select! { recv(ready) -> _ => 0, recv(ready) -> _ => 1, recv(ready) -> _ => 2 }
    };
    assert!((0..50).map(|seed| sim::run(seed, arm)).collect::<BTreeSet<_>>().into_iter().eq(0..3));
}

#[gosched::test(sim, seeds = 30)]
fn a_goroutine_that_polls_does_not_starve_the_one_that_it_waits_for() {
    let (tx, rx) = chan::bounded(1);
    go(move || tx.send(()));
    while rx.try_recv().is_err() {}
}

#[gosched::test(sim, seeds = 3)]
fn thousands_of_goroutines_can_wait_at_once() -> Result<(), chan::RecvError> {
    let (tx, rx) = chan::bounded(0);
    for n in 0..3000u64 {
        let tx = tx.clone();
        go(move || (sleep(ms(n % 7)), tx.send(n)));
    }
    assert_eq!((0..3000).map(|_| rx.recv()).sum::<Result<u64, _>>()?, 2999 * 1500);
    Ok(())
}

fn unlucky() {
    assert_ne!(rand::random_range(0..10), 0, "unlucky");
}

#[test]
fn explore_names_the_first_seed_that_fails() {
    let first = (5..).find(|&seed| sim::run(seed, || rand::random_range(0..10) == 0)).unwrap();
    let message = failure(|| sim::explore(5..1000, unlucky));
    assert_says(&message, &format!("with seed {first} (GOSCHED_SEED={first} replays it)"));
    assert_says(&message, "unlucky");
}

#[test]
fn the_environment_picks_the_one_seed_to_explore() {
    let child = |seed| {
        Child::new().env("GOSCHED_SEED", seed).run(|| sim::explore(0..3, || println!("<{}>", rand::random::<u64>())))
    };
    for typed in ["1234", " 1_234\r", "1,234", "0x4D2"] {
        let output = child(typed).assert_success().stdout;
        assert_says(&output, &format!("<{}>", sim::run(1234, rand::random::<u64>)));
        assert_eq!(output.matches('<').count(), 1);
    }
    assert_eq!(child("").assert_success().stdout.matches('<').count(), 3);
    assert_says(&child("-1").stderr, "GOSCHED_SEED is \"-1\", but it must be a whole number");
}
