use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, TryLockError};
use std::time::{Duration, Instant};

use gosched::sync::{Condvar, Mutex, RwLock, RwLockWriteGuard};
use gosched::{scope, sleep, yield_now};

use crate::support::{self, TIME_LIMIT, isolated, limited, ms, on_both_back_ends, procs};
use crate::until_parked;

/// One program, compiled against std's locks and against ours. It returns all that it saw.
macro_rules! tour {
    ($($module:ident)::+) => {{
        use $($module)::+::{Condvar, Mutex, RwLock};
        static SHARED: (Mutex<u8>, RwLock<u8>, Condvar) = (Mutex::new(1), RwLock::new(2), Condvar::new());
        let mut seen = Vec::new();
        let mut note = |what: &dyn std::fmt::Debug| seen.push(format!("{what:?}").replace('"', ""));
        let (mutex, rwlock, condvar) = &SHARED;
        let guard = mutex.lock().unwrap();
        note(&(mutex, mutex.try_lock(), &guard, guard.to_string(), condvar));
        note(&condvar.wait_timeout(guard, ms(1)));
        note(&condvar.wait_timeout_while(mutex.lock().unwrap(), ms(1), |n| *n == 1));
        note(&condvar.wait_timeout_while(mutex.lock().unwrap(), Duration::MAX, |n| *n == 0));
        let reader = rwlock.read().unwrap();
        note(&(rwlock, rwlock.try_write(), rwlock.try_read(), reader.to_string()));
        drop(reader);
        let writer = rwlock.write().unwrap();
        note(&(rwlock, rwlock.try_write(), rwlock.try_read(), writer.to_string()));
        drop(writer);

        let panic_holding = |hold: &dyn Fn(&dyn Fn())| catch_unwind(AssertUnwindSafe(|| hold(&|| panic!()))).is_err();
        note(&(panic_holding(&|panic| { let _held = rwlock.read(); panic(); }), rwlock.is_poisoned()));
        note(&(panic_holding(&|panic| (rwlock.write(), mutex.lock(), panic()).2), rwlock, mutex));
        note(&(mutex.lock().is_err(), rwlock.read().is_err()));
        note(&rwlock.write().is_err());
        note(&matches!((mutex.try_lock(), rwlock.try_read()), (Err(TryLockError::Poisoned(_)), Err(TryLockError::Poisoned(_)))));
        note(&condvar.wait_timeout(mutex.lock().unwrap_err().into_inner(), ms(1)).unwrap_err().into_inner());
        mutex.clear_poison();
        rwlock.clear_poison();
        struct LocksWhileUnwinding;
        impl Drop for LocksWhileUnwinding {
            fn drop(&mut self) {
                drop((SHARED.0.lock(), SHARED.1.write()));
            }
        }
        note(&(panic_holding(&|panic| { let _held = LocksWhileUnwinding; panic(); }), mutex, rwlock));

        let mut owned = Mutex::from(vec![1]);
        let mut sliced = Box::new(RwLock::<[u8; 2]>::default()) as Box<RwLock<[u8]>>;
        owned.get_mut().unwrap().push(2);
        sliced.get_mut().unwrap()[1] = 7;
        panic_holding(&|panic| { let _held = owned.lock(); panic(); });
        note(&(owned.get_mut().is_err(), sliced));
        note(&owned.into_inner().unwrap_err().into_inner());
        seen
    }};
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_api_and_poisoning_match_std() {
    limited(|| assert_eq!(tour!(gosched::sync), tour!(std::sync)));
}

#[test]
fn a_mutex_excludes_goroutines_of_two_runtimes_and_threads() {
    on_both_back_ends(procs(4).time_slice(Duration::from_micros(200)), || {
        let counter = Mutex::new(0);
        let count = || {
            for round in 0..3000 {
                let mut guard = if round % 7 == 0 { counter.try_lock().ok() } else { None }
                    .unwrap_or_else(|| counter.lock().unwrap());
                let seen = *guard;
                (round % 16 == 0).then(yield_now);
                *guard = seen + 1;
            }
        };
        let count_in_eight = || {
            scope(|s| {
                for _ in 0..8 {
                    s.go(count);
                }
            })
        };
        std::thread::scope(|threads| {
            threads.spawn(count);
            threads.spawn(|| procs(2).build().unwrap().run(count_in_eight));
            count_in_eight();
        });
        assert_eq!(counter.into_inner().unwrap(), 17 * 3000);
    });
}

#[test]
fn the_first_waiter_on_a_new_mutex_is_never_lost() {
    support::run(procs(2), || {
        let locks: Vec<_> = (0..70_000).map(|_| Mutex::new(0)).collect();
        let visit = || {
            for (index, lock) in locks.iter().enumerate() {
                let mut guard = lock.lock().unwrap();
                (index % 2 == 0).then(yield_now);
                *guard += 1;
            }
        };
        scope(|s| {
            for _ in 0..3 {
                s.go(visit);
            }
        });
        assert!(locks.into_iter().all(|lock| lock.into_inner().unwrap() == 3));
    });
}

#[test]
fn waiters_hold_no_threads() {
    isolated(procs(2), || {
        let mutex = Mutex::new(0);
        let rwlock = RwLock::new(1);
        let started = AtomicUsize::new(0);
        scope(|s| {
            let guards = (mutex.lock(), rwlock.write());
            for _ in 0..1000 {
                s.go(|| (started.fetch_add(1, Relaxed), *mutex.lock().unwrap() += 1));
                s.go(|| (started.fetch_add(1, Relaxed), assert_eq!(*rwlock.read().unwrap(), 1)));
            }
            support::eventually(|| started.load(Relaxed) == 2000);
            assert!(support::threads() < 20);
            drop(guards);
        });
        assert_eq!(mutex.into_inner().unwrap(), 1000);
    });
}

#[test]
fn a_hog_cannot_starve_a_waiter() {
    on_both_back_ends(procs(1), || {
        let turns = Mutex::new(0);
        scope(|s| {
            let mut guard = turns.lock().unwrap();
            let waiter = s.go(|| *turns.lock().unwrap());
            until_parked(waiter.id());
            while !waiter.is_finished() {
                *guard += 1;
                sleep(ms(2));
                drop(guard);
                guard = turns.lock().unwrap();
            }
            let hogged = waiter.join().unwrap();
            assert!(hogged < 200, "the hog had {hogged} turns first");
        });
    });
}

#[test]
fn readers_never_see_half_a_write_whether_or_not_the_lock_is_biased() {
    on_both_back_ends(procs(4).time_slice(Duration::from_micros(200)), || {
        for (rounds, reads_per_write) in [(3000, 3), (36_000, 9000)] {
            let pair = RwLock::new((0, 0));
            let work = || {
                for round in 1..=rounds {
                    if round % reads_per_write == 0 {
                        let mut pair = pair.try_write().unwrap_or_else(|_| pair.write().unwrap());
                        pair.0 += 1;
                        yield_now();
                        pair.1 += 1;
                    } else {
                        let pair = pair.read().unwrap();
                        let first = pair.0;
                        (round % 64 == 1).then(yield_now);
                        assert_eq!(std::hint::black_box(&pair).1, first);
                    }
                }
            };
            scope(|s| {
                for _ in 0..8 {
                    s.go(work);
                }
            });
            assert_eq!(pair.into_inner().unwrap().1, 8 * rounds / reads_per_write);
        }
    });
}

#[test]
fn a_writer_waits_for_readers_of_a_biased_lock_however_many_locks_they_hold() {
    limited(|| {
        let locks: Vec<_> = (0..70).map(RwLock::new).collect();
        for lock in [&locks[0], &locks[10], &locks[69]] {
            for _ in 0..200_000 {
                drop(lock.read());
            }
        }
        let guards: Vec<_> = locks.iter().map(|lock| lock.read().unwrap()).collect();
        assert!(locks.iter().all(|lock| lock.try_write().is_err()));
        drop(guards);
        assert!(locks.iter().all(|lock| lock.try_write().is_ok()));
    });
}

#[test]
fn readers_overlap_and_take_turns_with_writers() {
    on_both_back_ends(procs(2), || {
        let log = RwLock::new(Vec::new());
        let together = Barrier::new(3);
        scope(|s| {
            let reading = log.read().unwrap();
            let log = &log;
            let together = &together;
            for name in ["first", "second"] {
                until_parked(s.go(move || log.write().unwrap().push(name)).id());
            }
            assert!(matches!(log.try_read(), Err(TryLockError::WouldBlock)));
            for _ in 0..3 {
                let reader = s.go(move || {
                    let log = log.read().unwrap();
                    together.wait();
                    assert_eq!(*log, ["first"]);
                });
                until_parked(reader.id());
            }
            drop(reading);
        });
        assert_eq!(log.into_inner().unwrap(), ["first", "second"]);
    });
}

#[test]
fn a_downgrade_lets_readers_in_and_keeps_writers_out() {
    on_both_back_ends(procs(2), || {
        let value = RwLock::new(0);
        scope(|s| {
            let mut writing = value.write().unwrap();
            let reader = s.go(|| *value.read().unwrap());
            let writer = s.go(|| *value.write().unwrap() = 2);
            for id in [reader.id(), writer.id()] {
                until_parked(id);
            }
            *writing = 1;
            let reading = RwLockWriteGuard::downgrade(writing);
            assert_eq!((reader.join().unwrap(), *reading, writer.is_finished()), (1, 1, false));
        });
        assert_eq!(value.into_inner().unwrap(), 2);
    });
}

#[test]
fn a_condvar_wakes_the_oldest_waiter_or_all_and_never_a_newcomer() {
    on_both_back_ends(procs(2), || {
        let woken = Mutex::new(Vec::new());
        let condvar = Condvar::new();
        scope(|s| {
            let woken = &woken;
            let condvar = &condvar;
            condvar.notify_one();
            for name in 0..5 {
                until_parked(s.go(move || condvar.wait(woken.lock().unwrap()).unwrap().push(name)).id());
            }
            for count in 1..=2 {
                let guard = woken.lock().unwrap();
                condvar.notify_one();
                let start = Instant::now();
                assert!(condvar.wait_timeout(guard, ms(5)).unwrap().1.timed_out() && start.elapsed() >= ms(5));
                support::eventually(|| woken.lock().unwrap().len() >= count);
            }
            assert_eq!(*woken.lock().unwrap(), [0, 1]);
            condvar.notify_all();
        });
        assert_eq!(woken.into_inner().unwrap().len(), 5);
    });
}

#[test]
fn a_condvar_loses_no_notification_to_a_timeout() {
    on_both_back_ends(procs(4), || {
        let queued = Mutex::new(0);
        let condvar = Condvar::new();
        let consume = |timeout| {
            for _ in 0..1000 {
                let mut queued = queued.lock().unwrap();
                while *queued == 0 {
                    let (guard, result) = condvar.wait_timeout(queued, timeout).unwrap();
                    assert!(!result.timed_out() || timeout < TIME_LIMIT / 2);
                    queued = guard;
                }
                *queued -= 1;
            }
        };
        scope(|s| {
            for timeout in [Duration::ZERO, Duration::from_micros(20), TIME_LIMIT / 2, TIME_LIMIT / 2] {
                s.go(move || consume(timeout));
            }
            for _ in 0..4000 {
                *queued.lock().unwrap() += 1;
                condvar.notify_one();
                yield_now();
            }
        });
        assert_eq!(queued.into_inner().unwrap(), 0);
    });
}

#[test]
fn locks_work_in_thread_local_destructors() {
    static LOCKS: (Mutex<u32>, RwLock<u32>) = (Mutex::new(0), RwLock::new(1));
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            *LOCKS.0.lock().unwrap() += *LOCKS.1.read().unwrap();
        }
    }
    thread_local!(static FIRST: Late = const { Late });
    thread_local!(static LAST: Late = const { Late });
    limited(|| (FIRST.with(|_| ()), drop(Late), LAST.with(|_| ())));
    assert_eq!(*LOCKS.0.lock().unwrap(), 3);
}
