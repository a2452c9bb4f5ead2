//! The mutex: it has one owner at a time and loses no waiter, whether a release wakes one or hands the mutex over.
//! Loom fails a model in which a thread sleeps for ever.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::{Mutex, mpsc};

use crate::claim::Claim;
use crate::guarded::{Guarded, beside};
use crate::model;
use crate::ownership::{Ownership, WaitQueue};

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Wake,
    HandOver,
    /// The shipped one, if a millisecond passes in each wait.
    HandOverAfterALoss,
}

struct Waiter {
    name: u64,
    is_starving: bool,
    claim: Arc<Claim>,
    /// Takes whether the waiter is granted the mutex.
    wake: mpsc::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    waiters: VecDeque<Waiter>,
    has_woken_one: bool,
}

impl WaitQueue for Queue {
    type Wakeup = mpsc::Sender<bool>;

    const IN_TRANSIT: u64 = u64::MAX;

    fn needs_wakeup(&self) -> bool {
        self.waiters.front().is_some_and(|front| front.is_starving || !self.has_woken_one)
    }

    fn must_hand_over(&self) -> bool {
        self.waiters.front().is_some_and(|front| front.is_starving)
    }

    fn claim_next(&mut self, is_granted: bool) -> Option<(Self::Wakeup, u64)> {
        let waiter = self.waiters.pop_front()?;
        waiter.claim.take_unopposed(0);
        self.has_woken_one |= !is_granted;
        Some((waiter.wake, waiter.name))
    }
}

/// `RawMutex`, without its spinning and its priorities.
#[derive(Default)]
struct Lock {
    ownership: Ownership,
    queue: Mutex<Queue>,
}

impl Lock {
    fn lock(&self, name: u64, policy: Policy) {
        if self.ownership.try_acquire(name) {
            return;
        }
        self.ownership.prepare_to_wait();
        let mut was_woken = false;
        loop {
            let mut queue = self.queue.lock().unwrap();
            queue.has_woken_one &= !was_woken;
            if self.ownership.acquire_before_queueing(name, &*queue) {
                return;
            }
            let (wake, woken) = mpsc::channel();
            let is_starving = policy == Policy::HandOver || policy == Policy::HandOverAfterALoss && was_woken;
            let place = if was_woken { 0 } else { queue.waiters.len() };
            queue.waiters.insert(place, Waiter { name, is_starving, claim: Arc::new(Claim::new()), wake });
            self.ownership.note_queue(&*queue);
            drop(queue);
            if woken.recv().unwrap() {
                return;
            }
            was_woken = true;
        }
    }

    fn unlock(&self) {
        if self.ownership.release() && self.ownership.is_wake_needed() {
            let next = self.ownership.pass_on(&mut *self.queue.lock().unwrap());
            if let Some(next) = next {
                next.wakeup.send(next.is_owner).unwrap();
            }
        }
    }
}

fn write_under(lock: &Guarded<Lock>, name: u64, policy: Policy) {
    lock.lock(name, policy);
    assert_eq!(lock.ownership.owner(), name);
    lock.write();
    lock.unlock();
}

/// The first owner releases the mutex and then comes back `returns` times, while `waiters` others want it once.
fn check(policy: Policy, waiters: u64, returns: usize) {
    for was_contended in [false, true] {
        model(move || {
            let lock = Guarded::new(Lock::default());
            if was_contended {
                lock.ownership.prepare_to_wait();
            }
            lock.lock(1, policy);
            let start = |name| beside(&lock, move |lock| write_under(lock, name, policy));
            let others: Vec<_> = (2..2 + waiters).map(start).collect();
            lock.write();
            lock.unlock();
            for _ in 0..returns {
                write_under(&lock, 1, policy);
            }
            for other in others {
                other.join().unwrap();
            }
            assert_eq!(lock.read(), 1 + returns + waiters as usize);
            assert_eq!(lock.ownership.owner(), 0);
        });
    }
}

#[test]
fn a_waiter_races_an_owner_that_comes_back() {
    for policy in [Policy::Wake, Policy::HandOver, Policy::HandOverAfterALoss] {
        check(policy, 1, 1);
    }
}

#[test]
fn two_waiters_are_woken_in_turn() {
    check(Policy::Wake, 2, 0);
}

#[test]
fn a_hand_over_races_a_newcomer() {
    check(Policy::HandOver, 2, 0);
}

/// Otherwise the deadlock detector would find a waiter that waits for itself.
#[test]
fn a_waiter_that_is_named_as_the_owner_is_seen_to_be_claimed() {
    model(|| {
        let ownership = Arc::new(Ownership::default());
        let claim = Arc::new(Claim::new());
        let waiter = Waiter { name: 2, is_starving: true, claim: claim.clone(), wake: mpsc::channel().0 };
        let mut queue = Queue { waiters: [waiter].into(), has_woken_one: false };
        let detector = beside(&ownership, move |ownership| assert!(ownership.owner() != 2 || claim.winner().is_some()));
        assert!(ownership.pass_on(&mut queue).is_some_and(|next| next.is_owner));
        detector.join().unwrap();
    });
}

#[test]
fn a_waiter_that_finds_the_mutex_prepared_knows_that_it_is_contended() {
    model(|| {
        let ownership = Arc::new(Ownership::default());
        let second = beside(&ownership, |ownership| {
            ownership.prepare_to_wait();
            assert!(ownership.contended.load(Relaxed));
        });
        ownership.prepare_to_wait();
        second.join().unwrap();
    });
}
