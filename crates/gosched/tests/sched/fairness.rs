//! Nothing starves, and the order is the documented one.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use gosched::{Priority, chan, go, scope, sleep, yield_now};

use crate::support::{block_thread, eventually, isolated, limited, memory, ms, on_both_back_ends, procs};
use crate::{all, beside, beside_spinners};

/// Two goroutines pass a message to and fro, doing `work` at each turn, until that returns false.
fn ping_pong(work: impl Fn() -> bool + Sync) {
    let ((ping, pinged), (pong, ponged), work) = (chan::bounded(0), chan::bounded(0), &work);
    scope(|s| {
        s.go(move || pinged.iter().for_each(|()| pong.send(work()).unwrap()));
        while ping.send(()).is_ok() && ponged.recv().unwrap() {}
        drop(ping);
    });
}

#[test]
fn spawns_run_newest_first_and_a_yield_lets_them_all_run() {
    isolated(procs(1).time_slice(Duration::MAX), || {
        let order = Mutex::new(Vec::new());
        scope(|s| {
            let order = &order;
            (0..100).for_each(|index| drop(s.go(move || order.lock().unwrap().push(index))));
            yield_now();
            assert!(order.lock().unwrap().iter().copied().eq((0..100).rev()));
        });
    });
}

#[test]
fn a_fork_join_tree_keeps_few_stacks() {
    fn tree(depth: u32) -> usize {
        let Some(below) = depth.checked_sub(1) else { return 1 };
        [(); 2].map(|()| go(move || tree(below))).into_iter().map(|child| child.join().unwrap()).sum()
    }
    isolated(procs(2), || {
        let before = memory();
        assert_eq!(tree(16), 1 << 16);
        // Breadth first, it would need 65,535 stacks and over 400 MB.
        assert!(memory() < before + (100 << 20), "{} bytes", memory() - before);
    });
}

#[test]
fn every_one_of_many_yielders_makes_progress() {
    on_both_back_ends(procs(1), || {
        let finished = AtomicUsize::new(0);
        all(700, |_| {
            (0..5).for_each(|_| yield_now());
            finished.fetch_add(1, SeqCst);
            while finished.load(SeqCst) < 700 {
                yield_now();
            }
        });
    });
}

#[test]
fn an_injected_goroutine_runs_despite_an_endless_ping_pong_or_spawn_chain() {
    static STOP: AtomicBool = AtomicBool::new(false);
    static TURNS: AtomicUsize = AtomicUsize::new(0);
    fn keep_going() -> bool {
        TURNS.fetch_add(1, Relaxed);
        !STOP.load(Relaxed)
    }
    fn chain() {
        if keep_going() {
            go(chain);
        }
    }
    limited(|| {
        for hog in [chain, || ping_pong(keep_going)] {
            let (runtime, before) = (procs(1).build().unwrap(), TURNS.load(Relaxed));
            STOP.store(false, Relaxed);
            runtime.go(hog);
            eventually(|| TURNS.load(Relaxed) > before + 1000);
            let injected = runtime.go(|| TURNS.load(Relaxed));
            let queued_by = TURNS.load(Relaxed);
            assert!(injected.join().unwrap() <= queued_by + 200);
            runtime.run(|| (sleep(ms(20)), STOP.store(true, Relaxed)));
            eventually(|| runtime.run(gosched::num_goroutines) == 1);
        }
    });
}

#[test]
fn an_old_spawn_is_not_buried_by_an_endless_chain_of_new_ones() {
    static OLD_RAN: AtomicUsize = AtomicUsize::new(0);
    fn chain(done: chan::Sender<()>) {
        if OLD_RAN.load(SeqCst) < 3 {
            go(|| chain(done));
        } else {
            done.send(()).unwrap();
        }
    }
    isolated(procs(1), || {
        let (done, finished) = chan::bounded(0);
        (0..3).for_each(|_| drop(go(|| OLD_RAN.fetch_add(1, SeqCst))));
        go(|| chain(done));
        assert_eq!(finished.recv(), Ok(()));
    });
}

#[test]
fn a_heavy_and_a_light_ping_pong_pair_both_get_work_done() {
    isolated(procs(1), || {
        let work = [AtomicUsize::new(0), AtomicUsize::new(0)];
        all(2, |pair| {
            let units = [100, 1][pair];
            ping_pong(|| {
                (0..units * 1000).for_each(|step| _ = black_box(step));
                work[pair].fetch_add(units, Relaxed);
                work.iter().map(|done| done.load(Relaxed)).sum::<usize>() < 30_000
            });
        });
        let [heavy, light] = work.map(AtomicUsize::into_inner);
        assert!(heavy < 20 * light && light < 20 * heavy, "{heavy} against {light}");
    });
}

#[test]
fn a_timer_fires_despite_channel_or_system_call_traffic() {
    isolated(procs(1), || {
        let fired = AtomicBool::new(false);
        scope(|s| {
            s.go(|| (sleep(ms(20)), fired.store(true, SeqCst)));
            ping_pong(|| !fired.load(SeqCst));
        });
        let start = Instant::now();
        beside(2, Priority::Normal, || block_thread(Duration::from_micros(10)), || sleep(ms(20)));
        assert!(start.elapsed() < Duration::from_secs(5));
    });
}

#[test]
fn a_lock_convoy_drains_without_waiting_a_slice_for_each_waiter() {
    isolated(procs(2), || {
        let (mutex, waiting) = (Mutex::new(0), AtomicUsize::new(0));
        let held = mutex.lock().unwrap();
        scope(|s| {
            let wait = || (waiting.fetch_add(1, SeqCst), *mutex.lock().unwrap() += 1);
            let waiters: Vec<_> = (0..3000).map(|_| s.go(wait)).collect();
            eventually(|| waiting.load(SeqCst) == 3000);
            beside_spinners(4, || {
                sleep(ms(50));
                let start = Instant::now();
                drop(held);
                waiters.into_iter().for_each(|waiter| _ = waiter.join().unwrap());
                // A slice each would be 15 seconds.
                assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());
            });
        });
    });
}

#[test]
fn a_preempted_goroutine_is_not_starved_by_those_that_yield_or_hand_over() {
    isolated(procs(1), || {
        let compute = || {
            let start = Instant::now();
            while start.elapsed() < ms(60) {
                (0..10_000).for_each(|step| _ = black_box(step));
                gosched::preempt_point();
            }
        };
        beside(3, Priority::Normal, yield_now, compute);
        let done = AtomicBool::new(false);
        scope(|s| {
            s.go(|| ping_pong(|| !done.load(SeqCst)));
            compute();
            done.store(true, SeqCst);
        });
    });
}
