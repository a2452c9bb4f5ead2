//! Loans of priority. Each test reads priorities from a dump while everybody concerned is parked.

use gosched::Priority::{High, Low, Normal};
use gosched::chan::{self, Sender};
use gosched::sync::{Mutex, RwLock};
use gosched::{Builder, GoroutineId, JoinHandle, Priority};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::support::{eventually, isolated, procs};
use crate::until_parked;

/// Starts a goroutine, and waits until it parks.
fn start<T: Send + 'static>(priority: Priority, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let handle = Builder::new().priority(priority).go(f).unwrap();
    until_parked(handle.id());
    handle
}

/// As `start`, for a goroutine that stops at each call of its argument until it is sent a message.
fn start_stepped(priority: Priority, f: impl FnOnce(&dyn Fn()) + Send + 'static) -> (JoinHandle<()>, Sender<()>) {
    let (step, steps) = chan::bounded(0);
    (start(priority, move || f(&|| _ = steps.recv())), step)
}

#[track_caller]
fn comes_to_run_at(id: GoroutineId, priority: Priority) {
    eventually(|| gosched::debug::dump().get(id).unwrap().priority() == priority);
}

#[test]
fn a_holder_keeps_what_it_is_still_owed() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    isolated(procs(2), || {
        let (holder, step) = start_stepped(Low, |pause| {
            for guard in LOCKS.each_ref().map(Mutex::lock) {
                pause();
                drop(guard);
            }
            pause();
        });
        start(Normal, || drop(LOCKS[1].lock()));
        comes_to_run_at(holder.id(), Normal);
        start(High, || drop(LOCKS[0].lock()));
        for priority in [High, Normal, Low] {
            comes_to_run_at(holder.id(), priority);
            step.send(()).unwrap();
        }
    });
}

#[test]
fn a_loan_travels_along_locks_and_joins_that_began_before_it() {
    static LOCKS: (Mutex<()>, RwLock<()>, RwLock<()>) = (Mutex::new(()), RwLock::new(()), RwLock::new(()));
    isolated(procs(2), || {
        let (last, _step) = start_stepped(Normal, |pause| {
            let _held = LOCKS.2.read();
            pause();
        });
        let mut chain = vec![last.id()];
        let mut link = |handle: JoinHandle<()>| {
            chain.push(handle.id());
            handle
        };
        let writer = link(start(Normal, || drop(LOCKS.2.write())));
        let joiner = link(start(Normal, || writer.join().unwrap()));
        link(start(Normal, || {
            let _held = LOCKS.1.write();
            joiner.join().unwrap();
        }));
        link(start(Normal, || drop((LOCKS.0.lock(), LOCKS.1.read()))));
        let first = link(start(Normal, || drop(LOCKS.0.lock())));
        start(High, || first.join());
        for id in chain {
            comes_to_run_at(id, High);
        }
    });
}

#[test]
fn releasing_a_lock_keeps_a_joiners_loan_and_repays_a_writers() {
    static LOCK: RwLock<()> = RwLock::new(());
    isolated(procs(2), || {
        let (reader, step) = start_stepped(Low, |pause| {
            drop((LOCK.read(), pause()));
            pause();
        });
        let id = reader.id();
        start(Normal, || reader.join());
        start(High, || drop(LOCK.write()));
        comes_to_run_at(id, High);
        step.send(()).unwrap();
        comes_to_run_at(id, Normal);
    });
}

#[test]
fn the_most_urgent_waiter_is_served_first() {
    static ORDER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    isolated(procs(1), || {
        let guard = ORDER.lock();
        let waiters = [(Low, 4), (Normal, 2), (High, 0), (Normal, 3), (High, 1)]
            .map(|(priority, name)| start(priority, move || ORDER.lock().unwrap().push(name)));
        drop(guard);
        eventually(|| waiters.iter().all(JoinHandle::is_finished));
        assert_eq!(*ORDER.lock().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_crowd_of_urgent_waiters_passes_each_other_waiter_64_times() {
    static ORDER: Mutex<Vec<Priority>> = Mutex::new(Vec::new());
    isolated(procs(1), || {
        let guard = ORDER.lock();
        let priorities = [Normal; 2].into_iter().chain([High; 140]);
        let waiters =
            Vec::from_iter(priorities.map(|priority| start(priority, move || ORDER.lock().unwrap().push(priority))));
        drop(guard);
        eventually(|| waiters.iter().all(JoinHandle::is_finished));
        let order = ORDER.lock().unwrap();
        assert_eq!(Vec::from_iter((0..order.len()).filter(|&place| order[place] == Normal)), [64, 129]);
    });
}

#[test]
fn spinners_do_not_hold_up_a_low_holder_that_a_high_waiter_needs() {
    static LOCK: Mutex<()> = Mutex::new(());
    static STOP: AtomicBool = AtomicBool::new(false);
    static TURNS: AtomicUsize = AtomicUsize::new(0);
    isolated(procs(1), || {
        let urgent = || {
            let (_holder, step) = start_stepped(Low, |pause| {
                let _guard = LOCK.lock();
                pause();
                // At its own priority, each of these would wait for the spinners.
                for _ in 0..100 {
                    gosched::yield_now();
                }
            });
            for _ in 0..8 {
                let spin = || {
                    while !STOP.load(Relaxed) {
                        TURNS.fetch_add(1, Relaxed);
                        gosched::yield_now();
                        for _ in 0..1_000_000 {
                            std::hint::spin_loop();
                        }
                    }
                };
                Builder::new().priority(Normal).go(spin).unwrap();
            }
            eventually(|| TURNS.load(Relaxed) > 8);
            let before = TURNS.load(Relaxed);
            drop(step);
            drop(LOCK.lock());
            STOP.store(true, Relaxed);
            TURNS.load(Relaxed) - before
        };
        let turns = Builder::new().priority(High).go(urgent).unwrap().join().unwrap();
        assert!(turns < 8, "the spinners had {turns} turns");
    });
}
