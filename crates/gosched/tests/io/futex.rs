//! The futex call and the sleeps, beside the same calls on a thread.

use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32};
use std::time::{Duration, Instant};

use libc::*;

use crate::oracle::{beside, later, outcome};
use crate::support::{eventually, isolated, ms, os_thread, procs, run};

type Word = &'static AtomicU32;
type Waiter = Box<dyn FnOnce() -> (i64, i32) + Send>;

const ANY: u32 = u32::MAX;

fn word(value: u32) -> Word {
    Box::leak(Box::new(AtomicU32::new(value)))
}

/// The value at which a mutex's waiters wait.
const CONTENDED: u32 = 2;

/// A word on a page of its own.
fn mapped_word(value: u32) -> Word {
    let page = unsafe { mmap(null_mut(), 4, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
    let word = unsafe { AtomicU32::from_ptr(page.cast()) };
    word.store(value, SeqCst);
    word
}

/// Makes a read of the word fault, as `munmap` would, but keeps other tests from mapping its page again.
fn revoke(word: Word) {
    assert_eq!(unsafe { mprotect(word.as_ptr().cast(), 4, PROT_NONE) }, 0);
}

fn call(first: *const u32, operation: c_int, value: u32, more: usize, second: *const u32, last: u32) -> (i64, i32) {
    outcome(|| unsafe { syscall(SYS_futex, first, operation | FUTEX_PRIVATE_FLAG, value, more, second, last) })
}

fn wait(word: Word, operation: c_int, expected: u32, time: Option<timespec>, bitset: u32) -> (i64, i32) {
    let time = time.as_ref().map_or(0, |time| std::ptr::from_ref(time) as usize);
    call(word.as_ptr(), operation, expected, time, null(), bitset)
}

fn wake(word: Word, count: i32) -> i64 {
    call(word.as_ptr(), FUTEX_WAKE, count as u32, 0, null(), 0).0
}

/// Requeueing a word's waiters to itself counts them.
fn waiting(word: Word) -> i64 {
    call(word.as_ptr(), FUTEX_REQUEUE, 0, i32::MAX as usize, word.as_ptr(), 0).0
}

/// Starts waiters one by one, with these bitsets.
fn waiters<const N: usize>(word: Word, bitsets: [u32; N]) -> [Waiter; N] {
    bitsets.map(|bitset| {
        let (before, expected) = (waiting(word), word.load(SeqCst));
        let waiter = beside(move || wait(word, FUTEX_WAIT_BITSET, expected, None, bitset));
        eventually(|| waiting(word) > before);
        waiter
    })
}

fn time(duration: Duration) -> timespec {
    timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() }
}

fn from_now(clock: clockid_t, duration: Duration) -> timespec {
    let mut now = time(Duration::ZERO);
    unsafe { clock_gettime(clock, &mut now) };
    time(Duration::new(now.tv_sec as u64, now.tv_nsec as u32) + duration)
}

/// The result of a wait of 20 ms, and whether it lasted that long.
fn timed<T>(wait: impl FnOnce(Duration) -> T) -> (T, bool) {
    let started = Instant::now();
    (wait(ms(20)), started.elapsed() >= ms(20))
}

const BAD_TIMES: [timespec; 3] = [
    timespec { tv_sec: -1, tv_nsec: 0 },
    timespec { tv_sec: 0, tv_nsec: -1 },
    timespec { tv_sec: 0, tv_nsec: 1_000_000_000 },
];

scenarios! {
    parks fn a_word_may_be_unmapped_once_its_waiter_has_been_woken() {
        [0, 1, 3].map(|last_value| {
            let counter = mapped_word(CONTENDED);
            let [waiter] = waiters(counter, [ANY]);
            counter.store(last_value, SeqCst);
            (wake(counter, 1), revoke(counter), waiter())
        })
    }

    parks fn a_word_may_be_unmapped_before_its_waiters_are_woken() {
        let counter = mapped_word(CONTENDED);
        let all = waiters(counter, [ANY; 3]);
        revoke(counter);
        all.map(|waiter| {
            wake(counter, 1);
            waiter()
        })
    }

    parks fn waiters_may_be_requeued_to_a_word_that_is_unmapped() {
        let from = word(0);
        let to = mapped_word(0);
        let [waiter] = waiters(from, [ANY]);
        revoke(to);
        let moved = call(from.as_ptr(), FUTEX_REQUEUE, 0, 1, to.as_ptr(), 0);
        wake(to, 1);
        (moved, waiter())
    }

    parks fn a_wake_counts_exactly_those_that_it_woke() {
        let word = word(0);
        let all = waiters(word, [ANY; 7]);
        ([2, 0, -1, 1, 9, 1].map(|count| (wake(word, count), waiting(word))), all.map(|waiter| waiter()))
    }

    parks fn a_wake_with_a_bitset_chooses_among_waiters() {
        let word = word(0);
        let all = waiters(word, [1, 2, 3, 4]);
        let wake_some = |bitset| call(word.as_ptr(), FUTEX_WAKE_BITSET, 9, 0, null(), bitset);
        ([8, 0, 1, 3, ANY].map(wake_some), all.map(|waiter| waiter()))
    }

    parks fn waits_time_out_on_each_clock_and_never_early() {
        let word = word(0);
        let of_day = FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME;
        (
            timed(|duration| wait(word, FUTEX_WAIT, 0, Some(time(duration)), 0)),
            timed(|duration| wait(word, FUTEX_WAIT_BITSET, 0, Some(from_now(CLOCK_MONOTONIC, duration)), ANY)),
            timed(|duration| wait(word, of_day, 0, Some(from_now(CLOCK_REALTIME, duration)), ANY)),
            [FUTEX_WAIT, FUTEX_WAIT_BITSET, of_day].map(|how| [0, 1].map(|value| wait(word, how, value, Some(time(ms(0))), ANY))),
            waiting(word),
        )
    }

    parks fn the_longest_timeout_waits_for_its_wake() {
        let word = word(0);
        let _ = later(move || (eventually(|| waiting(word) == 1), wake(word, 1)));
        wait(word, FUTEX_WAIT, 0, Some(timespec { tv_sec: i64::MAX, tv_nsec: 999_999_999 }), 0)
    }

    parks fn a_requeue_wakes_some_and_moves_others() {
        let from = word(5);
        let to = word(5);
        let all = waiters(from, [ANY; 7]);
        let requeue = |(how, woken, moved, expected)| (call(from.as_ptr(), how, woken, moved, to.as_ptr(), expected), waiting(from), waiting(to));
        let steps = [(FUTEX_CMP_REQUEUE, 1, 1, 6), (FUTEX_CMP_REQUEUE, 1, 2, 5), (FUTEX_REQUEUE, 0, 1, 6), (FUTEX_REQUEUE, 1, 0, 0)];
        (steps.map(requeue), wake(to, 9), wake(from, 9), all.map(|waiter| waiter()))
    }

    parks fn a_waiter_that_was_requeued_times_out_where_it_is() {
        let from = word(0);
        let to = word(0);
        // On a loaded machine the timeout may come before the requeue.
        let waiter = std::iter::repeat_with(|| {
            let waiter = beside(move || wait(from, FUTEX_WAIT, 0, Some(time(ms(200))), 0));
            crate::oracle::pause();
            (call(from.as_ptr(), FUTEX_REQUEUE, 0, 1, to.as_ptr(), 0).0, waiter())
        });
        ({ waiter }.find(|&(moved, _)| moved == 1), waiting(from), waiting(to))
    }

    agrees fn wake_op_carries_out_every_operation_and_comparison() {
        let mut seen = Vec::new();
        for (operation, comparison) in (0..6).chain(8..13).flat_map(|operation| (0..7).map(move |comparison| (operation, comparison))) {
            let first = word(0);
            let second = word([6, 7, -3i32 as u32][seen.len() % 3]);
            let operand = [3, 31, 0xffe][seen.len() / 3 % 3];
            let all = (waiters(first, [ANY]), waiters(second, [ANY]));
            let encoded = operation << 28 | comparison << 24 | if operation < 8 { operand } else { operand & 31 } << 12 | 6;
            let result = call(first.as_ptr(), FUTEX_WAKE_OP, 1, 1, second.as_ptr(), encoded);
            seen.push((encoded, result, second.load(SeqCst), wake(first, 9), wake(second, 9)));
            for waiter in all.0.into_iter().chain(all.1) {
                waiter();
            }
        }
        seen
    }

    agrees fn bad_futex_arguments_are_refused_as_the_kernel_refuses_them() {
        let word = word(0);
        let good = word.as_ptr().cast_const();
        let odd = good.wrapping_byte_add(1);
        let operations = [FUTEX_WAIT, FUTEX_WAKE, FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP, FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET, 99];
        let addresses = [(odd, good), (null(), good), (good, odd), (good, null())];
        (
            operations.map(|how| addresses.map(|(first, second)| call(first, how, 1, 0, second, 1))),
            operations.map(|how| call(good, how | FUTEX_CLOCK_REALTIME, 1, 0, good, 1)),
            BAD_TIMES.map(|time| [FUTEX_WAIT, FUTEX_WAIT_BITSET].map(|how| wait(word, how, 0, Some(time), ANY))),
            wait(word, FUTEX_WAIT_BITSET, 0, None, 0),
            [(ANY, 0), (0, ANY as usize)].map(|(woken, moved)| call(good, FUTEX_REQUEUE, woken, moved, good, 0)),
        )
    }

    #[needs = "calls that bypass libc"]
    parks fn a_waker_that_goes_straight_to_the_kernel_is_heard() {
        let word = word(0);
        let all = waiters(word, [ANY; 2]);
        word.store(1, SeqCst);
        rustix::thread::futex::wake(word, rustix::thread::futex::Flags::PRIVATE, 9).unwrap();
        all.map(|waiter| waiter())
    }

    #[needs = "calls that bypass libc"]
    agrees fn a_waiter_that_goes_straight_to_the_kernel_is_counted_after_many_wakes_of_nobody() {
        let word = word(0);
        let (go_on, may_wait) = std::sync::mpsc::channel();
        let waiter = std::thread::spawn(move || {
            may_wait.recv().unwrap();
            rustix::thread::futex::wait(word, rustix::thread::futex::Flags::PRIVATE, 0, None)
        });
        for _ in 0..8 {
            assert_eq!(wake(word, 1), 0);
        }
        go_on.send(()).unwrap();
        eventually(|| waiting(word) == 1);
        (wake(word, 1), waiter.join().unwrap())
    }

    #[needs = "other processes"]
    agrees fn a_futex_that_is_shared_between_processes_works() {
        let word = word(0);
        let shared = move |how: c_int, value: u32| outcome(|| unsafe { syscall(SYS_futex, word.as_ptr(), how, value, 0usize) });
        let waker = later(move || eventually(|| shared(FUTEX_WAKE, 1).0 == 1));
        (shared(FUTEX_WAIT, 0), waker())
    }

    parks fn every_sleep_lasts_its_time() {
        let on_clock = |clock| unsafe {
            let relative = timed(|duration| outcome(|| clock_nanosleep(clock, 0, &time(duration), null_mut())));
            (relative, timed(|duration| outcome(|| clock_nanosleep(clock, TIMER_ABSTIME, &from_now(clock, duration), null_mut()))))
        };
        let mut left = time(ms(7));
        unsafe {(
            [CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_TAI].map(on_clock),
            timed(|duration| outcome(|| nanosleep(&time(duration), &mut left))),
            timed(|duration| outcome(|| usleep(duration.as_micros() as u32))),
            (left.tv_nsec, outcome(|| sleep(0)), outcome(|| sched_yield())),
            outcome(|| clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &time(ms(1)), null_mut())),
        )}
    }

    agrees fn bad_sleeps_are_refused_as_libc_refuses_them() {
        let on_clock = |clock, time| outcome(|| unsafe { clock_nanosleep(clock, 0, time, null_mut()) });
        let both = |time| (outcome(|| unsafe { nanosleep(time, null_mut()) }), on_clock(CLOCK_MONOTONIC, time));
        let clocks = [CLOCK_THREAD_CPUTIME_ID, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, 99];
        (BAD_TIMES.each_ref().map(|time| both(time)), both(null()), clocks.map(|clock| on_clock(clock, &time(ms(1)))))
    }
}

