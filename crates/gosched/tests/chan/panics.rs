//! Panics in the wakers and destructors that gosched runs.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Wake, Waker};

use gosched::sync::{Group, Pool};
use gosched::{Builder, block_on, chan, context, go, scope, select};

use crate::support::{eventually, ms, procs};
use crate::{CAPACITIES, Drops, Token, channel, everywhere, until_receiver_waits, until_sender_waits};

/// Its destructor panics, with a payload whose own destructor panics.
#[derive(Debug)]
struct Faulty(#[expect(dead_code, reason = "it counts the drop")] Option<Token>);

struct FaultyPayload;

impl Drop for Faulty {
    fn drop(&mut self) {
        panic_any(FaultyPayload);
    }
}

impl Drop for FaultyPayload {
    fn drop(&mut self) {
        panic!("from a payload's destructor");
    }
}

impl std::fmt::Display for Faulty {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        panic!("from `Display`")
    }
}

impl std::error::Error for Faulty {}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token")
    }
}

fn faulty(drops: &Drops) -> Faulty {
    Faulty(Some(drops.token()))
}

/// Runs `f`, and returns true if it panicked.
fn panics<T>(f: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(f)).map_err(std::mem::forget).is_err()
}

fn panics_on_wake() -> Waker {
    struct Gone;
    impl Wake for Gone {
        fn wake(self: Arc<Self>) {
            panic_any(FaultyPayload);
        }
    }
    Waker::from(Arc::new(Gone))
}

/// Every clone of it panics as it is dropped.
fn panics_on_drop() -> &'static Waker {
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|data| RawWaker::new(data, &TABLE), |_| (), |_| (), |_| panic_any(FaultyPayload));
    // SAFETY: the functions do not use the pointer.
    Box::leak(Box::new(unsafe { Waker::new(std::ptr::null(), &TABLE) }))
}

/// Counts its wake-ups, and panics in one of its clones.
struct Flaky {
    clones_before_panic: AtomicUsize,
    wakes: AtomicUsize,
}

impl Flaky {
    fn after(clones: usize) -> (&'static Flaky, Waker) {
        fn flaky(data: *const ()) -> &'static Flaky {
            // SAFETY: the pointer is to a leaked `Flaky`.
            unsafe { &*data.cast() }
        }
        fn clone(data: *const ()) -> RawWaker {
            assert_ne!(flaky(data).clones_before_panic.fetch_sub(1, SeqCst), 0, "from a waker's clone");
            RawWaker::new(data, &TABLE)
        }
        fn wake(data: *const ()) {
            flaky(data).wakes.fetch_add(1, SeqCst);
        }
        static TABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, |_| ());
        let state = &*Box::leak(Box::new(Flaky { clones_before_panic: clones.into(), wakes: 0.into() }));
        // SAFETY: the functions get the pointer that they expect, and any thread may call them.
        (state, unsafe { Waker::new(std::ptr::from_ref(state).cast(), &TABLE) })
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

fn until_parked<T>(handle: &gosched::JoinHandle<T>) {
    eventually(|| gosched::debug::dump().get(handle.id()).is_some_and(|g| g.wait_reason() == Some("chan receive")));
}

#[test]
fn a_waker_that_panics_as_a_goroutine_ends_leaves_the_result_and_the_runtime_whole() {
    /// Reports, as its thread exits, the P count of the runtime that the thread is then in.
    struct AtExit(chan::Sender<usize>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.send(gosched::procs()).unwrap();
        }
    }
    thread_local!(static AT_EXIT: std::cell::OnceCell<AtExit> = const { std::cell::OnceCell::new() });
    everywhere(|| {
        let (start, started) = chan::bounded(0);
        let mut handle = go(move || started.recv());
        assert!(poll(&mut handle, &panics_on_wake()).is_pending());
        start.send(7).unwrap();
        eventually(|| handle.is_finished());
        assert_eq!(handle.join().unwrap(), Ok(7));

        let runtime = procs(77).build().unwrap();
        let (report, reported) = chan::bounded(1);
        let (start, started) = chan::bounded(0);
        let body = move || {
            AT_EXIT.with(|cell| _ = cell.set(AtExit(report)));
            started.recv()
        };
        let mut handle = Builder::new().os_thread().go_on(&runtime, body).unwrap();
        assert!(poll(&mut handle, &panics_on_wake()).is_pending());
        start.send(()).unwrap();
        assert_ne!(reported.recv().unwrap(), 77);
    });
}

