//! Many senders and receivers at once.

use std::time::Duration;

use gosched::chan::{self, RecvTimeoutError, Select, SendTimeoutError, TryRecvError, TrySendError};
use gosched::{block_on, select};

use crate::futures::poll_once;
use crate::*;

#[test]
fn a_receive_that_races_with_close_never_looks_unready() {
    everywhere(|| {
        for _ in 0..1_000 {
            let (tx, rx) = chan::bounded(1);
            tx.send(1).unwrap();
            let other = rx.clone();
            let racer = go(move || (other.try_recv(), select! { recv(other) -> _ => true, default => false }));
            drop(tx);
            let ours = rx.try_recv();
            let (theirs, ready) = racer.join().unwrap();
            assert!(matches!((ours, theirs), (Ok(1), Err(TryRecvError::Disconnected)) | (Err(_), Ok(1))));
            assert!(ready || theirs.is_ok());
        }
    });
}

/// One of the two channels always holds a message, though which one keeps changing.
#[test]
fn default_is_not_taken_while_some_arm_is_always_ready() {
    everywhere(|| {
        let [(a_tx, a), (b_tx, b)] = [(); 2].map(|()| chan::unbounded());
        let (_open, idle) = chan::bounded::<u8>(0);
        a_tx.send(()).unwrap();
        let first = a.clone();
        let second = b.clone();
        let juggler = go(move || {
            for _ in 0..100_000 {
                assert_eq!((b_tx.send(()), a.recv(), a_tx.send(()), b.recv()), (Ok(()), Ok(()), Ok(()), Ok(())));
            }
        });
        // Idle arms widen the gap between the two looks.
        let mut select = Select::new_biased();
        select.recv(&first);
        for _ in 0..50 {
            select.recv(&idle);
        }
        select.recv(&second);
        while !juggler.is_finished() {
            assert!((0..100).all(|_| select.try_ready().is_ok()));
            yield_now();
        }
        juggler.join().unwrap();
    });
}

#[test]
fn default_is_not_taken_when_a_close_replaces_a_message() {
    everywhere(|| {
        for _ in 0..1_000 {
            let (tx, first) = chan::bounded(1);
            let (closer, second) = chan::bounded::<u8>(0);
            tx.send(0).unwrap();
            let drain = first.clone();
            let racer = go(move || select! { recv(second) -> _ => true, recv(first) -> _ => true, default => false });
            drop(closer);
            _ = drain.try_recv();
            assert!(racer.join().unwrap());
        }
    });
}

#[test]
fn plain_operations_and_selects_over_four_channels_all_finish() {
    const COUNT: usize = 1_000;

    everywhere(|| {
        let (senders, receivers): (Vec<_>, Vec<_>) = [0, 0, 2, 3].into_iter().map(chan::bounded).unzip();
        let mut users = Vec::new();
        for (tx, rx) in senders.iter().cloned().zip(receivers.iter().cloned()) {
            users.push(go(move || (0..COUNT).map(|n| tx.send(n).map_or(1, |()| 0)).sum()));
            users.push(go(move || rx.iter().take(COUNT).sum()));
        }
        users.push(go(move || {
            let mut select = Select::new();
            let mut sent = [0; 4];
            for tx in senders.iter() {
                select.send(tx);
            }
            for _ in 0..4 * COUNT {
                let operation = select.select();
                let index = operation.index();
                operation.send(&senders[index], sent[index]).unwrap();
                sent[index] += 1;
                if sent[index] == COUNT {
                    select.remove(index);
                }
            }
            0
        }));
        let mut live = receivers.clone();
        let mut got = [0; 4];
        let mut sum = 0;
        for _ in 0..4 * COUNT {
            let (index, n) = select! {
                recv(live[0]) -> n => (0, n),
                recv(live[1]) -> n => (1, n),
                recv(live[2]) -> n => (2, n),
                recv(live[3]) -> n => (3, n),
            };
            sum += n.unwrap();
            got[index] += 1;
            if got[index] == COUNT {
                live[index] = chan::never();
            }
        }
        sum += users.into_iter().map(|user| user.join().unwrap()).sum::<usize>();
        assert_eq!(sum, 8 * (0..COUNT).sum::<usize>());
    });
}

