//! Random operations, checked against a queue and against crossbeam-channel.

use std::collections::VecDeque;

use gosched::chan::{RecvError, SendError, TryRecvError, TrySendError};
use gosched::select;

use crate::futures::poll_once;
use crate::*;

struct Model {
    queue: VecDeque<u32>,
    capacity: usize,
    closed: bool,
}

impl Model {
    fn send(&mut self, n: u32) -> Option<Result<(), SendError<u32>>> {
        if self.closed {
            return Some(Err(SendError(n)));
        }
        (self.queue.len() < self.capacity).then(|| self.queue.push_back(n)).map(Ok)
    }

    fn recv(&mut self) -> Option<Result<u32, RecvError>> {
        self.queue.pop_front().map(Ok).or(self.closed.then_some(Err(RecvError)))
    }
}

/// `None` if it would block.
fn send(tx: &Sender<u32>, n: u32, way: u8) -> Option<Result<(), SendError<u32>>> {
    let mut dynamic = Select::new();
    dynamic.send(tx);
    match way {
        0 => select! { send(tx, n) -> sent => Some(sent), default => None },
        1 => dynamic.try_select().ok().map(|operation| operation.send(tx, n)),
        2 => dynamic.try_ready().ok().map(|_| tx.send(n)),
        3 => poll_once(&mut tx.send_async(n)),
        _ => match tx.try_send(n) {
            Err(TrySendError::Full(_)) => None,
            result => Some(result.map_err(|error| SendError(error.into_inner()))),
        },
    }
}

/// `None` if it would block.
fn recv(rx: &Receiver<u32>, way: u8) -> Option<Result<u32, RecvError>> {
    let mut dynamic = Select::new();
    dynamic.recv(rx);
    match way {
        0 => select! { recv(rx) -> got => Some(got), default => None },
        1 => dynamic.try_select().ok().map(|operation| operation.recv(rx)),
        2 => dynamic.try_ready().ok().map(|_| rx.recv()),
        3 => poll_once(&mut rx.recv_async()),
        _ => Some(rx.try_recv()).filter(|got| *got != Err(TryRecvError::Empty)).map(|got| got.or(Err(RecvError))),
    }
}

fn random_capacity(random: &mut fastrand::Rng) -> Option<usize> {
    random.choice([Some(0), Some(1), Some(2), Some(37), Some(1 << 14), None]).unwrap()
}

#[test]
fn a_channel_behaves_as_a_bounded_queue() {
    everywhere(|| {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let capacity = random_capacity(&mut random);
            let sends = random.u32(400..700);
            let (tx, rx) = channel(capacity);
            let mut model = Model { queue: VecDeque::new(), capacity: capacity.unwrap_or(usize::MAX), closed: false };
            for n in 0..1_000 {
                match (random.u32(..1_000), random.u8(..5)) {
                    (0, _) => assert_eq!(tx.close(), !std::mem::replace(&mut model.closed, true), "seed {seed}"),
                    (step, way) if step < sends => assert_eq!(send(&tx, n, way), model.send(n), "seed {seed}"),
                    (_, way) => assert_eq!(recv(&rx, way), model.recv(), "seed {seed}"),
                }
                assert_eq!((rx.len(), rx.is_closed()), (model.queue.len(), model.closed), "seed {seed}");
            }
        }
    });
}

#[test]
fn a_channel_behaves_as_crossbeam_does() {
    macro_rules! transcript {
        ($library:ident, $seed:expr) => {{
            let mut random = fastrand::Rng::with_seed($seed);
            let (tx, rx) = random_capacity(&mut random).map_or_else($library::unbounded, $library::bounded);
            let mut senders = vec![tx];
            let mut receivers = vec![rx];
            let mut lines = Vec::new();
            for n in 0..200 {
                let tx = senders.last();
                let rx = receivers.last();
                lines.push(match (random.u8(..40), tx, rx) {
                    (0, Some(tx), _) => format!("{:?}", senders.push(tx.clone())),
                    (1, _, Some(rx)) => format!("{:?}", receivers.push(rx.clone())),
                    (2, ..) => format!("{:?}", senders.pop()),
                    (3, ..) => format!("{:?}", receivers.pop()),
                    (4..15, Some(tx), _) => format!("{:?}", tx.try_send(n)),
                    (15..20, Some(tx), _) => {
                        format!("{:?}", tx.send_timeout(n, Duration::ZERO).map_err(|e| e.to_string()))
                    }
                    (20..28, _, Some(rx)) => format!("{:?}", rx.try_recv()),
                    (28..32, _, Some(rx)) => format!("{:?}", rx.recv_timeout(Duration::ZERO)),
                    (.., Some(rx)) => format!("{:?}", (rx.len(), rx.is_empty(), rx.is_full(), rx.capacity())),
                    _ => continue,
                });
            }
            lines
        }};
    }

    everywhere(|| {
        for seed in 0..200 {
            assert_eq!(transcript!(chan, seed), transcript!(crossbeam_channel, seed), "seed {seed}");
        }
    });
}
