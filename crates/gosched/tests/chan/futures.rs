//! `send_async` and `recv_async`.

use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use gosched::chan::{self, RecvError, SendError, TryRecvError, TrySendError};
use gosched::{block_on, select};

use crate::*;

/// A task, as far as waking goes. Its waker uses a channel itself, as an executor's may.
struct Task {
    waker: Waker,
    woken: Receiver<()>,
}

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = self.0.try_send(());
    }
}

impl Task {
    fn new() -> Task {
        let (bell, woken) = chan::bounded(1);
        Task { waker: Arc::new(Bell(bell)).into(), woken }
    }

    fn poll<F: Future + Unpin>(&self, future: &mut F) -> Option<F::Output> {
        match Pin::new(future).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    fn was_woken(&self) -> bool {
        self.woken.try_recv().is_ok()
    }
}

pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    Task::new().poll(future)
}

#[test]
fn tasks_talk_to_every_kind_of_peer() {
    type Put = fn(&Sender<u32>, u32) -> Result<(), SendError<u32>>;
    type Get = fn(&Receiver<u32>) -> Result<u32, RecvError>;

    const SENDERS: [Put; 3] =
        [|tx, n| block_on(tx.send_async(n)), |tx, n| tx.send(n), |tx, n| select! { send(tx, n) -> sent => sent }];
    const RECEIVERS: [Get; 3] =
        [|rx| block_on(rx.recv_async()), |rx| rx.recv(), |rx| select! { recv(rx) -> got => got }];
    everywhere(|| {
        for (send, recv) in SENDERS.into_iter().flat_map(|send| RECEIVERS.map(|recv| (send, recv))) {
            for (capacity, on_thread) in
                CAPACITIES.into_iter().flat_map(|capacity| [(capacity, true), (capacity, false)])
            {
                let (tx, rx) = channel(capacity);
                let feed = move || {
                    for n in 0..100 {
                        send(&tx, n).unwrap();
                    }
                };
                if on_thread {
                    drop(std::thread::spawn(feed))
                } else {
                    drop(go(feed))
                }
                assert!(std::iter::from_fn(|| recv(&rx).ok()).eq(0..100));
            }
        }
    });
}

#[test]
fn a_cancelled_receive_loses_neither_message_nor_wake_up() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (tx, rx) = channel(capacity);
            let tasks = [Task::new(), Task::new()];
            let mut first = rx.recv_async();
            let mut second = rx.recv_async();
            assert_eq!((tasks[0].poll(&mut first), tasks[1].poll(&mut second)), (None, None));
            tx.try_send(1).unwrap();
            assert_eq!((tasks[0].was_woken(), tasks[1].was_woken()), (true, false));
            drop(first);
            assert!(tasks[1].was_woken());
            drop((second, tx));
            assert_eq!((rx.try_recv(), rx.try_recv()), (Ok(1), Err(TryRecvError::Disconnected)));
        }
    });
}

#[test]
fn a_receive_cancelled_while_a_send_arm_works_loses_nothing() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let (release, released) = chan::bounded(0);
        let sender = go(move || select! { send(tx, released.recv().unwrap()) -> sent => sent });
        until_sender_waits(&rx);
        assert_eq!(poll_once(&mut rx.recv_async()), None);
        release.send(7).unwrap();
        assert_eq!((sender.join().unwrap(), rx.recv()), (Ok(()), Ok(7)));
    });
}

#[test]
fn a_cancelled_send_is_sent_or_given_back() {
    everywhere(|| {
        let drops = Drops::default();
        let (tx, rx) = chan::bounded(0);
        let mut futures = [(); 3].map(|()| tx.send_async(drops.token()));
        for future in futures.iter_mut() {
            assert!(poll_once(future).is_none());
        }
        let [taken, cancelled, dropped] = futures;
        let received = rx.try_recv().ok().unwrap();
        let returned = cancelled.cancel().unwrap();
        assert!(taken.cancel().is_none() && drops.count() == 0);
        drop(dropped);
        assert!(rx.try_recv().is_err() && drops.count() == 1);
        drop((received, returned));
        assert_eq!(drops.count(), 3);
    });
}

#[test]
fn waiting_senders_keep_their_order_when_polled_again() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(1);
        let task = Task::new();
        let mut futures = [0, 1, 2, 3].map(|n| tx.send_async(n));
        assert_eq!(futures.each_mut().map(|future| task.poll(future)), [Some(Ok(())), None, None, None]);
        assert_eq!((task.poll(&mut futures[1]), tx.try_send(9)), (None, Err(TrySendError::Full(9))));
        assert!(rx.try_iter().eq(0..4));
    });
}

#[test]
fn the_latest_waker_is_the_one_woken() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let old = Task::new();
        let new = Task::new();
        let mut receive = rx.recv_async();
        assert_eq!((old.poll(&mut receive), new.poll(&mut receive), tx.try_send(1)), (None, None, Ok(())));
        assert_eq!((old.was_woken(), new.was_woken(), new.poll(&mut receive)), (false, true, Some(Ok(1))));
        let mut send = tx.send_async(2);
        assert_eq!((old.poll(&mut send), new.poll(&mut send), rx.close()), (None, None, true));
        assert_eq!((old.was_woken(), new.was_woken(), new.poll(&mut send)), (false, true, Some(Err(SendError(2)))));
    });
}

#[test]
fn leaked_futures_leave_nothing_dangling() {
    fn leak(mut future: impl Future + Unpin) {
        assert!(poll_once(&mut future).is_none());
        std::mem::forget(future);
    }

    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let leaky_tx = tx.clone();
        let leaky_rx = rx.clone();
        go(move || leak(leaky_tx.send_async(String::from("left behind")))).join().unwrap();
        assert_eq!(rx.recv().unwrap(), "left behind");
        go(move || leak(leaky_rx.recv_async())).join().unwrap();
        tx.send(String::from("unclaimed")).unwrap();
        assert_eq!(rx.recv().unwrap(), "unclaimed");
    });
}

#[test]
fn tasks_wait_for_timers() {
    everywhere(|| {
        let due = Instant::now() + SHORT;
        let ticker = chan::tick(SHORT);
        assert_eq!(block_on(chan::at(due).recv_async()), Ok(due));
        assert!(due <= Instant::now());
        let (first, second) = block_on(async { (ticker.recv_async().await, ticker.recv_async().await) });
        assert!(second.unwrap() - first.unwrap() >= SHORT);
        assert_eq!(poll_once(&mut chan::never::<u8>().recv_async()), None);
    });
}

#[test]
fn futures_can_move_between_threads() {
    fn check<T: Send + Sync + Unpin>(_: T) {}
    let (tx, rx) = chan::unbounded();
    check((tx.send_async(0), rx.recv_async()));
}
