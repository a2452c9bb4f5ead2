//! Sending, receiving and closing.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use gosched::chan::{
    self, RecvError, RecvTimeoutError, Select, SendError, SendTimeoutError, TryRecvError, TrySendError,
};
use gosched::select;

use crate::*;

#[test]
fn every_capacity_holds_exactly_that_many() {
    everywhere(|| {
        for capacity in 0..200 {
            let (tx, rx) = chan::bounded(capacity);
            assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
            for n in 0..capacity {
                assert_eq!((tx.len(), rx.is_empty(), tx.is_full()), (n, n == 0, false));
                tx.try_send(n).unwrap();
            }
            assert_eq!((rx.len(), rx.capacity(), rx.is_full()), (capacity, Some(capacity), true));
            assert_eq!(tx.try_send(capacity), Err(TrySendError::Full(capacity)));
            let sender = go(move || (capacity..capacity + 20).try_for_each(|n| tx.send(n)));
            assert!(rx.iter().eq(0..capacity + 20));
            assert_eq!(sender.join().unwrap(), Ok(()));
            assert_eq!(rx.try_recv(), Err(TryRecvError::Disconnected));
        }
    });
}

#[test]
fn a_send_waits_for_room() {
    everywhere(|| {
        for capacity in [0, 1, 5] {
            let (tx, rx) = chan::bounded(capacity);
            let sender = go(move || (0..=capacity).try_for_each(|n| tx.send(n)));
            sleep(SHORT);
            assert!(!sender.is_finished());
            assert_eq!(rx.recv(), Ok(0));
            assert_eq!(sender.join().unwrap(), Ok(()));
        }
    });
}

#[test]
fn goroutines_and_threads_talk_both_ways() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (ask, asked) = channel(capacity);
            let (answer, answered) = channel(capacity);
            let thread = std::thread::spawn(move || asked.iter().try_for_each(|n: u32| answer.send(n + 1)));
            for n in 0..300 {
                ask.send(n).unwrap();
                assert_eq!(answered.recv(), Ok(n + 1));
            }
            drop(ask);
            assert_eq!(answered.recv(), Err(RecvError));
            assert_eq!(thread.join().unwrap(), Ok(()));
        }
    });
}

#[test]
fn waiting_goroutines_hold_no_thread() {
    support::isolated(support::procs(1), || {
        let (tx, rx) = chan::bounded(0);
        let parked = Vec::from_iter((0..500).map(|n| {
            let rx = rx.clone();
            go(move || {
                if n % 2 == 0 {
                    rx.recv()
                } else {
                    select! { recv(rx) -> got => got, default(LONG) => panic!() }
                }
            })
        }));
        sleep(4 * SHORT);
        assert!(support::threads() < 50);
        for _ in parked.iter() {
            tx.send(0).unwrap();
        }
        for receiver in parked {
            assert_eq!(receiver.join().unwrap(), Ok(0));
        }
    });
}

#[test]
fn closing_keeps_the_buffer_and_refuses_sends() {
    everywhere(|| {
        for by_sender in [true, false] {
            let (tx, rx) = chan::bounded(2);
            tx.send(1).unwrap();
            assert!(!tx.is_closed() && !rx.is_closed());
            assert!(if by_sender { tx.close() } else { rx.close() });
            assert!(tx.is_closed() && rx.is_closed() && !tx.close() && !rx.close());
            assert_eq!(tx.send(2), Err(SendError(2)));
            assert_eq!((rx.recv(), rx.recv()), (Ok(1), Err(RecvError)));
        }
    });
}

#[test]
fn closing_wakes_every_waiter() {
    everywhere(|| {
        let (tx, rx) = chan::bounded::<u8>(1);
        let (full, unread) = chan::bounded(1);
        full.send(0).unwrap();
        let receivers = Vec::from_iter(std::iter::repeat_n(rx, 150).map(|rx| go(move || rx.recv())));
        let senders = Vec::from_iter((1..150).zip(std::iter::repeat(full)).map(|(n, tx)| go(move || tx.send(n))));
        sleep(4 * SHORT);
        drop(tx);
        unread.close();
        for receiver in receivers {
            assert_eq!(receiver.join().unwrap(), Err(RecvError));
        }
        for (n, sender) in (1..).zip(senders) {
            assert_eq!(sender.join().unwrap(), Err(SendError(n)));
        }
        assert!(unread.iter().eq([0]));
    });
}

