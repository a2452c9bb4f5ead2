//! The virtual clock.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gosched::context::{self, Context};
use gosched::{chan, go, select, sim};

use crate::{HOUR, Log, SECOND, assert_says, failure};

const YEAR_2000: Duration = Duration::from_secs(946_684_800);
const NANOSECOND: Duration = Duration::from_nanos(1);

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

#[gosched::test(sim, seeds = 3)]
fn the_clock_starts_in_2000_and_advances_exactly() {
    let (start, mut slept) = (Instant::now(), Duration::ZERO);
    for nap in [Duration::ZERO, NANOSECOND, 1_234_567 * NANOSECOND, HOUR, 24 * 365 * 100 * HOUR] {
        sleep(nap);
        gosched::sleep(nap);
        slept += 2 * nap;
        assert_eq!((start.elapsed(), since_1970()), (slept, YEAR_2000 + slept));
    }
}

#[gosched::test(sim, seeds = 1)]
fn c_code_sees_the_same_clock() {
    let mut day = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let in_ten_years = libc::timespec { tv_sec: (YEAR_2000 + 87_600 * HOUR).as_secs() as _, tv_nsec: 7000 };
    // SAFETY: each pointer is valid or null.
    unsafe {
        libc::clock_nanosleep(libc::CLOCK_REALTIME, libc::TIMER_ABSTIME, &in_ten_years, std::ptr::null_mut());
        libc::gettimeofday(&mut day, std::ptr::null_mut());
        assert_eq!(libc::time(std::ptr::null_mut()), in_ten_years.tv_sec);
    }
    assert_eq!((day.tv_sec, day.tv_usec), (in_ten_years.tv_sec, 7));
}

#[gosched::test(sim, seeds = 50)]
fn a_std_mutex_held_across_a_sleep_does_not_stop_the_clock() {
    let (start, lock) = (Instant::now(), Mutex::new(()));
    gosched::scope(|scope| {
        let held = lock.lock().unwrap();
        let waiter = scope.go(|| (drop(lock.lock()), start.elapsed()).1);
        sleep(HOUR);
        drop(held);
        assert_eq!(waiter.join().unwrap(), HOUR);
    });
}

#[gosched::test(sim, seeds = 50)]
fn nor_does_one_in_a_static() {
    static LOCK: Mutex<()> = Mutex::new(());
    let start = Instant::now();
    let holders = [(); 3].map(|()| go(|| LOCK.lock().map(|_held| sleep(HOUR)).unwrap()));
    holders.into_iter().for_each(|holder| holder.join().unwrap());
    assert_eq!(start.elapsed(), 3 * HOUR);
}

#[gosched::test(sim, seeds = 3)]
fn every_timed_wait_ends_exactly_on_time() {
    let waits: [(&str, fn()); 9] = [
        ("park", || std::thread::park_timeout(HOUR)),
        ("Condvar", || drop(Condvar::new().wait_timeout(Mutex::new(()).lock().unwrap(), HOUR))),
        ("mpsc", || assert!(mpsc::channel::<()>().1.recv_timeout(HOUR).is_err())),
        ("recv", || assert!(chan::bounded::<()>(0).1.recv_timeout(HOUR).is_err())),
        ("send", || assert!(chan::bounded(0).0.send_timeout((), HOUR).is_err())),
        ("select", || select! { recv(chan::never::<()>()) -> _ => unreachable!(), default(HOUR) => {} }),
        ("after", || _ = chan::after(HOUR).recv()),
        ("parking_lot::Condvar", || {
            parking_lot::Condvar::new().wait_for(&mut parking_lot::Mutex::new(()).lock(), HOUR);
        }),
        ("parking_lot::Mutex", || {
            let lock = parking_lot::Mutex::new(());
            let _held = lock.lock();
            assert!(lock.try_lock_for(HOUR).is_none());
        }),
    ];
    for (name, wait) in waits {
        let start = Instant::now();
        wait();
        assert_eq!(start.elapsed(), HOUR, "{name}");
    }
}

#[gosched::test(sim, seeds = 10)]
fn timer_channels_follow_the_clock() {
    let start = Instant::now();
    assert_eq!(chan::after(Duration::ZERO).try_recv(), Ok(start));
    let (read_early, read_late) = (chan::after(5 * SECOND), chan::after(6 * SECOND));
    sleep(5 * SECOND - NANOSECOND);
    assert!(read_early.try_recv().is_err());
    assert_eq!((read_early.recv(), start.elapsed()), (Ok(start + 5 * SECOND), 5 * SECOND));
    sleep(HOUR);
    assert_eq!(read_late.try_recv(), Ok(start + 6 * SECOND));
    let start = Instant::now();
    assert!(chan::tick(SECOND).iter().take(100).eq((1..=100).map(|tick| start + tick * SECOND)));
}