#[test]
fn a_waker_that_panics_fails_no_send_or_receive() {
    everywhere(|| {
        for capacity in CAPACITIES {
            let (tx, rx) = channel(capacity);
            let mut receiving = rx.recv_async();
            assert!(poll(&mut receiving, &panics_on_wake()).is_pending());
            tx.send(Box::new(1)).unwrap();
            assert_eq!(block_on(receiving), Ok(Box::new(1)));

            let mut receiving = rx.recv_async();
            assert!(poll(&mut receiving, &panics_on_wake()).is_pending());
            select! { send(tx, Box::new(2)) -> sent => sent.unwrap() }
            assert_eq!(block_on(receiving), Ok(Box::new(2)));
        }
        let (tx, rx) = chan::bounded(0);
        let mut sending = tx.send_async(Box::new(3));
        assert!(poll(&mut sending, &panics_on_wake()).is_pending());
        assert_eq!(rx.recv(), Ok(Box::new(3)));
        block_on(sending).unwrap();
    });
}

#[test]
fn a_close_or_a_cancel_wakes_everybody_behind_wakers_that_panic() {
    everywhere(|| {
        let (tx, rx) = chan::bounded::<()>(0);
        let (parent, cancel) = context::Context::background().with_cancel();
        let (child, _cancel_child) = parent.with_cancel();
        let done = parent.done();
        let child_done = child.done();
        // More than one close wakes at a time.
        let mut futures: Vec<_> = (0..100).flat_map(|_| [rx.recv_async(), done.recv_async()]).collect();
        for future in &mut futures {
            assert!(poll(future, &panics_on_wake()).is_pending());
        }
        let behind = [rx.clone(), done.clone(), child_done].map(|rx| go(move || rx.recv()));
        for id in behind.iter() {
            until_parked(id);
        }
        drop(tx);
        cancel.cancel();
        assert!(behind.into_iter().all(|waiter| waiter.join().unwrap().is_err()));
    });
}

#[test]
fn a_waker_that_panics_as_it_is_dropped_loses_no_message_and_no_result() {
    everywhere(|| {
        let (tx, rx) = chan::unbounded();
        let mut receiving = rx.recv_async();
        assert!(poll(&mut receiving, panics_on_drop()).is_pending());
        assert!(poll(&mut receiving, Waker::noop()).is_pending());
        assert!(poll(&mut receiving, panics_on_drop()).is_pending());
        let other_rx = rx.clone();
        let behind = go(move || other_rx.recv());
        until_parked(&behind);
        tx.send(1).unwrap();
        drop(receiving);
        assert_eq!(behind.join().unwrap(), Ok(1));

        let mut handle = go(move || rx.recv());
        assert!(poll(&mut handle, panics_on_drop()).is_pending());
        assert!(poll(&mut handle, panics_on_drop()).is_pending());
        tx.send(2).unwrap();
        eventually(|| handle.is_finished());
        assert!(matches!(poll(&mut handle, panics_on_drop()), Poll::Ready(Ok(Ok(2)))));

        let (tx, _rx) = chan::bounded(0);
        let mut sending = tx.send_async(3);
        assert!(poll(&mut sending, panics_on_drop()).is_pending());
        assert_eq!(sending.cancel(), Some(3));
    });
}

#[test]
fn a_waker_that_panics_as_it_is_cloned_strands_no_sender_of_a_select() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let sender = go(move || select! { send(tx, 1) -> sent => sent });
        until_sender_waits(&rx);
        assert!(panics(|| poll(&mut rx.recv_async(), &Flaky::after(0).1)));
        assert_eq!(rx.recv(), Ok(1));
        sender.join().unwrap().unwrap();
    });
}