#[test]
fn threads_and_goroutines_on_one_word_are_counted_moved_and_woken_together() {
    run(procs(2), || {
        let from = word(0);
        let to = word(0);
        let goroutines = waiters(from, [ANY; 3]);
        let threads = std::thread::spawn(move || waiters(from, [ANY; 3])).join().unwrap();
        assert_eq!(call(from.as_ptr(), FUTEX_CMP_REQUEUE, 1, 4, to.as_ptr(), 0).0, 5);
        assert_eq!(std::thread::spawn(move || [wake(to, 3), wake(to, 3), wake(from, 3)]).join().unwrap(), [3, 1, 1]);
        assert!(goroutines.into_iter().chain(threads).all(|waiter| waiter().0 == 0));
    });
}

#[test]
fn a_thread_among_goroutines_is_not_woken_last() {
    isolated(procs(1), || {
        let word = word(0);
        let goroutines = waiters(word, [ANY; 4]);
        let [thread] = std::thread::spawn(move || waiters(word, [ANY])).join().unwrap();
        assert_eq!([wake(word, 1), wake(word, 1)], [1, 1]);
        assert_eq!(thread().0, 0);
        assert_eq!(wake(word, 9), 3);
        assert!(goroutines.into_iter().all(|waiter| waiter().0 == 0));
    });
}