#[test]
fn only_one_arm_of_a_select_fires() {
    everywhere(|| {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..3).map(|_| chan::bounded(0)).unzip();
        let readers = Vec::from_iter(receivers.into_iter().map(|rx| go(move || Vec::from_iter(rx))));
        for n in 0..3_000 {
            select! { send(senders[0], n) -> _ => {} send(senders[1], n) -> _ => {} send(senders[2], n) -> _ => {} }
        }
        drop(senders);
        let mut all = Vec::from_iter(readers.into_iter().flat_map(|reader| reader.join().unwrap()));
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3_000));
    });
}

type Message = Box<(usize, usize)>;

/// Tries one way of sending, and gives the message back if that lost to its time limit.
fn send_somehow(tx: &Sender<Message>, message: Message, random: &mut fastrand::Rng) -> Option<Message> {
    let timeout = Duration::from_micros(random.u64(..60));
    match random.u8(..7) {
        0 => tx.send(message).map(|()| None).unwrap(),
        1 => tx.try_send(message).err().map(TrySendError::into_inner),
        2 => tx.send_timeout(message, timeout).err().map(SendTimeoutError::into_inner),
        3 => select! { send(tx, message) -> sent => sent.map(|()| None).unwrap(), default(timeout) => Some(message) },
        4 => select! {
            send(tx, { yield_now(); message }) -> sent => sent.map(|()| None).unwrap(),
            recv(chan::after(timeout)) -> _ => Some(message),
        },
        5 => block_on(tx.send_async(message)).map(|()| None).unwrap(),
        _ => {
            let mut future = tx.send_async(message);
            _ = poll_once(&mut future);
            yield_now();
            future.cancel()
        }
    }
}

fn recv_somehow(rx: &Receiver<Message>, random: &mut fastrand::Rng) -> Result<Message, RecvTimeoutError> {
    let timeout = Duration::from_micros(random.u64(..60));
    let lost = Err(RecvTimeoutError::Timeout);
    match random.u8(..6) {
        0 => Ok(rx.recv()?),
        1 => rx.recv_timeout(timeout),
        2 => select! { recv(rx) -> got => Ok(got?), recv(rx) -> got => Ok(got?), default(timeout) => lost },
        3 => select! { recv(rx) -> got => Ok(got?), recv(chan::after(timeout)) -> _ => lost },
        4 => Ok(block_on(rx.recv_async())?),
        _ => {
            let mut future = rx.recv_async();
            let got = poll_once(&mut future);
            yield_now();
            got.map_or(lost, |got| Ok(got?))
        }
    }
}

#[test]
fn each_message_arrives_once_and_in_order_despite_timeouts_and_cancellation() {
    const USERS: usize = 3;
    const COUNT: usize = 1_500;

    everywhere(|| {
        for capacity in CAPACITIES {
            let (tx, rx) = channel(capacity);
            for (sender, tx) in std::iter::repeat_n(tx, USERS).enumerate() {
                let mut random = fastrand::Rng::with_seed(sender as u64);
                let feed = move || {
                    for n in 0..COUNT {
                        let mut unsent = Some(Box::new((sender, n)));
                        while let Some(message) = unsent {
                            unsent = send_somehow(&tx, message, &mut random);
                        }
                    }
                };
                if sender == 0 { drop(std::thread::spawn(feed)) } else { drop(go(feed)) }
            }
            let readers = Vec::from_iter(std::iter::repeat_n(rx, USERS).zip(100..).map(|(rx, seed)| {
                let mut random = fastrand::Rng::with_seed(seed);
                let results = std::iter::repeat_with(move || recv_somehow(&rx, &mut random));
                go(|| Vec::from_iter(results.take_while(|got| *got != Err(RecvTimeoutError::Disconnected)).flatten()))
            }));
            let mut all = Vec::new();
            for reader in readers {
                let got = reader.join().unwrap();
                assert!((0..USERS).all(|sender| got.iter().filter(|message| message.0 == sender).is_sorted()));
                all.extend(got.into_iter().map(|message| *message));
            }
            all.sort_unstable();
            assert!(all.into_iter().eq((0..USERS).flat_map(|sender| (0..COUNT).map(move |n| (sender, n)))));
        }
    });
}
