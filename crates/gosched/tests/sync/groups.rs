use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gosched::context::{Context, Error};
use gosched::sync::{Group, Mutex, Semaphore, WaitGroup};
use gosched::{chan, go, scope, yield_now};

use crate::support::{TIME_LIMIT, limited, on_both_back_ends, procs};
use crate::until_parked;

#[test]
fn a_wait_group_is_reusable_and_never_returns_early() {
    on_both_back_ends(procs(4), || {
        let group = WaitGroup::new();
        let finished = Arc::new(AtomicUsize::new(0));
        for round in 1..=300 {
            let [first, second] = [finished.clone(), finished.clone()];
            let counted = group.clone();
            let watcher = group.clone();
            group.add(1);
            group.go(move || _ = first.fetch_add(1, Relaxed));
            go(move || (second.fetch_add(1, Relaxed), counted.done()));
            go(move || watcher.wait());
            group.wait();
            assert_eq!(finished.load(Relaxed), 2 * round);
        }
    });
}

#[test]
fn every_waiter_wakes_even_if_the_count_rises_again_at_once() {
    on_both_back_ends(procs(1), || {
        let group = WaitGroup::new();
        group.add(1);
        scope(|s| {
            for _ in 0..4 {
                until_parked(s.go(|| group.wait()).id());
            }
            group.done();
            group.add(1);
        });
        assert_eq!(format!("{group:?}"), "WaitGroup { count: 1 }");
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_wait_group_refuses_a_bad_count_and_stays_usable() {
    limited(|| {
        let group = WaitGroup::new();
        let (release, released) = chan::bounded::<()>(0);
        group.go(move || panic!("{:?}", released.recv()));
        let complaint =
            |misuse: fn(&WaitGroup)| *catch_unwind(|| misuse(&group)).unwrap_err().downcast::<String>().unwrap();
        assert!(complaint(WaitGroup::done).contains("more often than `add`"));
        assert!(complaint(|group| group.add(usize::MAX)).contains("at most 2147483647"));
        group.add(1);
        assert!(complaint(|group| group.add(i32::MAX as usize)).contains("at most 2147483647"));
        group.done();
        drop(release);
        group.wait();
    });
}

#[test]
fn a_group_returns_its_first_error_and_cancels_the_rest() {
    on_both_back_ends(procs(2), || {
        let (parent, _cancel) = Context::background().with_cancel();
        let group = Group::new(&parent);
        for _ in 0..10 {
            let ctx = group.context();
            group.go(move || ctx.done().recv().map_err(|_| "cancelled"));
        }
        group.go(|| Ok(()));
        assert_eq!(group.context().err(), None);
        group.go(|| Err("first"));
        assert_eq!((group.wait(), parent.err()), (Err("first"), None));
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_group_passes_a_panic_on_and_ends_its_context_when_waited_for_or_dropped() {
    limited(|| {
        let [panicking, fine, dropped] = [(); 3].map(|()| Group::<()>::new(&Context::background()));
        let contexts = [&panicking, &fine, &dropped].map(Group::context);
        let ctx = panicking.context();
        panicking.go(move || ctx.done().recv().map_err(drop));
        panicking.go(|| panic!("boom"));
        assert_eq!(go(move || panicking.wait()).join().unwrap_err().downcast_ref(), Some(&"boom"));
        assert_eq!(fine.wait(), Ok(()));
        drop(dropped);
        assert_eq!(contexts.map(|ctx| ctx.err()), [Some(Error::Canceled); 3]);
    });
}

#[test]
fn a_group_keeps_to_its_limit() {
    on_both_back_ends(procs(4), || {
        let group = Group::new(&Context::background()).limit(3);
        let (release, released) = chan::bounded::<()>(0);
        for released in vec![released; 3] {
            group.go(move || released.recv().or(Ok(())));
        }
        assert!(group.try_go(|| Ok(())).is_err());
        drop(release);
        let running = Arc::new(AtomicUsize::new(0));
        for running in vec![running; 200] {
            group.go(move || {
                let others = running.fetch_add(1, Relaxed);
                yield_now();
                running.fetch_sub(1, Relaxed);
                if others < 3 { Ok(()) } else { Err(others) }
            });
        }
        assert_eq!(group.wait(), Ok(()));
        assert!(group.try_go(|| Ok(())).is_ok());
    });
}

#[test]
fn a_semaphore_serves_in_order_and_lets_nobody_jump_the_line() {
    on_both_back_ends(procs(2), || {
        let semaphore = Semaphore::new(2);
        let order = Mutex::new(Vec::new());
        let _kept = semaphore.acquire();
        let passed = semaphore.try_acquire().unwrap();
        scope(|s| {
            let semaphore = &semaphore;
            let order = &order;
            let held = order.lock();
            for name in 0..5 {
                until_parked(s.go(move || drop((semaphore.acquire(), order.lock().unwrap().push(name)))).id());
            }
            s.go(move || drop(passed)).join().unwrap();
            assert!(semaphore.try_acquire().is_none());
            drop(held);
        });
        assert_eq!((order.into_inner().unwrap(), semaphore.available_permits()), (vec![0, 1, 2, 3, 4], 1));
    });
}

#[test]
fn a_timed_acquire_gives_up_its_place_or_gets_the_permit() {
    on_both_back_ends(procs(2), || {
        let semaphore = Arc::new(Semaphore::new(1));
        let held = semaphore.acquire_owned();
        assert!(semaphore.try_acquire_owned().is_none());
        assert!(semaphore.acquire_timeout(Duration::ZERO).is_none());
        assert!(semaphore.acquire_owned_timeout(Duration::from_millis(2)).is_none());
        scope(|s| {
            let waiter = s.go(|| semaphore.acquire_owned_timeout(TIME_LIMIT));
            until_parked(waiter.id());
            go(move || drop(held));
            let permit = waiter.join().unwrap();
            assert!(permit.is_some());
            assert_eq!(semaphore.available_permits(), 0);
        });
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn timeouts_that_race_with_releases_neither_lose_nor_add_permits() {
    on_both_back_ends(procs(2), || {
        let semaphore = Semaphore::new(1);
        let holders = Mutex::new(());
        scope(|s| {
            for _ in 0..4 {
                s.go(|| {
                    for micros in 0..200 {
                        if let Some(_permit) = semaphore.acquire_timeout(Duration::from_micros(micros % 20)) {
                            let _alone = holders.try_lock().expect("one permit admits one holder");
                            yield_now();
                        }
                    }
                });
            }
        });
        assert_eq!(semaphore.available_permits(), 1);
    });
}