#[test]
fn a_raw_broadcast_that_follows_a_notification_through_libc_wakes_all() {
    run(procs(1), || {
        let word = word(0);
        let all = waiters(word, [ANY; 5]);
        word.fetch_add(1, SeqCst);
        wake(word, 1);
        word.fetch_add(1, SeqCst);
        rustix::thread::futex::wake(word, rustix::thread::futex::Flags::PRIVATE, i32::MAX as u32).unwrap();
        assert!(all.into_iter().all(|waiter| waiter().0 == 0));
    });
}

#[test]
fn the_recheck_for_raw_wakers_survives_a_word_that_is_unmapped() {
    run(procs(1), || {
        let word = mapped_word(0);
        let [waiter] = waiters(word, [ANY]);
        word.store(1, SeqCst);
        revoke(word);
        rustix::thread::futex::wake(word, rustix::thread::futex::Flags::PRIVATE, 1).unwrap();
        assert_eq!(waiter().0, 0);
    });
}

#[test]
fn mutex_yield_lets_the_new_holder_of_a_std_mutex_run() {
    fn policy() -> gosched::metrics::PolicySnapshot {
        gosched::metrics::snapshot().policies.into_iter().find(|policy| policy.name == "mutex_yield").unwrap()
    }
    isolated(procs(1).time_slice(Duration::from_secs(1000)), || {
        if !policy().is_on {
            return;
        }
        let mutex = word(CONTENDED);
        let both = waiters(mutex, [ANY; 2]);
        // The waiter that is woken finds the mutex taken again, and the other still waits. A thread hands over no turn.
        mutex.store(1, SeqCst);
        gosched::go(|| {
            while policy().uses == 0 {
                gosched::yield_now();
            }
        });
        std::thread::spawn(move || wake(mutex, 1)).join().unwrap();
        eventually(|| policy().uses > 0);
        wake(mutex, 1);
        assert!(both.into_iter().all(|waiter| waiter().0 == 0));
    });
}

