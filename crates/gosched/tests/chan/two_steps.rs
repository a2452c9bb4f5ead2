//! What happens between an operation's being selected and its completion.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gosched::chan::{self, RecvError, Select, SendError, TryRecvError, TrySendError};
use gosched::select;

use crate::*;

/// Wins a send arm, and panics for its message.
fn fail_to_send(tx: &Sender<u32>) {
    let message = || -> u32 { panic!("expected") };
    assert!(catch_unwind(|| select! { send(tx, message()) -> _ => {} }).is_err());
}

fn panic_message(action: impl FnOnce()) -> &'static str {
    *catch_unwind(AssertUnwindSafe(action)).unwrap_err().downcast().unwrap()
}

#[test]
fn a_message_may_block_on_other_channels() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (source, input) = chan::bounded(0);
            let (output, sink) = channel(capacity);
            go(move || (0..200).try_for_each(|n| source.send(n)));
            go(move || (0..200).try_for_each(|_| select! { send(output, input.recv().unwrap()) -> sent => sent }));
            assert!(sink.iter().eq(0..200));
        }
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panicking_message_strands_no_receiver() {
    everywhere(|| {
        for receiver_first in [true, false] {
            let (tx, rx) = chan::bounded(0);
            let sender = go(move || {
                if receiver_first {
                    until_receiver_waits(&tx);
                }
                fail_to_send(&tx);
                fail_to_send(&tx);
                tx.send(1).unwrap();
                fail_to_send(&tx);
            });
            if !receiver_first {
                until_sender_waits(&rx);
            }
            assert_eq!(rx.recv(), Ok(1));
            assert_eq!(select! { recv(rx) -> got => got }, Err(RecvError));
            sender.join().unwrap();
        }
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn an_abandoned_send_passes_its_place_on() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(1);
        fail_to_send(&tx);
        let behind;
        'abandon: {
            select! {
                send(tx, {
                    assert_eq!(tx.try_send(1), Err(TrySendError::Full(1)));
                    let tx = tx.clone();
                    behind = go(move || tx.send(2));
                    sleep(SHORT);
                    if !behind.is_finished() { break 'abandon } else { 0 }
                }) -> _ => panic!(),
            }
        }
        assert_eq!(behind.join().unwrap(), Ok(()));
        assert_eq!((tx.try_send(3), rx.recv(), tx.try_send(4)), (Err(TrySendError::Full(3)), Ok(2), Ok(())));
    });
}

#[test]
fn a_message_may_drop_both_ends() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(1);
        assert_eq!(select! { send(tx, { drop((tx, rx)); 1 }) -> sent => sent }, Err(SendError(1)));
    });
}

#[test]
fn try_recv_meets_a_waiting_send_arm() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        go(move || select! { send(tx, { sleep(SHORT); 1 }) -> sent => sent });
        until_sender_waits(&rx);
        assert_eq!(rx.try_recv(), Ok(1));
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn an_uncompleted_operation_panics_and_is_undone() {
    const DROPPED: &str = "dropped `SelectedOperation` without completing the operation";

    everywhere(|| {
        let (tx, rx) = chan::bounded(2);
        let (other_tx, other_rx) = chan::bounded(2);
        let mut sending = Select::new();
        let mut receiving = Select::new();
        sending.send(&tx);
        receiving.recv(&rx);
        assert_eq!(panic_message(|| drop(sending.select())), DROPPED);
        assert_eq!(panic_message(|| _ = sending.select().send(&other_tx, 0)), "passed a sender that wasn't selected");
        assert_eq!(panic_message(|| _ = sending.select().recv(&rx)), "passed a receiver that wasn't selected");
        assert_eq!((tx.try_send(1), tx.try_send(2)), (Ok(()), Ok(())));

        assert_eq!(panic_message(|| _ = receiving.select().recv(&other_rx)), "passed a receiver that wasn't selected");
        let operation = receiving.select();
        tx.try_send(3).unwrap();
        assert_eq!(panic_message(|| drop(operation)), DROPPED);
        assert!(rx.try_iter().eq([1, 2, 3]));
    });
}

#[test]
fn a_forgotten_operation_leaves_the_channel_usable() {
    fn forget_one(add: impl FnOnce(&mut Select<'static>) -> usize) {
        let mut select = Select::new();
        add(&mut select);
        std::mem::forget(select.select());
    }

    everywhere(|| {
        let (tx, rx) = &*Box::leak(Box::new(chan::bounded(0)));
        let sender = go(move || (0..2).try_for_each(|n| select! { send(tx, [n; 20]) -> sent => sent }));
        go(move || forget_one(|select| select.recv(rx))).join().unwrap();
        assert_eq!((rx.recv(), sender.join().unwrap()), (Ok([1; 20]), Ok(())));

        let (tx, rx) = &*Box::leak(Box::new(chan::bounded(2)));
        go(move || forget_one(|select| select.send(tx))).join().unwrap();
        assert_eq!((tx.try_send(1), tx.try_send(2)), (Ok(()), Err(TrySendError::Full(2))));
        assert_eq!((rx.try_recv(), rx.try_recv()), (Ok(1), Err(TryRecvError::Empty)));
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_zero_sized_message_that_was_put_back_is_counted_with_later_ones() {
    everywhere(|| {
        let (tx, rx) = chan::unbounded();
        let early = tx.clone();
        let mut receiving = Select::new();
        receiving.recv(&rx);
        // On one P the select waits first, and so is handed the message.
        gosched::go(move || early.send(()));
        panic_message(|| drop(receiving.select()));
        for _ in 0..3 {
            tx.send(()).unwrap();
        }
        assert_eq!(rx.try_iter().count(), 4);
    });
}
