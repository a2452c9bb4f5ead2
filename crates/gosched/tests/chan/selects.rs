//! Which arm a select takes, and what it evaluates.

use std::cell::RefCell;
use std::time::Instant;

use gosched::chan::{self, RecvError, Select, SendError, TryRecvError};
use gosched::{select, select_biased};

use crate::*;

/// Asserts that 10,000 trials split evenly, within ten standard deviations.
fn assert_even<const N: usize>(mut trial: impl FnMut() -> usize) {
    let mut counts = [0.0; N];
    for _ in 0..10_000 {
        counts[trial()] += 1.0;
    }
    let mean = 10_000.0 / N as f64;
    let share = 1.0 / N as f64;
    assert!(counts.iter().all(|count: &f64| (count - mean).abs() < 10.0 * (mean * (1.0 - share)).sqrt()), "{counts:?}");
}

#[test]
fn ready_arms_win_equally_often_wherever_they_stand() {
    everywhere(|| {
        let (_open, idle) = chan::bounded::<u8>(0);
        let (_, closed) = chan::bounded::<u8>(0);
        let (tx, rx) = chan::unbounded();
        for n in 0..10_000 {
            tx.send(n).unwrap();
        }
        assert_even::<3>(|| {
            select! {
                recv(idle) -> _ => unreachable!(),
                recv(idle) -> _ => unreachable!(),
                recv(chan::never::<()>()) -> _ => unreachable!(),
                recv(rx) -> _ => 0,
                recv(closed) -> _ => 1,
                recv(idle) -> _ => unreachable!(),
                send(tx, 0) -> _ => 2,
            }
        });
        let mut select = Select::new();
        let ready = [0, 1, 15, 40, 69];
        for index in 0..70 {
            select.recv(if ready.contains(&index) { &closed } else { &idle });
        }
        assert_even::<5>(|| ready.binary_search(&select.ready()).unwrap());
    });
}

#[test]
fn two_send_arms_on_one_channel_both_win() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (tx, rx) = channel(capacity);
            go(move || {
                (0..1_000).try_for_each(|_| select! { send(tx, 0) -> sent => sent, send(tx, 1) -> sent => sent })
            });
            let ones: u32 = rx.iter().sum();
            assert!((100..900).contains(&ones), "{ones} at {capacity:?}");
        }
    });
}

#[test]
fn a_biased_select_takes_the_first_ready_arm() {
    everywhere(|| {
        let (_open, idle) = chan::bounded::<u8>(0);
        let (_, closed) = chan::bounded::<u8>(0);
        let mut select = Select::new_biased();
        for rx in [&idle, &closed, &closed, &closed] {
            select.recv(rx);
        }
        select.remove(1);
        for _ in 0..100 {
            assert_eq!(select_biased! { recv(idle) -> _ => 0, recv(closed) -> _ => 1, recv(closed) -> _ => 2 }, 1);
            assert_eq!(select.ready(), 2);
        }
    });
}

#[test]
fn a_select_never_pairs_with_itself() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        select! { send(tx, 0) -> _ => panic!(), recv(rx) -> _ => panic!(), default(SHORT) => {} }
        let players = [0, 1].map(|me| {
            let tx = tx.clone();
            let rx = rx.clone();
            go(move || {
                for _ in 0..1_000 {
                    select! { send(tx, me) -> sent => sent.unwrap(), recv(rx) -> from => assert_eq!(from, Ok(1 - me)) }
                }
            })
        });
        for player in players {
            player.join().unwrap();
        }
    });
}

#[test]
fn losing_arms_strand_no_later_waiter() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let (other_tx, other) = chan::bounded(0);
        let twice = rx.clone();
        let selector = go(move || select! { recv(twice) -> n => n, recv(twice) -> n => n, recv(other) -> n => n });
        until_receiver_waits(&other_tx);
        let behind = go(move || rx.recv());
        sleep(SHORT);
        other_tx.send(1).unwrap();
        tx.send(2).unwrap();
        assert_eq!((selector.join().unwrap(), behind.join().unwrap()), (Ok(1), Ok(2)));
    });
}