// The words of the tests below never change, so the recheck cannot stand in for a wake-up that was lost.

fn handle(signal: c_int, handler: extern "C" fn(c_int)) {
    unsafe { libc::signal(signal, handler as sighandler_t) };
}

#[test]
fn every_kind_of_wake_in_a_signal_handler_reaches_goroutines_and_counts_them() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    static OTHER: AtomicU32 = AtomicU32::new(0);
    static OPERATION: AtomicI32 = AtomicI32::new(0);
    static RESULT: AtomicI64 = AtomicI64::new(0);
    extern "C" fn wake_two(_: c_int) {
        let operation = OPERATION.load(SeqCst);
        let last = if operation == FUTEX_WAKE_BITSET { 2 } else { 0 };
        RESULT.store(call(WORD.as_ptr(), operation, 2, 0, OTHER.as_ptr(), last).0, SeqCst);
    }
    isolated(procs(1), || {
        handle(SIGUSR1, wake_two);
        let raise_here = || assert_eq!(unsafe { raise(SIGUSR1) }, 0);
        for operation in [FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP] {
            for is_on_a_thread in [false, true] {
                let mut all = Vec::from(waiters(&WORD, [1, 2, 2]));
                OPERATION.store(operation, SeqCst);
                if is_on_a_thread {
                    std::thread::spawn(raise_here).join().unwrap();
                } else {
                    raise_here();
                }
                // The count is 0 if the monitor held the lock throughout, and then all three are woken.
                let left = all.remove(if operation == FUTEX_WAKE_BITSET { 0 } else { 2 });
                assert!(all.into_iter().all(|waiter| waiter().0 == 0));
                let counts = (RESULT.load(SeqCst), wake(&WORD, 9));
                assert!(matches!(counts, (2, 1) | (0, 0)), "operation {operation} gave {counts:?}");
                assert_eq!(left().0, 0);
            }
        }
    });
}

