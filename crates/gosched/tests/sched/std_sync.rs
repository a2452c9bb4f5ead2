//! Other crates' locks, channels and sleeps park the goroutine.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Condvar, LazyLock, Mutex, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gosched::{go, scope};

use crate::all;
use crate::support::{isolated, ms, on_both_back_ends, procs, run, threads};

/// Hand-off would hide a call that did not park, so check that `count` waiters took no threads.
fn assert_parks(count: usize, wait: impl Fn(usize) + Sync) {
    let before = threads();
    let most = all(count, |index| (wait(index), threads()).1).into_iter().max().unwrap();
    assert!(most <= before + count / 10, "{before} threads grew to {most}");
}

#[test]
fn sleeping_with_a_lock_held_parks_everyone() {
    isolated(procs(1), || {
        let (std_mutex, rw_lock, parking_lot) = (Mutex::new(0), RwLock::new(0), parking_lot::Mutex::new(0));
        let bump = |count: &mut usize| *count = (*count, thread::sleep(Duration::from_micros(500))).0 + 1;
        assert_parks(100, |_| bump(&mut std_mutex.lock().unwrap()));
        assert_parks(100, |_| bump(&mut parking_lot.lock()));
        assert_parks(
            200,
            |index| if index % 2 == 0 { bump(&mut rw_lock.write().unwrap()) } else { drop(rw_lock.read()) },
        );
        assert_eq!([*std_mutex.lock().unwrap(), *parking_lot.lock(), *rw_lock.read().unwrap()], [100; 3]);
    });
}

#[test]
fn barriers_condvars_channels_and_park_all_park() {
    isolated(procs(2), || {
        let barrier = Barrier::new(300);
        assert_parks(300, |_| _ = barrier.wait());
        let (turn, turned) = (Mutex::new(0), Condvar::new());
        assert_parks(100, |index| {
            *turned.wait_while(turn.lock().unwrap(), |turn| *turn != index).unwrap() += 1;
            turned.notify_all();
        });
        let (tx, rx) = crossbeam_channel::bounded(0);
        go(move || (thread::sleep(ms(50)), (0..300).for_each(|n| tx.send(n).unwrap())));
        assert_parks(300, |_| _ = rx.recv().unwrap());
        assert_parks(300, |_| thread::park_timeout(ms(50)));
        assert_parks(300, |_| assert!(mpsc::channel::<()>().1.recv_timeout(ms(50)).is_err()));
    });
}

#[test]
fn a_lazy_initialiser_may_wait_for_another_goroutine() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    static VALUE: LazyLock<usize> =
        LazyLock::new(|| go(|| (thread::sleep(ms(50)), RUNS.fetch_add(1, SeqCst) + 7).1).join().unwrap());
    isolated(procs(1), || {
        assert_parks(1000, |_| assert_eq!(*VALUE, 7));
        assert_eq!(RUNS.load(SeqCst), 1);
    });
}

#[test]
fn goroutines_and_plain_threads_share_locks() {
    on_both_back_ends(procs(2), || {
        let (mutex, rw_lock, parking_lot) = (Mutex::new(0), RwLock::new(0), parking_lot::Mutex::new(0));
        let contend = || {
            for round in 0..500 {
                let bump = |count: &mut usize| *count = (*count, (round % 16 == 0).then(thread::yield_now)).0 + 1;
                bump(&mut mutex.lock().unwrap());
                bump(&mut rw_lock.write().unwrap());
                assert!(*rw_lock.read().unwrap() > round);
                bump(&mut parking_lot.lock());
            }
        };
        thread::scope(|s| {
            (0..3).for_each(|_| drop(s.spawn(contend)));
            all(9, |_| contend());
        });
        assert_eq!([*mutex.lock().unwrap(), *parking_lot.lock(), *rw_lock.read().unwrap()], [6000; 3]);
    });
}

#[test]
fn a_thread_and_a_goroutine_unpark_each_other() {
    on_both_back_ends(procs(1), || {
        let (turn, goroutine) = (AtomicUsize::new(0), thread::current());
        let take_turns = |parity, other: &thread::Thread| {
            for mine in (parity..2000).step_by(2) {
                while turn.load(SeqCst) != mine {
                    thread::park();
                }
                turn.store(mine + 1, SeqCst);
                other.unpark();
            }
        };
        thread::scope(|s| take_turns(0, s.spawn(|| take_turns(1, &goroutine)).thread()));
        assert_eq!(turn.load(SeqCst), 2000);
    });
}

#[test]
fn sleeps_are_never_early() {
    on_both_back_ends(procs(2), || {
        all(40, |index| {
            for round in 0..25 {
                let (wanted, start) = (Duration::from_micros(1 + 50 * (index as u64 % 4) + round), Instant::now());
                if round % 2 == 0 {
                    thread::sleep(wanted)
                } else {
                    gosched::sleep(wanted)
                }
                assert!(start.elapsed() >= wanted);
            }
        });
    });
}

#[test]
fn timers_fire_in_deadline_order() {
    isolated(procs(1), || {
        // Order shows only if each can run before the next is due, so leave room for the kernel to hold one up.
        let (order, start) = (Mutex::new(Vec::new()), Instant::now() + ms(500));
        scope(|s| {
            for step in [5, 2, 9, 0, 7, 3, 8, 1, 6, 4] {
                let (order, wake) = (&order, start + ms(150 * step));
                s.go(move || (_ = gosched::chan::at(wake).recv(), order.lock().unwrap().push(step)));
            }
        });
        assert!(order.into_inner().unwrap().into_iter().eq(0..10));
    });
}

#[test]
fn an_endless_sleep_never_ends() {
    on_both_back_ends(procs(1), || {
        let sleepers = [go(|| gosched::sleep(Duration::MAX)), go(|| thread::sleep(Duration::MAX))];
        gosched::sleep(ms(50));
        assert!(!sleepers.iter().any(gosched::JoinHandle::is_finished));
    });
}

#[test]
fn a_crowd_on_a_read_write_lock_loses_no_wake_up_and_no_write() {
    const GOROUTINES: usize = 300;
    const WRITES: usize = 5;
    for count in [1, 3] {
        let written = run(procs(count), || {
            let lock = std::sync::RwLock::new(0);
            let work = || {
                for step in 0..10 * WRITES {
                    if step % 10 == 0 {
                        let mut value = lock.write().unwrap();
                        *value = (*value, gosched::yield_now()).0 + 1;
                    } else {
                        let _value = lock.read().unwrap();
                        (step % 4 == 0).then(gosched::yield_now);
                    }
                }
            };
            std::thread::scope(|threads| {
                threads.spawn(work);
                gosched::scope(|scope| (0..GOROUTINES).for_each(|_| _ = scope.go(work)));
            });
            lock.into_inner().unwrap()
        });
        assert_eq!(written, (GOROUTINES + 1) * WRITES);
    }
}
