//! `go_async`.

use std::future::{pending, poll_fn};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Poll, Waker};

use gosched::{Builder, Priority, chan, debug, go, go_async};

use crate::support::*;
use crate::{eventually_alone, pend_once};

#[test]
fn a_future_keeps_its_identity_from_poll_to_poll() {
    on_both_back_ends(procs(2), || {
        let (tx, rx) = chan::bounded(0);
        let future = async move {
            let mut ids = vec![gosched::id()];
            while rx.recv_async().await.is_ok() {
                ids.push(gosched::id());
            }
            ids
        };
        let handle = Builder::new().name("idler").priority(Priority::Low).go_async(future).unwrap();
        for _ in 0..3 {
            let is_listed = |g: &debug::Goroutine| g.id() == handle.id() && g.to_string().contains("future");
            eventually(|| debug::dump().goroutines().iter().any(is_listed));
            let dump = debug::dump();
            let seen: Vec<_> = dump.goroutines().iter().filter(|g| g.id() == handle.id()).collect();
            assert_eq!((seen.len(), seen[0].name(), seen[0].priority()), (1, Some("idler"), Priority::Low));
            assert_eq!(gosched::num_goroutines(), 2);
            tx.send(()).unwrap();
        }
        drop(tx);
        let id = handle.id();
        assert_eq!(handle.join().unwrap(), [Some(id); 4]);
        eventually_alone();
    });
}

#[test]
fn every_poll_may_block_or_compute() {
    on_both_back_ends(procs(1), || {
        let barrier = Arc::new(Barrier::new(50));
        let stop = Arc::new(AtomicBool::new(false));
        let spinner = go_async({
            let stop = stop.clone();
            async move { spin_until(&stop) }
        });
        let start = |barrier: Arc<Barrier>| {
            go_async(async move {
                pend_once(Waker::wake).await;
                barrier.wait().is_leader()
            })
        };
        let handles: Vec<_> = std::iter::repeat_n(barrier, 50).map(start).collect();
        assert_eq!(handles.into_iter().map(|handle| usize::from(handle.join().unwrap())).sum::<usize>(), 1);
        stop.store(true, Relaxed);
        spinner.join().unwrap();
    });
}

fn check_pending_cost(count: usize) {
    let wakers = Arc::new(Mutex::new(vec![Waker::noop().clone(); count]));
    let pending = Arc::new(AtomicUsize::new(0));
    let before = memory();
    for index in 0..count {
        let (wakers, pending) = (wakers.clone(), pending.clone());
        let mut is_first = true;
        go_async(poll_fn(move |context| {
            if !std::mem::take(&mut is_first) {
                return Poll::Ready(());
            }
            wakers.lock().unwrap()[index] = context.waker().clone();
            pending.fetch_add(1, Relaxed);
            Poll::Pending
        }));
    }
    eventually(|| pending.load(Relaxed) == count);
    let each = memory().saturating_sub(before) / count;
    eprintln!("a pending future takes {each} bytes");
    assert!(each < 400, "a pending future takes {each} bytes");
    assert_eq!(gosched::num_goroutines(), count + 1);
    eventually(|| threads() < 20);
    let wakers = std::mem::take(&mut *wakers.lock().unwrap());
    wakers.into_iter().for_each(Waker::wake);
    eventually_alone();
    assert!(status("VmHWM") << 10 < before + count * 500, "waking them all at once needed many stacks");
}

#[test]
fn a_million_pending_futures_are_small() {
    isolated(procs(1), || check_pending_cost(if is_emulated() { 100_000 } else { 1_000_000 }));
}

#[test]
fn pending_futures_hold_no_threads_on_the_thread_back_end() {
    let child = Child::new().env("GOSCHED_BACKEND", "threads");
    child.run(|| procs(1).build().unwrap().run(|| check_pending_cost(100_000))).assert_success();
}

#[test]
fn no_wake_from_any_thread_is_lost() {
    const WAKES: usize = 20_000;
    on_both_back_ends(procs(2), || {
        let count = Arc::new(AtomicUsize::new(0));
        let (tx, rx) = chan::bounded(1);
        let seen = count.clone();
        let is_polled = AtomicBool::new(false);
        let handle = go_async(poll_fn(move |context| {
            assert!(!is_polled.swap(true, Relaxed), "two polls at once");
            let _ = tx.try_send(context.waker().clone());
            let is_done = seen.load(Relaxed) == 3 * WAKES;
            is_polled.store(false, Relaxed);
            if is_done { Poll::Ready(()) } else { Poll::Pending }
        }));
        let waker = rx.recv().unwrap();
        let wake_often = || {
            for _ in 0..WAKES {
                count.fetch_add(1, Relaxed);
                waker.wake_by_ref();
            }
        };
        std::thread::scope(|threads| {
            threads.spawn(wake_often);
            gosched::scope(|goroutines| drop((goroutines.go(wake_often), wake_often())));
        });
        handle.join().unwrap();
    });
}

