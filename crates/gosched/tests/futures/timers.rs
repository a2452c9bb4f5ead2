//! `Sleep` and `after_func`.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use gosched::{Sleep, after_func, block_on, chan, go_async};

use crate::eventually_alone;
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_sleep_follows_its_latest_deadline_and_its_latest_waker() {
    on_both_back_ends(procs(2), || {
        for (first, second) in [(HOUR, ms(5)), (ms(5), ms(20)), (Duration::MAX, ms(1))] {
            let mut sleep = Sleep::new(first);
            let _ = Pin::new(&mut sleep).poll(&mut Context::from_waker(Waker::noop()));
            let mut deadline = None;
            let future = poll_fn(move |context| {
                let poll = Pin::new(&mut sleep).poll(context);
                if deadline.is_none() {
                    sleep.reset(*deadline.insert(Instant::now() + second));
                    if poll.is_ready() {
                        context.waker().wake_by_ref();
                    }
                    return std::task::Poll::Pending;
                }
                poll.map(|()| assert!(Some(Instant::now()) >= deadline))
            });
            go_async(future).join().unwrap();
        }
        std::thread::spawn(|| block_on(Sleep::new(ms(2)))).join().unwrap();
        eventually_alone();
    });
}

#[test]
fn a_timer_runs_once_even_if_it_is_dropped_and_a_stopped_one_never() {
    on_both_back_ends(procs(2), || {
        let (tx, rx) = chan::unbounded();
        let set = |duration, name| {
            let tx = tx.clone();
            after_func(duration, move || tx.send(name).unwrap())
        };
        let start = Instant::now();
        drop(set(ms(10), "dropped"));
        assert_eq!(rx.recv(), Ok("dropped"));
        assert!(start.elapsed() >= ms(10));

        let (stopped, hastened) = (set(HOUR, "stopped"), set(HOUR, "hastened"));
        gosched::sleep(ms(5));
        assert!(hastened.reset(ms(1)));
        assert_eq!(rx.recv(), Ok("hastened"));
        assert!(!hastened.stop() && !hastened.reset(ms(1)));
        assert!(stopped.reset(2 * HOUR) && stopped.stop() && !stopped.stop() && !stopped.reset(ms(1)));
        drop(tx);
        // The function that ran may still have its sender, and the one that was stopped must have dropped its own.
        assert!(rx.recv().is_err());
        eventually_alone();
    });
}

#[test]
fn a_timer_that_races_its_stop_either_runs_or_is_stopped() {
    on_both_back_ends(procs(2), || {
        let ran = Arc::new(AtomicUsize::new(0));
        let set = |index: u64| {
            let ran = ran.clone();
            after_func(Duration::from_micros(index % 200), move || _ = ran.fetch_add(1, Relaxed))
        };
        let mut stopped = 0;
        for _ in 0..50 {
            let timers: Vec<_> = (0..200).map(set).collect();
            gosched::yield_now();
            stopped += timers.iter().filter(|timer| timer.stop()).count();
        }
        eventually_alone();
        assert_eq!(ran.load(Relaxed) + stopped, 10_000);
    });
}

#[test]
fn pending_timers_are_small() {
    const COUNT: usize = 200_000;
    isolated(procs(1), || {
        let before = memory();
        let timers: Vec<_> = (0..COUNT).map(|_| after_func(HOUR, || unreachable!())).collect();
        block_on(Sleep::new(ms(50)));
        let each = (memory() - before) / COUNT - size_of::<gosched::Timer>();
        eprintln!("a pending timer takes {each} bytes");
        assert!(each < 400, "a pending timer takes {each} bytes");
        assert!(timers.iter().all(gosched::Timer::stop));
        eventually_alone();
    });
}

#[test]
#[cfg(feature = "sim")]
fn timers_follow_virtual_time() {
    limited(|| {
        gosched::sim::explore(0..20, || {
            let start = Instant::now();
            let (tx, rx) = chan::unbounded();
            let set = |hours: u32| {
                let tx = tx.clone();
                after_func(hours * HOUR, move || tx.send((hours, start.elapsed())).unwrap())
            };
            let timers = [3, 1, 2, 4].map(set);
            go_async(Sleep::new(HOUR / 2)).join().unwrap();
            assert!(timers[2].stop() && timers[3].reset(HOUR));
            drop(tx);
            assert_eq!(rx.iter().collect::<Vec<_>>(), [(1, HOUR), (4, 3 * HOUR / 2), (3, 3 * HOUR)]);
        });
    });
}