#[test]
fn disconnected_arms_are_ready_and_idle_ones_block() {
    everywhere(|| {
        let (tx, _) = chan::bounded(0);
        let (_, rx) = chan::bounded::<u8>(0);
        assert_eq!(select! { send(tx, 5) -> sent => sent, default => panic!() }, Err(SendError(5)));
        assert_eq!(select! { recv(rx) -> got => got, recv(chan::never()) -> got => got }, Err(RecvError));

        let (full, _unread) = chan::bounded(0);
        let (_silent, empty) = chan::unbounded::<u8>();
        let start = Instant::now();
        select! { send(full, 0) -> _ => panic!(), recv(empty) -> _ => panic!(), default(SHORT) => {} }
        select! { recv(chan::never::<u8>()) -> _ => panic!(), default(SHORT) => {} }
        select! { default(SHORT) => {} }
        assert!(Select::new().select_timeout(SHORT).is_err() && Select::new().ready_timeout(SHORT).is_err());
        assert!(start.elapsed() >= 5 * SHORT);
    });
}

#[test]
fn disconnecting_wakes_a_select() {
    everywhere(|| {
        let (tx, rx) = chan::bounded::<u8>(0);
        let (_open, idle) = chan::bounded(0);
        let selector = go(move || select! { recv(idle) -> got => got, recv(rx) -> got => got });
        until_receiver_waits(&tx);
        drop(tx);
        assert_eq!(selector.join().unwrap(), Err(RecvError));

        let (tx, rx) = chan::bounded(0);
        let selector = go(move || select! { send(tx, 9) -> sent => sent });
        until_sender_waits(&rx);
        drop(rx);
        assert_eq!(selector.join().unwrap(), Err(SendError(9)));
    });
}

#[test]
fn channels_are_evaluated_in_order_and_only_the_winning_message() {
    fn note<T>(log: &RefCell<Vec<&'static str>>, step: &'static str, value: T) -> T {
        log.borrow_mut().push(step);
        value
    }

    everywhere(|| {
        let log = RefCell::default();
        let (open, rx) = chan::bounded(1);
        let (blocked, idle) = chan::bounded(0);
        select! {
            send(note(&log, "first", &blocked), note(&log, "loser", 0)) -> _ => panic!(),
            default(note(&log, "timeout", LONG)) => panic!(),
            send(note(&log, "second", &open), note(&log, "winner", 1)) -> _ => note(&log, "body", ()),
            recv(note(&log, "third", &idle)) -> _ => panic!(),
        }
        assert_eq!(log.into_inner(), ["first", "second", "third", "timeout", "winner", "body"]);
        assert!(rx.try_iter().eq([1]));
    });
}

#[test]
fn a_select_blocks_on_hundreds_of_channels() {
    everywhere(|| {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..300).map(|_| chan::bounded(0)).unzip();
        go(move || senders.into_iter().enumerate().try_for_each(|(n, tx)| tx.send(n)));
        let mut select = Select::new();
        for rx in receivers.iter() {
            select.recv(rx);
        }
        for (n, rx) in receivers.iter().enumerate() {
            let operation = select.select();
            assert_eq!((operation.index(), operation.recv(rx)), (n, Ok(n)));
            select.remove(n);
        }
    });
}

#[test]
fn the_macro_takes_hundreds_of_arms() {
    macro_rules! doubled {
        ([] $($arms:tt)*) => { select! { $($arms)* } };
        ([$_:tt $($more:tt)*] $($arms:tt)*) => { doubled!([$($more)*] $($arms)* $($arms)*) };
    }

    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let selector = go(move || doubled!([2 4 8 16 32 64 128 256] recv(rx) -> got => got,));
        until_receiver_waits(&tx);
        tx.send(3).unwrap();
        assert_eq!(selector.join().unwrap(), Ok(3));
    });
}

#[test]
fn ready_reports_an_operation_without_doing_it() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (tx, rx) = channel(capacity);
            let (_open, idle) = chan::bounded::<u8>(0);
            let mut select = Select::new();
            let _ = select.recv(&idle);
            let index = select.recv(&rx);
            assert!(select.try_ready().is_err());
            let late = tx.clone();
            go(move || (sleep(SHORT), late.send(1)));
            assert_eq!((select.ready(), select.ready()), (index, index));
            assert_eq!((rx.try_recv(), rx.try_recv()), (Ok(1), Err(TryRecvError::Empty)));
        }
    });
}