#[test]
fn timeouts_are_never_early_and_return_the_message() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let start = Instant::now();
        assert_eq!(rx.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
        assert_eq!(tx.send_timeout(1, SHORT), Err(SendTimeoutError::Timeout(1)));
        assert!(start.elapsed() >= 2 * SHORT);
        assert_eq!(rx.recv_deadline(start), Err(RecvTimeoutError::Timeout));
        assert_eq!(tx.send_deadline(2, start), Err(SendTimeoutError::Timeout(2)));
        assert_eq!((tx.try_send(3), rx.try_recv()), (Err(TrySendError::Full(3)), Err(TryRecvError::Empty)));
        go(move || tx.send_timeout(4, Duration::MAX));
        assert_eq!(rx.recv_timeout(Duration::MAX), Ok(4));
    });
}

fn carries<T: Clone + Debug + PartialEq + Send + 'static>(value: T) {
    for capacity in CAPACITIES.into_iter().chain([Some(usize::MAX)]) {
        let (tx, rx) = channel(capacity);
        assert_eq!(select! { recv(rx) -> _ => false, default => true }, rx.is_empty());
        let sent = value.clone();
        go(move || {
            for _ in 0..20 {
                tx.send(sent.clone()).unwrap();
                select! { send(tx, sent.clone()) -> result => result.unwrap() }
                tx.send_timeout(sent.clone(), LONG).unwrap();
            }
        });
        let mut select = Select::new();
        select.recv(&rx);
        for _ in 0..20 {
            assert_eq!(select.select().recv(&rx).as_ref(), Ok(&value));
            assert_eq!(rx.recv().as_ref(), Ok(&value));
            select! { recv(rx) -> message => assert_eq!(message.as_ref(), Ok(&value)) }
        }
        assert_eq!(rx.recv(), Err(RecvError));
    }
}

#[test]
fn messages_of_any_size_and_alignment_arrive_intact() {
    #[derive(Clone, Debug, PartialEq)]
    #[repr(align(256))]
    struct Aligned<T>(T);

    everywhere(|| {
        carries(());
        carries(Aligned(()));
        carries(true);
        carries([1_u8, 2, 3, 4, 5, 6, 7, 8]);
        carries((1_u8, 2_u32));
        carries(Box::new(-1_i64));
        carries(String::from("text"));
        carries(Aligned(7_u8));
        carries(std::array::from_fn::<u8, 33_000, _>(|n| n as u8));
    });
}

#[test]
fn a_large_bounded_channel_fills_to_its_capacity() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(50_001);
        for _ in 0..2 {
            assert_eq!((0_u64..).take_while(|&n| tx.try_send(n).is_ok()).count(), 50_001);
            assert!(rx.try_iter().eq(0..50_001));
        }
    });
}

#[test]
fn unread_messages_are_dropped_once_with_the_last_receiver() {
    everywhere(|| {
        for capacity in [Some(100), Some(1 << 40), None] {
            let drops = Drops::default();
            let (tx, rx) = channel(capacity);
            for _ in 0..100 {
                assert!(tx.send(drops.token()).is_ok());
            }
            assert_eq!(rx.iter().take(30).count(), 30);
            drop(rx.clone());
            assert_eq!(drops.count(), 30);
            drop(rx);
            assert_eq!((drops.count(), tx.len()), (100, 0));
            drop(tx);
            assert_eq!(drops.count(), 100);
        }
    });
}

#[test]
fn a_message_may_hold_the_last_sender_of_its_own_channel() {
    struct Loop(#[expect(dead_code)] Sender<Loop>, #[expect(dead_code)] Token);

    everywhere(|| {
        let drops = Drops::default();
        let (tx, rx) = chan::bounded(2);
        for _ in 0..2 {
            assert!(tx.send(Loop(tx.clone(), drops.token())).is_ok());
        }
        drop((tx, rx));
        assert_eq!(drops.count(), 2);
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn destructors_that_panic_do_not_leak_the_other_messages() {
    struct Bomb(bool, #[expect(dead_code)] Token);
    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!self.0, "expected");
        }
    }

    everywhere(|| {
        let drops = Drops::default();
        let (tx, rx) = chan::unbounded();
        for n in 0..50 {
            assert!(tx.send(Bomb(n % 9 == 3, drops.token())).is_ok());
        }
        assert!(catch_unwind(AssertUnwindSafe(|| drop(rx))).is_err());
        assert_eq!(drops.count(), 50);
    });
}
