//! Other crates' locks, channels and sleeps park the goroutine.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Condvar, LazyLock, Mutex, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gosched::{Builder, Priority, go, scope};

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

/// One goroutine parks only while it `holds` something, and takes that again at once. Asserts that another gets to `take`
/// it within a few of those rounds on average.
fn assert_gets_turns(hold: impl Fn(&dyn Fn()) + Sync, take: impl Fn()) {
    const TAKES: usize = 20;
    const MOST_ROUNDS: usize = 20 * TAKES;
    let rounds = AtomicUsize::new(0);
    let taken = AtomicUsize::new(0);
    let (busy, nudges) = gosched::chan::unbounded();
    scope(|s| {
        // It is woken just before each release, and so is first in line to run.
        s.go(move || nudges.iter().count());
        s.go(|| {
            let busy = busy;
            while taken.load(SeqCst) < TAKES && rounds.fetch_add(1, SeqCst) < MOST_ROUNDS {
                hold(&|| (thread::sleep(ms(1)), busy.send(()).unwrap()).0);
            }
        });
        for _ in 0..TAKES {
            thread::sleep(ms(1));
            take();
            taken.fetch_add(1, SeqCst);
        }
    });
    assert!(rounds.into_inner() < MOST_ROUNDS);
}

#[test]
fn a_holder_that_parks_only_with_the_lock_does_not_starve_a_waiter() {
    isolated(procs(1), || {
        let mutex = Mutex::new(());
        assert_gets_turns(|work| (mutex.lock(), work()).1, || drop(mutex.lock()));
        let lock = RwLock::new(());
        assert_gets_turns(|work| (lock.write(), work()).1, || drop(lock.read()));
        assert_gets_turns(|work| (lock.write(), work()).1, || drop(lock.write()));
        assert_gets_turns(|work| (lock.read(), work()).1, || drop(lock.write()));
    });
}

#[test]
fn a_busy_user_of_a_pool_does_not_starve_a_waiter() {
    isolated(procs(1), || {
        for notify in [Condvar::notify_one, Condvar::notify_all] {
            let is_free = Mutex::new(true);
            let freed = Condvar::new();
            let borrow = |work: &dyn Fn()| {
                *freed.wait_while(is_free.lock().unwrap(), |is_free| !*is_free).unwrap() = false;
                work();
                let mut is_free = is_free.lock().unwrap();
                *is_free = true;
                notify(&freed);
            };
            assert_gets_turns(borrow, || borrow(&|| ()));
        }
        let is_free = parking_lot::Mutex::new(true);
        let freed = parking_lot::Condvar::new();
        let borrow = |work: &dyn Fn()| {
            let mut guard = is_free.lock();
            freed.wait_while(&mut guard, |is_free| !*is_free);
            *guard = false;
            parking_lot::MutexGuard::unlocked(&mut guard, work);
            *guard = true;
            freed.notify_one();
        };
        assert_gets_turns(borrow, || borrow(&|| ()));
    });
}

/// Goroutines of the `holders`' priorities keep borrowing the one thing in a pool. Asserts that a `Low` one gets it too.
fn assert_pool_is_shared(holders: &[Priority], notify: fn(&Condvar)) {
    const TAKES: usize = 10;
    const MOST_ROUNDS: usize = 100 * TAKES;
    let is_free = Mutex::new(true);
    let freed = Condvar::new();
    let rounds = AtomicUsize::new(0);
    let taken = AtomicUsize::new(0);
    let borrow = || {
        *freed.wait_while(is_free.lock().unwrap(), |is_free| !*is_free).unwrap() = false;
        thread::sleep(ms(1));
        let mut is_free = is_free.lock().unwrap();
        *is_free = true;
        notify(&freed);
    };
    let hold = || {
        while taken.load(SeqCst) < TAKES && rounds.fetch_add(1, SeqCst) < MOST_ROUNDS {
            borrow();
        }
    };
    let take = || {
        while taken.fetch_add(1, SeqCst) < TAKES {
            thread::sleep(ms(3));
            borrow();
        }
    };
    scope(|s| {
        for &priority in holders {
            Builder::new().priority(priority).go_scoped(s, hold).unwrap();
        }
        Builder::new().priority(Priority::Low).go_scoped(s, take).unwrap();
    });
    assert!(rounds.into_inner() < MOST_ROUNDS, "{holders:?}");
}

#[test]
fn a_more_urgent_holder_does_not_starve_a_waiter() {
    isolated(procs(1), || {
        assert_pool_is_shared(&[Priority::Normal], Condvar::notify_one);
        assert_pool_is_shared(&[Priority::High], Condvar::notify_all);
    });
}

#[test]
fn the_more_urgent_in_a_broadcast_do_not_starve_a_waiter() {
    isolated(procs(1), || {
        assert_pool_is_shared(&[Priority::High; 4], Condvar::notify_all);
        assert_pool_is_shared(&[Priority::High, Priority::Normal, Priority::Normal], Condvar::notify_all);
    });
}

#[test]
fn a_broadcast_does_not_always_favour_the_same_waiters() {
    isolated(procs(1), || assert_pool_is_shared(&[Priority::Low; 4], Condvar::notify_all));
}

#[test]
fn notifying_one_of_a_crowd_leaves_the_rest_asleep() {
    const CROWD: usize = 200;
    isolated(procs(1), || {
        let is_over = Mutex::new(false);
        let changed = Condvar::new();
        let looks = AtomicUsize::new(0);
        let goes_on = |is_over: &mut bool| (looks.fetch_add(1, SeqCst), !*is_over).1;
        let wakeups = scope(|s| {
            for _ in 0..CROWD {
                s.go(|| drop(changed.wait_while(is_over.lock().unwrap(), goes_on)));
            }
            crate::support::eventually(|| gosched::metrics::snapshot().goroutines.waiting == CROWD);
            for _ in 0..3 {
                changed.notify_one();
            }
            // The recheck for raw wakers comes twice in this time.
            thread::sleep(ms(2300));
            let wakeups = looks.load(SeqCst) - CROWD;
            *is_over.lock().unwrap() = true;
            changed.notify_all();
            wakeups
        });
        assert!((3..=4).contains(&wakeups), "{wakeups} wake-ups");
    });
}

#[test]
fn the_readers_of_a_busy_lock_nap_and_all_come_back() {
    const CROWD: usize = 500;
    const WRITES: usize = 4;
    isolated(procs(1), || {
        let lock = RwLock::new(0);
        all(CROWD, |_| {
            for _ in 0..WRITES {
                let mut count = lock.write().unwrap();
                gosched::yield_now();
                *count += 1;
                drop(count);
                let _reading = lock.read().unwrap();
                gosched::yield_now();
            }
        });
        assert_eq!(lock.into_inner().unwrap(), CROWD * WRITES);
        let metrics = gosched::metrics::snapshot();
        let policy = metrics.policies.iter().find(|policy| policy.name == "mutex_yield").unwrap();
        assert_eq!(policy.uses > 0, policy.is_on);
    });
}