#[test]
fn a_runtime_waits_for_a_pending_future_and_its_waker_outlives_both() {
    on_both_back_ends(procs(1), || {
        let runtime = procs(1).build().unwrap();
        let (tx, rx) = chan::bounded(1);
        let handle = runtime.go_async(pend_once(move |waker| tx.send(waker).unwrap()));
        let waker = rx.recv().unwrap();
        assert!(!runtime.wait_timeout(ms(20)));
        waker.wake_by_ref();
        runtime.wait();
        assert!(handle.is_finished());

        let (tx, rx) = chan::bounded(1);
        let id = runtime.id();
        let handle = runtime.go_async(pend_once(move |waker| tx.send(waker).unwrap()));
        drop(runtime);
        let last_waker = rx.recv().unwrap();
        gosched::sleep(ms(20));
        last_waker.wake_by_ref();
        handle.join().unwrap();
        eventually(|| gosched::metrics::snapshot().runtimes.iter().all(|runtime| runtime.id != id));
        waker.wake();
        last_waker.wake();
    });
}

#[test]
#[cfg(panic = "unwind")]
fn a_panic_in_a_poll_or_a_destructor_ends_only_its_goroutine() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in the destructor");
        }
    }
    on_both_back_ends(procs(1), || {
        for (panics, message) in [(true, "in the poll"), (false, "in the destructor")] {
            let bomb = Bomb;
            let handle = go_async(poll_fn(move |_| {
                let _ = &bomb;
                if panics { panic!("in the poll") } else { Poll::Ready(7) }
            }));
            assert_eq!(handle.join().unwrap_err().downcast_ref(), Some(&message));
        }
        eventually_alone();
    });
}

#[test]
fn a_future_with_no_waker_keeps_what_it_holds() {
    on_both_back_ends(procs(1), || {
        let (tx, rx) = chan::bounded(1);
        let handle = go_async(async move {
            tx.send(()).unwrap();
            pending::<()>().await;
        });
        rx.recv().unwrap();
        assert_eq!(rx.recv_timeout(ms(20)), Err(chan::RecvTimeoutError::Timeout));
        assert!(!handle.is_finished());
    });
}

#[test]
fn futures_that_wake_themselves_starve_nobody() {
    on_both_back_ends(procs(1), || {
        let stop = Arc::new(AtomicBool::new(false));
        let start = |stop: Arc<AtomicBool>| {
            go_async(async move {
                while !stop.load(Relaxed) {
                    pend_once(Waker::wake).await;
                }
            })
        };
        let handles: Vec<_> = std::iter::repeat_n(stop.clone(), 3).map(start).collect();
        gosched::sleep(ms(5));
        go(|| go_async(gosched::Sleep::new(ms(1))).join().unwrap()).join().unwrap();
        stop.store(true, Relaxed);
        handles.into_iter().for_each(|handle| handle.join().unwrap());
    });
}

#[test]
fn woken_futures_run_in_the_order_of_their_wakes() {
    isolated(procs(1).time_slice(TIME_LIMIT), || {
        let (wakers, waiting) = chan::unbounded();
        let (ran, order) = chan::unbounded();
        for index in 0..500 {
            let (wakers, ran) = (wakers.clone(), ran.clone());
            go_async(async move {
                pend_once(|waker| wakers.send((index, waker)).unwrap()).await;
                ran.send(index).unwrap();
            });
        }
        let (woken, wakers): (Vec<_>, Vec<Waker>) = waiting.iter().take(500).unzip();
        wakers.into_iter().for_each(Waker::wake);
        assert_eq!(order.iter().take(500).collect::<Vec<_>>(), woken);
    });
}

#[test]
fn a_future_that_changes_its_thread_keeps_it_and_passes_it_on() {
    fn nice() -> i32 {
        rustix::process::getpriority_process(None).unwrap()
    }
    async fn nice_after_a_wait() -> i32 {
        gosched::Sleep::new(ms(2)).await;
        nice()
    }
    on_both_back_ends(procs(1), || {
        let usual = nice();
        let lowered = (usual + 1).min(19);
        let changed = go_async(async move {
            // SAFETY: it has no pointers.
            assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, lowered) }, 0);
            let thread = os_thread();
            assert_eq!((nice_after_a_wait().await, os_thread()), (lowered, thread));
            go_async(nice_after_a_wait()).await.unwrap()
        });
        let others: Vec<_> = (0..20).map(|_| go_async(nice_after_a_wait())).collect();
        assert_eq!(changed.join().unwrap(), lowered);
        for other in others.into_iter().chain([go_async(nice_after_a_wait())]) {
            assert_eq!(other.join().unwrap(), usual);
        }
    });
}

#[test]
#[cfg(panic = "unwind")]
fn a_cycle_through_the_join_of_a_future_is_found() {
    on_both_back_ends(procs(1), || {
        let lock = Arc::new(gosched::sync::Mutex::new(()));
        let holder = go(move || {
            let _held = lock.lock();
            let wanted = lock.clone();
            let future = go_async(async move {
                pend_once(Waker::wake).await;
                drop(wanted.lock());
            });
            future.join().map_err(std::panic::resume_unwind).unwrap();
        });
        assert!(holder.join().unwrap_err().is::<gosched::Deadlock>());
    });
}

#[test]
fn a_poll_that_blocks_does_not_slow_the_others() {
    on_both_back_ends(procs(1), || {
        let (release, released) = chan::bounded::<()>(0);
        let blocked = go_async(async move {
            released.recv().unwrap();
            released.recv().unwrap();
        });
        release.send(()).unwrap();
        // A wait of 10 ms before each of these polls would outlast the time limit.
        let busy = go_async(async {
            for _ in 0..20_000 {
                pend_once(Waker::wake).await;
            }
        });
        busy.join().unwrap();
        release.send(()).unwrap();
        blocked.join().unwrap();
    });
}
