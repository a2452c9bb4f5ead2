//! `after`, `at`, `tick` and `never`.

use std::time::{Duration, Instant};

use gosched::chan::{self, RecvError, RecvTimeoutError, Select, TryRecvError};
use gosched::select;

use crate::*;

#[test]
fn after_fires_once_and_never_early() {
    everywhere(|| {
        let start = Instant::now();
        let timer = chan::after(SHORT);
        let due = timer.recv().unwrap();
        assert!(start + SHORT <= due && due <= Instant::now());
        assert_eq!(timer.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
    });
}

#[test]
fn a_late_read_gives_the_scheduled_time() {
    everywhere(|| {
        let now = Instant::now();
        for due in [now + SHORT, now, now - Duration::from_secs(1 << 32)] {
            let timer = chan::at(due);
            sleep(2 * SHORT);
            assert_eq!((timer.len(), timer.is_full()), (1, true));
            assert_eq!((timer.try_recv(), timer.try_recv(), timer.len()), (Ok(due), Err(TryRecvError::Empty), 0));
        }
    });
}

#[test]
fn timers_fire_in_deadline_order() {
    everywhere(|| {
        let start = Instant::now();
        let timers = [1, 2, 3, 4, 5].map(|n| chan::at(start + n * SHORT));
        let mut select = Select::new();
        for timer in timers.iter().rev() {
            select.recv(timer);
        }
        for (earlier, timer) in timers.iter().enumerate() {
            select! { recv(timer) -> due => assert!(due.unwrap() <= Instant::now()), default(LONG) => panic!() }
            // Whatever is ready now is a later one, and is due.
            if let Ok(index) = select.try_ready() {
                assert!(4 - index > earlier && start + (5 - index as u32) * SHORT <= Instant::now());
            }
        }
    });
}

#[test]
fn zero_durations_are_ready_at_once_and_huge_ones_never() {
    everywhere(|| {
        for _ in 0..1_000 {
            select! { recv(chan::after(Duration::ZERO)) -> _ => {} default => panic!() }
            assert!(chan::tick(Duration::ZERO).try_recv().is_ok());
        }
        for huge in [Duration::MAX, Duration::from_secs(1 << 40), Duration::from_nanos(u64::MAX - 1)] {
            select! { recv(chan::after(huge)) -> _ => panic!(), recv(chan::tick(huge)) -> _ => panic!(), default(SHORT) => {} }
        }
    });
}

#[test]
fn ticks_keep_their_period_and_do_not_pile_up() {
    everywhere(|| {
        let ticker = chan::tick(SHORT);
        let ticks = Vec::from_iter(ticker.iter().take(5));
        assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] >= SHORT) && ticks[4] <= Instant::now());
        sleep(4 * SHORT);
        let woke = Instant::now();
        assert!(ticker.try_recv().unwrap() < woke);
        assert!(ticker.recv().unwrap() >= woke + SHORT);
    });
}

#[test]
fn each_tick_goes_to_one_receiver() {
    everywhere(|| {
        let ticker = chan::tick(Duration::from_micros(300));
        let timer = chan::after(SHORT);
        let readers = Vec::from_iter(std::iter::repeat_n((ticker, timer), 6).map(|(ticker, timer)| {
            go(move || (timer.recv_timeout(2 * SHORT).is_ok(), Vec::from_iter(ticker.iter().take(10))))
        }));
        let (won, ticks): (Vec<_>, Vec<_>) = readers.into_iter().map(|reader| reader.join().unwrap()).unzip();
        assert_eq!(won.into_iter().filter(|&won| won).count(), 1);
        assert_eq!(std::collections::BTreeSet::from_iter(ticks.concat()).len(), 60);
    });
}

#[test]
fn a_closed_timer_wakes_its_receiver_and_delivers_nothing() {
    everywhere(|| {
        for timer in [chan::after(LONG), chan::tick(LONG)] {
            let waiting = timer.clone();
            let receiver = go(move || waiting.recv());
            sleep(SHORT);
            assert!(timer.close());
            assert_eq!(receiver.join().unwrap(), Err(RecvError));
        }
        let overdue = chan::after(Duration::ZERO);
        assert!(overdue.close() && overdue.is_empty() && !chan::never::<u8>().close());
        assert_eq!(overdue.try_recv(), Err(TryRecvError::Disconnected));
    });
}

#[test]
fn a_timer_fires_beside_a_busy_channel() {
    everywhere(|| {
        let (tx, rx) = chan::bounded(0);
        let timer = chan::after(SHORT);
        let flood = go(move || (0..).take_while(|&n| tx.send(n).is_ok()).count());
        let mut received = 0;
        while select! { recv(rx) -> _ => true, recv(timer) -> _ => false } {
            received += 1;
        }
        drop(rx);
        assert_eq!(flood.join().unwrap(), received);
    });
}
