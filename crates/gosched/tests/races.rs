//! Each way of waiting hands plain data from one goroutine to another. `.ci/races` runs these under ThreadSanitizer,
//! which reports a hand-over that orders too little, even where the processor happens to order it.

mod support;

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use gosched::context::Context;
use gosched::sync::{Condvar, Mutex, Pool, RwLock, Semaphore, WaitGroup};
use gosched::{chan, select};
use support::{procs, run};

const ROUNDS: usize = 100;

/// A count with nothing of its own to keep its users in order.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: it is what the tests check.
unsafe impl Sync for Plain {}

impl Plain {
    fn add_one(&self) {
        // SAFETY: as above.
        unsafe { *self.0.get() += 1 };
    }

    fn get(&self) -> usize {
        // SAFETY: as above.
        unsafe { *self.0.get() }
    }
}

/// Checks that a goroutine that returns from `wait` sees what another wrote before `signal`. Either may come first.
///
/// The same two goroutines do every round, because a goroutine's start and end take locks that would order them.
fn hands_over<S: Sync + 'static>(make: impl Fn() -> S + Send + 'static, signal: fn(&S), wait: fn(&S)) {
    run(procs(2), move || {
        let rounds: Vec<_> = (0..ROUNDS).map(|round| (round, make(), Plain::default())).collect();
        let delay_if = |is_late| {
            if is_late {
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        gosched::scope(|s| {
            s.go(|| {
                for (round, shared, data) in &rounds {
                    delay_if(round % 20 < 5);
                    data.add_one();
                    signal(shared);
                }
            });
            for (round, shared, data) in &rounds {
                delay_if((10..15).contains(&(round % 20)));
                wait(shared);
                assert_eq!(data.get(), 1);
            }
        });
    });
}

/// Has two goroutines call `step` with each number below `steps`, and then does it all again. The first time they take
/// turns by a flag that orders nothing, so that a lock's uncontended path has to. The second time they contend.
fn share(steps: usize, step: impl Fn(usize) + Sync) {
    let turn = AtomicUsize::new(0);
    let take_part = |first| {
        for number in (first..steps).step_by(2) {
            while turn.load(Relaxed) != number {
                std::thread::yield_now();
            }
            step(number);
            turn.store(number + 1, Relaxed);
        }
        for number in (first..steps).step_by(2) {
            step(number);
        }
    };
    gosched::scope(|s| {
        s.go(|| take_part(0));
        take_part(1);
    });
}

#[test]
fn a_channel_orders_a_send_or_a_close_before_the_receive() {
    for capacity in [0, 1] {
        let make = move || chan::bounded(capacity);
        hands_over(make, |(tx, _)| tx.send(()).unwrap(), |(_, rx)| rx.recv().unwrap());
        hands_over(make, |(tx, _)| assert!(tx.close()), |(_, rx)| assert!(rx.recv().is_err()));
    }
}

#[test]
fn a_channel_with_no_buffer_orders_the_receive_before_the_end_of_the_send() {
    hands_over(|| chan::bounded(0), |(_, rx)| rx.recv().unwrap(), |(tx, _)| tx.send(()).unwrap());
}

#[test]
fn a_select_a_timeout_and_a_future_order_as_a_receive_does() {
    type Ends = (chan::Sender<()>, chan::Receiver<()>);
    let waits: [fn(&Ends); 3] = [
        |(_, rx)| {
            select! {
                recv(rx) -> message => message.unwrap(),
                recv(chan::never::<()>()) -> _ => unreachable!(),
            }
        },
        |(_, rx)| while rx.recv_timeout(Duration::from_micros(100)).is_err() {},
        |(_, rx)| gosched::block_on(rx.recv_async()).unwrap(),
    ];
    for wait in waits {
        hands_over(|| chan::bounded(0), |(tx, _)| tx.send(()).unwrap(), wait);
    }
}

#[test]
fn a_wait_group_orders_its_members_before_its_waiter() {
    let make = || {
        let group = WaitGroup::new();
        group.add(1);
        group
    };
    hands_over(make, WaitGroup::done, WaitGroup::wait);
}

#[test]
fn a_cancel_comes_before_what_learns_of_it() {
    let make = || Context::background().with_cancel();
    hands_over(make, |(_, cancel)| cancel.cancel(), |(context, _)| assert!(context.done().recv().is_err()));
    hands_over(
        make,
        |(_, cancel)| cancel.cancel(),
        |(context, _)| {
            while context.err().is_none() {
                gosched::yield_now();
            }
        },
    );
}

#[test]
fn a_condvar_orders_its_notifier_before_its_waiter() {
    hands_over(
        || (Mutex::new(false), Condvar::new()),
        |(is_set, changed)| {
            *is_set.lock().unwrap() = true;
            changed.notify_one();
        },
        |(is_set, changed)| drop(changed.wait_while(is_set.lock().unwrap(), |is_set| !*is_set)),
    );
}

#[test]
fn a_join_and_the_end_of_a_scope_come_after_their_goroutines() {
    run(procs(2), || {
        let data = Arc::new(Plain::default());
        for _ in 0..ROUNDS {
            let shared = data.clone();
            gosched::go(move || shared.add_one()).join().unwrap();
            gosched::scope(|s| drop(s.go(|| data.add_one())));
        }
        assert_eq!(data.get(), 2 * ROUNDS);
    });
}

#[test]
fn a_mutex_a_semaphore_and_a_pool_order_those_who_take_turns() {
    run(procs(2), || {
        let mutex = Mutex::new(0);
        let semaphore = Semaphore::new(1);
        let under_semaphore = Plain::default();
        let pool = Pool::new(|| Box::new(0));
        // One loop for each, or each would order the users of the others.
        share(ROUNDS, |_| {
            let mut count = mutex.lock().unwrap();
            gosched::yield_now();
            *count += 1;
        });
        share(ROUNDS, |_| {
            let _permit = semaphore.acquire();
            gosched::yield_now();
            under_semaphore.add_one();
        });
        share(ROUNDS, |_| **pool.get() += 1);
        assert_eq!([*mutex.lock().unwrap(), under_semaphore.get()], [2 * ROUNDS; 2]);
    });
}

#[test]
fn a_reader_writer_lock_orders_readers_and_writers_whether_or_not_it_is_biased() {
    run(procs(2), || {
        // A streak of 4,096 reads biases the lock.
        for (steps, reads_in_a_row) in [(ROUNDS, 1), (8, 5000)] {
            let lock = RwLock::new((0, 0));
            share(steps, |number| {
                if number % 3 == 2 {
                    let mut pair = lock.write().unwrap();
                    pair.0 += 1;
                    gosched::yield_now();
                    pair.1 += 1;
                    return;
                }
                for _ in 0..reads_in_a_row {
                    let pair = lock.read().unwrap();
                    assert_eq!(pair.0, pair.1);
                }
            });
            assert_eq!(lock.read().unwrap().0, 2 * (steps / 3));
        }
    });
}

#[test]
#[ignore = "it has a data race on purpose, which `.ci/races` expects to be reported"]
fn a_relaxed_flag_orders_nothing() {
    hands_over(
        AtomicBool::default,
        |flag| flag.store(true, Relaxed),
        |flag| {
            while !flag.load(Relaxed) {
                std::thread::yield_now();
            }
        },
    );
}