#[test]
fn a_wake_in_a_signal_handler_arrives_whatever_the_handler_interrupted() {
    const ROUNDS: u32 = 300;
    static WORD: AtomicU32 = AtomicU32::new(0);
    static STOP: AtomicBool = AtomicBool::new(false);
    static CALLS: AtomicU32 = AtomicU32::new(0);
    static CHURNING_THREAD: AtomicI32 = AtomicI32::new(0);
    extern "C" fn wake_first_kind(_: c_int) {
        call(WORD.as_ptr(), FUTEX_WAKE_BITSET, i32::MAX as u32, 0, null(), 1);
        CALLS.fetch_add(1, SeqCst);
    }
    /// Keeps a thread in the word's shard, in `malloc` and in the scheduler.
    fn churn() {
        while !STOP.load(SeqCst) {
            CHURNING_THREAD.store(os_thread(), SeqCst);
            for _ in 0..20 {
                call(WORD.as_ptr(), FUTEX_WAKE_BITSET, 1, 0, null(), 2);
                std::hint::black_box(Vec::<u8>::with_capacity(5000));
            }
            gosched::go(|| ()).join().unwrap();
        }
    }
    isolated(procs(2), || {
        handle(SIGUSR1, wake_first_kind);
        let churner = gosched::go(churn);
        for _ in 0..ROUNDS {
            let waiter = gosched::go(|| wait(&WORD, FUTEX_WAIT_BITSET, 0, None, 1));
            // A wake-up that the last round left to the monitor may end this wait early.
            while waiting(&WORD) == 0 && !waiter.is_finished() {
                gosched::yield_now();
            }
            let calls = CALLS.load(SeqCst);
            // The churner's thread may have ended since it gave its id.
            while CALLS.load(SeqCst) == calls {
                unsafe { syscall(SYS_tgkill, getpid(), CHURNING_THREAD.load(SeqCst), SIGUSR1) };
                std::thread::sleep(Duration::from_micros(100));
            }
            assert_eq!(waiter.join().unwrap().0, 0);
        }
        STOP.store(true, SeqCst);
        churner.join().unwrap();
    });
}
