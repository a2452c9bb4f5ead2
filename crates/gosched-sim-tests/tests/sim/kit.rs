//! Waits that give up, merged calls, groups and signals, on every schedule and in virtual time.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use gosched::context::{Context, Error};
use gosched::sync::{AcquireError, Group, Semaphore, SingleFlight, WaitGroup};
use gosched::{go, scope, sleep};

use crate::{HOUR, SECOND};

#[gosched::test(sim, seeds = 10)]
fn waits_give_up_at_exactly_the_deadline() {
    let start = Instant::now();
    let (root, _cancel) = Context::background().with_shutdown_signals();
    let (ctx, _cancel) = root.with_timeout(2 * HOUR);
    assert_eq!((ctx.sleep(HOUR), ctx.remaining()), (Ok(()), Some(HOUR)));
    let group = WaitGroup::new();
    group.go(|| sleep(3 * HOUR));
    assert_eq!((group.wait_context(&ctx), start.elapsed()), (Err(Error::DeadlineExceeded), 2 * HOUR));
    assert!(!group.wait_timeout(HOUR));
    assert_eq!((group.wait_context(&root), start.elapsed()), (Ok(()), 4 * HOUR));
}

#[gosched::test(sim, seeds = 200)]
fn a_request_that_gives_up_as_permits_come_back_strands_nobody() {
    let semaphore = Semaphore::new(3);
    let _kept = semaphore.acquire();
    let returned = semaphore.acquire();
    let (ctx, cancel) = Context::background().with_cancel();
    scope(|s| {
        s.go(|| assert_eq!(semaphore.acquire_many(&ctx, 3).unwrap_err(), AcquireError::Ended(Error::Canceled)));
        s.go(|| drop(semaphore.acquire_many(&Context::background(), 2).unwrap()));
        s.go(move || drop(returned));
        go(move || drop(cancel));
    });
    assert_eq!(semaphore.available_permits(), 2);
}

#[gosched::test(sim, seeds = 50)]
fn a_group_of_callers_shares_one_call() {
    let flights = SingleFlight::new();
    let calls = AtomicU32::new(0);
    let fetch = || {
        sleep(SECOND);
        calls.fetch_add(1, SeqCst)
    };
    let values = Group::<Error>::scope(&Context::background(), |group| {
        (0..4).for_each(|_| group.go(|| Ok(flights.run("key", fetch))));
    });
    assert_eq!(values, Ok(vec![0; 4]));
}
