//! The waiter: a wait ends exactly once, and the waiter sees what the winner wrote.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::claim::{Claim, Latch, block_thread};
use crate::env::Time;
use crate::guarded::{Guarded, beside};
use crate::model;

const TIMED_OUT: usize = 99;

struct Waiter {
    claim: Claim,
    latch: Latch,
    message: UnsafeCell<Option<usize>>,
}

// SAFETY: it is what the model checks.
unsafe impl Sync for Waiter {}

fn check(wakers: usize, deadline: Time) {
    model(move || {
        let waiter = Arc::new(Waiter { claim: Claim::new(), latch: Latch::new(), message: UnsafeCell::new(None) });
        let wake = |(token, waiter): (usize, Arc<Waiter>)| {
            thread::spawn(move || {
                // SAFETY: the winner has the message to itself, and we keep the latch alive.
                waiter.claim.take(token).then(|| unsafe {
                    waiter.message.with_mut(|message| *message = Some(token));
                    Latch::set(&waiter.latch);
                    token
                })
            })
        };
        let wakers: Vec<_> = (0..wakers).zip(std::iter::repeat(waiter.clone())).map(wake).collect();
        block_thread(&waiter.claim, &waiter.latch, deadline, TIMED_OUT);
        // SAFETY: the wait is over, so the message is the waiter's again, to read and to free.
        let message = waiter.message.with_mut(|message| unsafe { (*message).take() });
        assert_eq!(waiter.claim.winner(), Some(message.unwrap_or(TIMED_OUT)));
        let winners: Vec<_> = wakers.into_iter().filter_map(|waker| waker.join().unwrap()).collect();
        assert_eq!(winners, Vec::from_iter(message));
        assert!(message.is_some() || deadline != Time::NEVER);
    });
}

#[test]
fn two_wakers_race() {
    check(2, Time::NEVER);
}

#[test]
fn two_wakers_race_the_deadline() {
    check(2, Time::SOMETIME);
}

#[test]
fn a_sleeper_that_polls_or_resets_its_latch_sees_what_the_waker_wrote() {
    for finds_it_set in [Latch::is_set, Latch::reset] {
        model(move || {
            let latch = Guarded::new(Latch::new());
            let waker = beside(&latch, |latch| {
                latch.write();
                // SAFETY: we keep the latch alive.
                unsafe { Latch::set(&**latch) };
            });
            if finds_it_set(&latch) {
                latch.read();
            }
            waker.join().unwrap();
        });
    }
}