#[test]
fn a_future_can_be_polled_again_after_a_waker_has_panicked_as_it_was_cloned() {
    everywhere(|| {
        for clones in 0..3 {
            let (tx, rx) = chan::bounded(0);
            let mut sending = tx.send_async(1);
            panics(|| poll(&mut sending, &Flaky::after(clones).1));
            let receiver = go(move || rx.recv());
            block_on(sending).unwrap();
            assert_eq!(receiver.join().unwrap(), Ok(1));

            let timer = chan::after(ms(50));
            let (flaky, waker) = Flaky::after(clones);
            let mut waiting = timer.recv_async();
            if panics(|| poll(&mut waiting, &waker)) && poll(&mut waiting, &waker).is_pending() {
                eventually(|| flaky.wakes.load(SeqCst) > 0);
            }
        }
    });
}

#[test]
fn every_unread_message_is_dropped_whatever_the_others_do() {
    everywhere(|| {
        let drops = Drops::default();
        let full_receiver = || {
            let (tx, rx) = chan::unbounded();
            for _ in 0..4 {
                tx.send(faulty(&drops)).unwrap();
            }
            rx
        };
        assert!(panics(|| drop(full_receiver())));
        assert_eq!(drops.count(), 4);
        assert!(panics(|| {
            let _rx = full_receiver();
            panic!("while it holds the receiver");
        }));
        assert_eq!(drops.count(), 8);
    });
}

#[test]
fn a_message_that_panics_as_it_is_made_or_withdrawn_leaves_the_channel_usable() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        assert!(panics(|| {
            let mut sending = tx.send_async(Some(Faulty(None)));
            assert!(poll(&mut sending, Waker::noop()).is_pending());
        }));
        let receiver = go(move || rx.recv().unwrap().is_none());
        until_receiver_waits(&tx);
        let unmakeable = || -> Option<Faulty> { panic!("from a send arm") };
        assert!(panics(|| select! { send(tx, unmakeable()) -> _ => () }));
        tx.send(None).unwrap();
        assert!(receiver.join().unwrap());
    });
}

#[test]
fn a_result_that_nobody_takes_panics_alone() {
    everywhere(|| {
        let drops = Drops::default();
        let finished = || {
            let result = faulty(&drops);
            let handle = go(move || result);
            eventually(|| handle.is_finished());
            handle
        };
        drop(finished());
        assert!(panics(|| {
            let _handle = finished();
            panic!("while it holds the handle");
        }));
        let payload = faulty(&drops);
        drop(go(move || panic_any(payload)));
        assert!(panics(|| {
            scope(|s| {
                s.go(|| panic!("in a scope"));
                faulty(&drops)
            })
        }));
        eventually(|| drops.count() == 4);
    });
}

#[test]
fn a_groups_spare_errors_and_payloads_panic_alone() {
    everywhere(|| {
        let drops = Drops::default();
        let failed_group = || {
            let group = Group::new(&context::Context::background()).limit(1);
            for _ in 0..2 {
                let error = faulty(&drops);
                let payload = faulty(&drops);
                group.go(move || Err(error));
                group.go(move || panic_any(payload));
            }
            group
        };
        assert!(panics(|| failed_group().wait()));
        // The payload that `wait` raised is never dropped.
        eventually(|| drops.count() == 3);
        drop(failed_group());
        eventually(|| drops.count() == 7);
    });
}

#[test]
fn a_contexts_values_and_causes_panic_alone() {
    everywhere(|| {
        let drops = Drops::default();
        drop(context::Context::background().with_value(faulty(&drops)).with_value(faulty(&drops)));
        assert_eq!(drops.count(), 2);

        let (parent, cancel_parent) = context::Context::background().with_cancel();
        let (child, cancel_child) = parent.with_cancel();
        cancel_child.cancel_with_cause(faulty(&drops));
        cancel_parent.cancel_with_cause(faulty(&drops));
        drop((parent, cancel_parent, cancel_child, child));
        assert_eq!(drops.count(), 4);
    });
}

#[test]
fn pooled_values_panic_alone() {
    crate::support::on_both_back_ends(procs(2), || {
        let drops = Drops::default();
        let full_pool = || {
            let pool = Pool::new(|| panic!("from `make`"));
            assert!(panics(|| pool.get()));
            for _ in 0..4 {
                pool.put(faulty(&drops));
            }
            pool
        };
        drop(full_pool());
        eventually(|| drops.count() == 4);
        let _trimmed = full_pool();
        eventually(|| drops.count() == 8);
    });
}
