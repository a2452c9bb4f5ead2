//! Goroutines beside a real Tokio runtime.

use std::time::Duration;

use gosched::{block_on, chan, go};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::support::{limited, ms, on_both_back_ends, procs};
use crate::{FEW_THREADS, at_once, within_threads};

fn two_workers() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// On it, an `.await` that held the thread would stop every other task.
fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `future` as `#[tokio::main]` would, on a plain thread, with goroutines on the default runtime.
fn as_tokio_main(runtime: Runtime, future: impl Future<Output = ()> + Send + 'static) {
    limited(move || runtime.block_on(future));
}

#[test]
fn tasks_await_goroutines_that_wait_for_other_tasks() {
    as_tokio_main(one_thread(), async {
        let (tx, rx) = chan::bounded(0);
        let mut tasks = JoinSet::new();
        for _ in 0..1000 {
            let rx = rx.clone();
            tasks.spawn(go(move || rx.recv().unwrap()));
        }
        yield_now().await;
        for number in 0..1000 {
            tx.send_async(number).await.unwrap();
        }
        let mut numbers: Vec<_> = tasks.join_all().await.into_iter().map(Result::unwrap).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..1000));
    });
}

#[test]
fn a_goroutines_panic_reaches_the_task_that_awaits_it() {
    as_tokio_main(two_workers(), async {
        let panic = tokio::spawn(go(|| std::panic::resume_unwind(Box::new(7)))).await.unwrap().unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&7));
    });
}

#[test]
fn a_join_handle_that_timed_out_can_be_awaited_by_another_task() {
    as_tokio_main(two_workers(), async {
        let (tx, rx) = oneshot::channel();
        let mut goroutine = go(|| rx.blocking_recv().unwrap());
        timeout(ms(10), &mut goroutine).await.unwrap_err();
        let other = tokio::spawn(goroutine);
        sleep(ms(10)).await;
        tx.send("late").unwrap();
        assert_eq!(other.await.unwrap().unwrap(), "late");
    });
}

#[test]
fn goroutines_park_on_tokios_tasks_timers_and_channels() {
    within_threads(FEW_THREADS, procs(2), || {
        let (tokio, (tx, mut rx)) = (two_workers(), mpsc::channel(4));
        let total = go(move || std::iter::from_fn(|| rx.blocking_recv()).sum::<usize>());
        at_once(2000, |number| {
            assert_eq!(block_on(tokio.spawn(async move { number })).unwrap(), number);
            tokio.block_on(async { sleep(ms(50)).await });
            let _entered = tokio.enter();
            block_on(sleep(ms(50)));
            block_on(tx.send(number)).unwrap();
        });
        drop(tx);
        assert_eq!(total.join().unwrap(), (0..2000).sum::<usize>());
    });
}

#[test]
fn goroutines_park_on_tokios_sockets() {
    within_threads(FEW_THREADS, procs(2), || {
        let tokio = two_workers();
        let listener = tokio.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        tokio.spawn(async move {
            for _ in 0..100 {
                let mut socket = listener.accept().await.unwrap().0;
                tokio::spawn(async move {
                    let number = socket.read_u64().await.unwrap();
                    sleep(ms(100)).await;
                    socket.write_u64(number + 1).await.unwrap();
                });
            }
        });
        at_once(100, |number| {
            let _entered = tokio.enter();
            let mut socket = block_on(TcpStream::connect(address)).unwrap();
            block_on(socket.write_u64(number as u64)).unwrap();
            assert_eq!(block_on(socket.read_u64()).unwrap(), number as u64 + 1);
        });
    });
}

#[test]
fn every_goroutine_can_have_a_tokio_runtime_of_its_own() {
    within_threads(FEW_THREADS, procs(1), || {
        at_once(200, |number| {
            let later = async move {
                sleep(ms(200)).await;
                go(move || number).await.unwrap()
            };
            assert_eq!(one_thread().block_on(later), number);
        });
    });
}

#[test]
fn messages_keep_their_order_from_a_task_to_a_goroutine_and_back() {
    on_both_back_ends(procs(2), || {
        for capacity in [0, 1, 16] {
            let ((there, requests), (replies, back)) = (chan::bounded(capacity), chan::bounded(capacity));
            go(move || requests.iter().for_each(|number: u32| replies.send(number * 2).unwrap()));
            let tokio = two_workers();
            tokio.spawn(async move {
                for number in 0..2000 {
                    there.send_async(number).await.unwrap();
                }
            });
            let doubled = tokio.spawn(async move {
                let mut doubled = Vec::new();
                while let Ok(number) = back.recv_async().await {
                    doubled.push(number);
                }
                doubled
            });
            assert_eq!(block_on(doubled).unwrap(), Vec::from_iter((0..4000).step_by(2)));
        }
    });
}

#[test]
fn receives_that_lose_a_tokio_select_lose_no_message() {
    on_both_back_ends(procs(2), || {
        for capacity in [0, 1, 16] {
            let (tokio, (tx, rx)) = (two_workers(), chan::bounded(capacity));
            let impatient = |rx: chan::Receiver<usize>| async move {
                let mut received = Vec::new();
                loop {
                    tokio::select! {
                        message = rx.recv_async() => match message {
                            Ok(message) => received.push(message),
                            Err(_) => return received,
                        },
                        () = yield_now() => {}
                    }
                }
            };
            let tasks: Vec<_> = (0..4).map(|_| tokio.spawn(impatient(rx.clone()))).collect();
            at_once(4, |sender| (0..500).for_each(|number| tx.send(sender * 500 + number).unwrap()));
            drop(tx);
            let mut received: Vec<_> = tasks.into_iter().flat_map(|task| block_on(task).unwrap()).collect();
            received.sort_unstable();
            assert_eq!(received, Vec::from_iter(0..2000));
        }
    });
}

#[test]
fn a_send_that_timed_out_or_was_aborted_is_never_received() {
    as_tokio_main(one_thread(), async {
        let (tx, rx) = chan::bounded(0);
        timeout(Duration::from_millis(10), tx.send_async("timed out")).await.unwrap_err();
        let aborted = tokio::spawn({
            let tx = tx.clone();
            async move { tx.send_async("aborted").await }
        });
        sleep(ms(10)).await;
        aborted.abort();
        assert!(aborted.await.unwrap_err().is_cancelled());
        let receiver = go(move || rx.iter().collect::<Vec<_>>());
        tx.send_async("sent").await.unwrap();
        drop(tx);
        assert_eq!(receiver.await.unwrap(), ["sent"]);
    });
}
