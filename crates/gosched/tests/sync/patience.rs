//! Waits that a context or a timeout ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use gosched::context::{Context, Error};
use gosched::go;
use gosched::sync::{AcquireError, Semaphore, WaitGroup};

use crate::support::{TIME_LIMIT, limited, ms, on_both_back_ends, procs};
use crate::until_parked;

/// Runs `f` on a plain thread, and as a goroutine on both back ends. It must be the whole of its test.
pub fn everywhere(f: fn()) {
    limited(f);
    on_both_back_ends(procs(2), f);
}

#[test]
fn a_sleep_lasts_its_time_or_ends_with_its_context() {
    everywhere(|| {
        let (parent, cancel) = Context::background().with_timeout(10 * TIME_LIMIT);
        for ctx in [Context::background(), parent.clone()] {
            let start = Instant::now();
            assert_eq!(ctx.sleep(ms(5)), Ok(()));
            assert!(start.elapsed() >= ms(5));
        }
        let (short, _cancel) = parent.with_timeout(ms(5));
        assert_eq!(short.sleep(Duration::MAX), Err(Error::DeadlineExceeded));
        assert_eq!(short.remaining(), Some(Duration::ZERO));

        let (child, _cancel) = parent.with_cancel();
        assert!((TIME_LIMIT..=10 * TIME_LIMIT).contains(&child.remaining().unwrap()));
        let sleeper = go(move || child.sleep(Duration::MAX));
        until_parked(sleeper.id());
        cancel.cancel();
        assert_eq!(sleeper.join().unwrap(), Err(Error::Canceled));
        assert_eq!(parent.sleep(Duration::ZERO), Err(Error::Canceled));
        assert_eq!(parent.without_cancel().remaining(), None);
    });
}

#[test]
fn a_large_request_holds_its_place_until_it_is_served_or_gives_up() {
    everywhere(|| {
        let semaphore = Arc::new(Semaphore::new(10));
        let request = |ctx: &Context, count| {
            let semaphore = semaphore.clone();
            let ctx = ctx.clone();
            let waiter = go(move || semaphore.acquire_many_owned(&ctx, count));
            until_parked(waiter.id());
            waiter
        };
        let forever = Context::background();
        let held = semaphore.try_acquire_many(4).unwrap();
        let (ctx, cancel) = forever.with_cancel();
        let large = request(&ctx, 10);
        let small = [request(&forever, 2), request(&forever, 3)];
        let whole = request(&forever, 10);
        assert!(semaphore.try_acquire().is_none() && semaphore.available_permits() == 6);
        cancel.cancel();
        assert_eq!(large.join().unwrap().unwrap_err(), AcquireError::Ended(Error::Canceled));
        let small = small.map(|waiter| waiter.join().unwrap().unwrap());
        assert_eq!(semaphore.available_permits(), 1);
        drop((held, small));
        let whole = whole.join().unwrap().unwrap();
        let (short, _cancel) = forever.with_timeout(ms(2));
        assert_eq!(semaphore.acquire_context(&short).unwrap_err(), Error::DeadlineExceeded);
        drop(whole);
        assert_eq!(semaphore.acquire_owned_context(&ctx).unwrap_err(), Error::Canceled);
        let refusal = semaphore.acquire_many(&forever, 11).unwrap_err();
        assert_eq!(refusal.to_string(), "cannot acquire 11 permits from a semaphore that has 10");
        assert_eq!(semaphore.available_permits(), 10);
    });
}

#[test]
fn no_permit_is_lost_or_doubled_when_waiters_give_up_as_they_are_served() {
    everywhere(|| {
        let semaphore = Semaphore::new(5);
        let in_use = AtomicUsize::new(0);
        let contend = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..100 {
                let count = random.usize(..=5);
                let (ctx, cancel) = Context::background().with_timeout(Duration::from_micros(random.u64(..500)));
                if random.bool() {
                    go(move || drop(cancel));
                }
                if let Ok(_permit) = semaphore.acquire_many(&ctx, count) {
                    assert!(in_use.fetch_add(count, SeqCst) + count <= 5);
                    gosched::sleep(Duration::from_micros(20));
                    in_use.fetch_sub(count, SeqCst);
                }
                drop(semaphore.acquire());
            }
        };
        gosched::scope(|s| (0..8).for_each(|seed| drop(s.go(move || contend(seed)))));
        assert!(semaphore.try_acquire_many(5).is_some());
    });
}

#[test]
fn a_wait_group_outlives_waiters_that_give_up() {
    everywhere(|| {
        let group = WaitGroup::new();
        let (ctx, cancel) = Context::background().with_cancel();
        let waiter = |wait: Box<dyn FnOnce(WaitGroup) -> bool + Send>| {
            let group = group.clone();
            let waiter = go(move || wait(group));
            until_parked(waiter.id());
            waiter
        };
        group.add(1);
        assert!(!group.wait_timeout(ms(1)));
        let (patient, _cancel) = Context::background().with_cancel();
        let ended = ctx.clone();
        let quitter = waiter(Box::new(move |group| group.wait_context(&ctx) == Err(Error::Canceled)));
        let others = [
            waiter(Box::new(move |group| group.wait_context(&patient).is_ok())),
            waiter(Box::new(|group| group.wait_timeout(TIME_LIMIT))),
            waiter(Box::new(|group| (group.wait(), true).1)),
        ];
        cancel.cancel();
        assert!(quitter.join().unwrap() && others.iter().all(|other| !other.is_finished()));
        group.done();
        assert_eq!(others.map(|other| other.join().unwrap()), [true; 3]);
        assert!(group.wait_context(&ended).is_ok() && group.wait_timeout(Duration::ZERO));
        group.add(1);
        assert_eq!(group.wait_context(&ended), Err(Error::Canceled));
    });
}