#[gosched::test(sim, seeds = 10)]
fn a_timer_that_is_set_again_forgets_its_old_deadline() {
    let (start, (touch, touched)) = (Instant::now(), chan::bounded(0));
    let keeper = touch.clone();
    go(move || (0..200).for_each(|_| (sleep(SECOND), touch.send(()).unwrap()).1));
    while touched.recv_timeout(HOUR).is_ok() {}
    assert_eq!(start.elapsed(), 200 * SECOND + HOUR);
    drop(keeper);
}

#[gosched::test(sim, seeds = 20)]
fn a_context_expires_exactly_at_its_deadline() {
    let (start, (parent, _cancel)) = (Instant::now(), Context::background().with_timeout(5 * SECOND));
    let (child, _cancel) = parent.with_cancel();
    assert_eq!(child.deadline(), Some(start + 5 * SECOND));
    let done = child.done();
    let watcher = go(move || (done.recv(), start.elapsed()).1);
    sleep(5 * SECOND - NANOSECOND);
    sim::settle();
    assert_eq!((child.err(), watcher.is_finished()), (None, false));
    sleep(NANOSECOND);
    assert_eq!(child.err(), Some(context::Error::DeadlineExceeded));
    assert_eq!(watcher.join().unwrap(), 5 * SECOND);
}

#[gosched::test(sim, seeds = 50)]
fn the_clock_moves_past_waits_in_our_own_locks_and_groups() {
    use gosched::sync::{Condvar, Mutex, WaitGroup};
    let (start, group, lock) = (Instant::now(), WaitGroup::new(), Arc::new(Mutex::new(())));
    for lock in [(); 3].map(|()| lock.clone()) {
        group.go(move || lock.lock().map(|_held| sleep(HOUR)).unwrap());
    }
    group.wait();
    assert!(Condvar::new().wait_timeout(lock.lock().unwrap(), HOUR).unwrap().1.timed_out());
    assert_eq!(start.elapsed(), 4 * HOUR);
}

#[test]
fn simultaneous_timers_fire_in_every_order() {
    let order = || {
        let log = Log::default();
        gosched::scope(|scope| {
            for name in ["a", "b", "c"] {
                let log = &log;
                scope.go(move || (sleep(SECOND), log.note(name)));
                sim::settle();
            }
        });
        log.text()
    };
    assert_eq!((0..200).map(|seed| sim::run(seed, order)).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_message_and_a_timeout_at_one_instant_can_each_win() {
    let race = || {
        let (tx, rx) = chan::bounded(0);
        let sender = go(move || (sleep(SECOND), tx.try_send(()).is_ok()).1);
        let received = rx.recv_timeout(SECOND).is_ok();
        assert_eq!(sender.join().unwrap(), received);
        received
    };
    assert_eq!((0..100).map(|seed| sim::run(seed, race)).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn a_timer_that_is_left_over_never_fires() {
    static FIRED: AtomicBool = AtomicBool::new(false);
    let message = failure(|| sim::run(0, || drop(go(|| (sleep(NANOSECOND), FIRED.store(true, SeqCst))))));
    assert_says(&message, "leak");
    sim::run(0, || sleep(HOUR));
    assert!(!FIRED.load(SeqCst));
}

#[gosched::test(sim, seeds = 200)]
fn settle_waits_until_the_others_have_ended_or_blocked() {
    let (start, progress, (tx, rx)) = (Instant::now(), Arc::new(AtomicU32::new(0)), chan::bounded::<()>(0));
    let condition = Arc::new((Mutex::new(false), Condvar::new()));
    let awaited = condition.clone();
    let blockers: [Box<dyn FnOnce() + Send>; 4] = [
        Box::new(|| ()),
        Box::new(|| sleep(SECOND)),
        Box::new(move || _ = rx.recv()),
        Box::new(move || drop(awaited.1.wait_while(awaited.0.lock().unwrap(), |done| !*done))),
    ];
    for block in blockers {
        let progress = progress.clone();
        go(move || {
            go(move || (gosched::yield_now(), progress.fetch_add(1, SeqCst), block(), progress.fetch_add(10, SeqCst)))
        });
    }
    // From a goroutine other than the main one too.
    go(sim::settle).join().unwrap();
    assert_eq!((progress.load(SeqCst), start.elapsed()), (14, Duration::ZERO));
    drop(tx);
    *condition.0.lock().unwrap() = true;
    condition.1.notify_one();
    sleep(SECOND);
    sim::settle();
    assert_eq!(progress.load(SeqCst), 44);
}

#[test]
fn everyone_else_keeps_the_real_clock() {
    let year_2020 = YEAR_2000 + 20 * 365 * 24 * HOUR;
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    let beside = go(move || {
        while !stopped.load(SeqCst) {
            assert!(since_1970() > year_2020);
            gosched::yield_now();
        }
    });
    let start = Instant::now();
    sim::explore(0..50, || sleep(HOUR));
    // A goroutine can run one too.
    assert_eq!(gosched::run(|| (sim::run(0, since_1970), since_1970() > year_2020)), (YEAR_2000, true));
    stop.store(true, SeqCst);
    beside.join().unwrap();
    assert!(start.elapsed() < HOUR && since_1970() > year_2020);
}
