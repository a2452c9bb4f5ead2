use std::cell::RefCell;
use std::os::unix::process::ExitStatusExt;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::Instant;

use gosched::context::Context;
use gosched::sync::{Condvar, Group, Mutex, MutexGuard, RwLock, RwLockReadGuard, WaitGroup};
use gosched::{Builder, Deadlock, JoinHandle, OnDeadlock, chan, go, scope, sleep};

use crate::support::{self, Child, ms, procs};
use crate::{reports_of, until_parked};

/// Long enough for the detector to have looked several times.
const A_WHILE: std::time::Duration = std::time::Duration::from_millis(900);

fn named<T: Send + 'static>(name: &str, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().name(name).go(f).unwrap()
}

#[track_caller]
fn deadlock<T>(result: std::thread::Result<T>) -> Deadlock {
    *result.err().expect("it did not unwind").downcast().expect("it panicked with something else")
}

fn count(reports: &str) -> usize {
    reports.matches("gosched: deadlock").count()
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_classic_cycles_are_ended_beside_a_ticker_that_goes_on() {
    let reports = reports_of(procs(2), || {
        let ticks = leak(AtomicUsize::new(0));
        let start = Instant::now();
        go(|| {
            for _ in chan::tick(ms(1)) {
                ticks.fetch_add(1, Relaxed);
            }
        });
        let [relocked, a, b, joined] = leak([const { Mutex::new(()) }; 4]);
        let [written, read] = leak([const { RwLock::new(()) }; 2]);
        let both_hold = leak(Barrier::new(2));
        let reading = leak(Barrier::new(2));
        let reenter = || {
            let _first = (read.read(), reading.wait());
            support::eventually(|| read.try_read().is_err());
            drop(read.read());
        };
        let stuck = [
            named("relock", || drop((relocked.lock(), relocked.lock()))),
            named("write then read", || drop((written.write(), written.read()))),
            named("ab", || drop((a.lock(), both_hold.wait(), b.lock()))),
            named("ba", || drop((b.lock(), both_hold.wait(), a.lock()))),
            named("reader", reenter),
            named("writer", || drop((reading.wait(), read.write()))),
            named("joiner", || drop((joined.lock(), named("joined", || drop(joined.lock())).join()))),
        ];
        let sizes = stuck.map(|stuck| deadlock(stuck.join()).goroutines().count());
        assert_eq!(sizes, [1, 1, 2, 2, 2, 2, 2]);
        assert!(start.elapsed() < ms(10_000));
        assert!([relocked, a, b, joined].iter().all(|lock| lock.lock().is_err()) && written.write().is_err());
        assert!(read.write().is_ok());
        let so_far = ticks.load(Relaxed);
        support::eventually(|| ticks.load(Relaxed) > so_far);
    });
    for report in reports {
        assert_eq!(count(&report), 5, "{report}");
        let line_of = |code| include_str!("cycles.rs").lines().position(|line| line.contains(code)).unwrap() + 1;
        for (who, code) in [
            ("\"relock\" waits for a Mutex", "named(\"relock"),
            ("\"write then read\" waits to read an RwLock", "named(\"write then"),
            ("\"ab\" waits for a Mutex", "named(\"ab"),
            ("\"ba\", which locked it", "named(\"ba"),
            ("\"reader\" waits to read an RwLock", "drop(read.read())"),
            ("\"writer\" waits to write an RwLock", "named(\"writer"),
            ("\"joiner\" waits in a join", "named(\"joiner"),
            ("\"joined\" waits for a Mutex", "named(\"joiner"),
        ] {
            let expected = format!("{who} at {}:{}:", file!(), line_of(code));
            assert!(report.contains(&expected), "{expected}\n{report}");
        }
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn cycles_of_joins_alone_are_ended() {
    let reports = reports_of(procs(2), || {
        let (results, result) = chan::unbounded();
        for depth in [0, 3] {
            fn descend(depth: u32, root: chan::Receiver<JoinHandle<()>>) {
                if depth == 0 { root.recv().unwrap().join() } else { go(move || descend(depth - 1, root)).join() }
                    .unwrap()
            }
            let (give, root) = chan::bounded(1);
            let results = results.clone();
            give.send(go(move || results.send(catch_unwind(|| descend(depth, root))).unwrap())).unwrap();
            assert_eq!(deadlock(result.recv().unwrap()).goroutines().count(), depth as usize + 1);
        }
    });
    assert_eq!(reports.each_ref().map(|report| count(report)), [2, 2]);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_join_that_closes_a_cycle_long_after_the_other_waits_is_noticed() {
    reports_of(procs(2), || {
        let lock = leak(Mutex::new(()));
        let join_late = || {
            let _guard = lock.lock();
            let child = go(|| drop(lock.lock()));
            sleep(A_WHILE);
            child.join()
        };
        deadlock(go(join_late).join());
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn groups_are_followed_to_their_goroutines() {
    let reports = reports_of(procs(2), || {
        let [first, second] = leak([const { Mutex::new(()) }; 2]);
        let waits_for_group = go(|| {
            let _guard = first.lock();
            let group = WaitGroup::new();
            group.go(|| drop(first.lock()));
            group.wait();
        });
        let waits_for_errgroup = go(|| {
            let _guard = second.lock();
            let group = Group::new(&Context::background());
            group.go(|| second.lock().map(drop).map_err(drop));
            group.wait()
        });
        deadlock(waits_for_group.join());
        deadlock(waits_for_errgroup.join());
    });
    assert!(reports.iter().all(|report| report.matches("waits for a group").count() == 2));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn waits_that_must_not_unwind_outlast_the_cycle() {
    let reports = reports_of(procs(2), || {
        let [scoped, borrowed, relocked, other, dropped, wanted] = leak([const { Mutex::new(0) }; 6]);
        let scope_waits = go(|| {
            let _guard = scoped.lock();
            scope(|s| drop(s.go(|| deadlock(catch_unwind(|| drop(scoped.lock()))))));
        });
        let run_waits = go(|| {
            let _guard = borrowed.lock();
            procs(1).build().unwrap().run(|| drop(deadlock(catch_unwind(|| drop(borrowed.lock())))));
        });

        let condvar = leak(Condvar::new());
        let relocks = go(|| {
            let _other = other.lock();
            assert_eq!(*condvar.wait(relocked.lock().unwrap()).unwrap_err().into_inner(), 1);
        });
        until_parked(relocks.id());
        let notifies = go(|| {
            let mut guard = relocked.lock().unwrap();
            *guard = 1;
            condvar.notify_one();
            drop(other.lock());
        });

        struct LocksWhenDropped(&'static Mutex<u32>);
        impl Drop for LocksWhenDropped {
            fn drop(&mut self) {
                assert!(self.0.lock().is_err());
            }
        }
        let both_hold = leak(Barrier::new(2));
        let panics = go(|| {
            let _guard = wanted.lock();
            let _late = LocksWhenDropped(dropped);
            let _ = both_hold.wait();
            panic!("its own");
        });
        let opposes = go(|| drop((dropped.lock(), both_hold.wait(), wanted.lock())));

        for survivor in [scope_waits, run_waits, relocks] {
            survivor.join().unwrap();
        }
        for victim in [notifies, opposes] {
            drop(deadlock(victim.join()));
        }
        assert_eq!(panics.join().unwrap_err().downcast_ref(), Some(&"its own"));
    });
    assert!(reports.iter().all(|report| count(report) == 4 && report.matches("It keeps waiting").count() == 4));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_cycle_may_span_runtimes_and_plain_threads() {
    let reports = reports_of(procs(1), || {
        let locks = leak([const { Mutex::new(()) }; 3]);
        let all_hold = leak(Barrier::new(3));
        let take = move |n: usize| move || drop((locks[n].lock(), all_hold.wait(), locks[(n + 1) % 3].lock()));
        let thread = std::thread::Builder::new().name("plain".into()).spawn(take(0)).unwrap();
        let here = go(take(1));
        let there = procs(1).build().unwrap().go(take(2));
        let mut ids = [here.id(), there.id()];
        let mut named: Vec<_> = deadlock(thread.join()).goroutines().collect();
        for stuck in [here, there] {
            drop(deadlock(stuck.join()));
        }
        ids.sort();
        named.sort();
        assert_eq!(named, ids);
    });
    assert!(reports.iter().all(|report| report.contains("\"plain\" waits for a Mutex")));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_cycle_of_ten_thousand_is_found_in_linear_time() {
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        support::run(procs(2), || {
            const LENGTH: usize = 10_000;
            let locks = leak(Vec::from_iter((0..LENGTH).map(Mutex::new)));
            let all_hold = leak(Barrier::new(LENGTH + 1));
            let take = |n: usize| go(move || drop((locks[n].lock(), all_hold.wait(), locks[(n + 1) % LENGTH].lock())));
            let ring: Vec<_> = (0..LENGTH).map(take).collect();
            all_hold.wait();
            let start = Instant::now();
            let found: Vec<_> = ring.into_iter().map(|stuck| deadlock(stuck.join())).collect();
            assert!(start.elapsed() < ms(20_000));
            assert_eq!(found[0].goroutines().count(), LENGTH);
        })
    });
    assert_eq!(count(&child.assert_success().stderr), 1);
}

#[test]
fn the_policy_can_abort_or_only_report() {
    for policy in ["abort", "report"] {
        let output = Child::new().env("POLICY", policy).run(|| {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
            let aborts = std::env::var("POLICY").unwrap() == "abort";
            let aborting = if cfg!(panic = "abort") { OnDeadlock::Unwind } else { OnDeadlock::Abort };
            let runtime = procs(1).on_deadlock(if aborts { aborting } else { OnDeadlock::Report });
            support::run(runtime, move || {
                let lock = leak(Mutex::new(()));
                let stuck = go(|| drop((lock.lock(), lock.lock())));
                // Each new wait makes the detector look again.
                for _ in 0..if aborts { 300 } else { 20 } {
                    go(|| drop(lock.lock()));
                    sleep(ms(100));
                }
                // It may still be looking up the names for its report.
                support::eventually(|| support::threads_named("gosched-cycles").is_empty());
                assert!(!stuck.is_finished());
            });
        });
        assert_eq!(count(&output.stderr), 1, "{}", output.stderr);
        assert!(!output.stderr.contains("It unwinds"), "{}", output.stderr);
        assert_eq!(output.status.signal(), (policy == "abort").then_some(libc::SIGABRT));
        assert!(policy == "abort" || output.status.success());
    }
}

#[test]
fn waits_that_may_yet_end_are_not_reported() {
    let reports = reports_of(procs(2), || {
        let lock = leak(Mutex::new(()));
        let timed = leak(Mutex::new(()));
        let condvar = leak(Condvar::new());
        let group = WaitGroup::new();
        let held = leak(Barrier::new(4));
        group.add(1);
        let counted = group.clone();
        let waits = [
            // Whoever will call `done` is unknown, so holding the lock while waiting for it proves nothing.
            go(move || drop((lock.lock(), held.wait(), group.wait()))),
            go(|| drop((held.wait(), lock.lock()))),
            go(|| {
                drop((timed.lock(), held.wait(), condvar.wait_timeout(Mutex::new(()).lock().unwrap(), A_WHILE).is_ok()))
            }),
            go(|| drop((held.wait(), timed.lock(), condvar.notify_all()))),
        ];
        sleep(A_WHILE);
        counted.done();
        for wait in waits {
            wait.join().unwrap();
        }
    });
    assert_eq!(reports, ["", ""]);
}

#[test]
fn guards_that_outlive_their_goroutine_accuse_nobody() {
    type Kept = (MutexGuard<'static, ()>, RwLockReadGuard<'static, ()>);
    thread_local!(static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) });
    let reports = reports_of(procs(1), || {
        let kept = leak(Mutex::new(()));
        let read = leak(RwLock::new(()));
        let forgotten = leak(Mutex::new(()));
        let wanted = leak(RwLock::new(()));
        let left = leak(Barrier::new(4));
        go(|| drop((wanted.read(), left.wait(), kept.lock())));
        go(|| drop((wanted.read(), left.wait(), read.write())));
        go(|| drop((wanted.read(), left.wait(), forgotten.lock())));
        sleep(ms(20));
        let leave_guards = || {
            KEPT.set(Some((kept.lock().unwrap(), read.read().unwrap())));
            std::mem::forget(forgotten.lock());
        };
        go(leave_guards).join().unwrap();
        // This one takes over the slot and its record, and waits for those that wait for the old guards.
        go(|| drop((left.wait(), wanted.write())));

        // A new lock at the address of one whose read guard was forgotten.
        let mut reused = RwLock::new(());
        std::mem::forget(reused.read());
        reused = RwLock::new(());
        let reading = Barrier::new(2);
        scope(|s| {
            s.go(|| drop((reused.read(), reading.wait(), sleep(A_WHILE))));
            s.go(|| drop((reading.wait(), reused.write())));
        });
    });
    assert_eq!(reports, ["", ""]);
}

#[test]
fn heavy_traffic_in_a_safe_order_is_never_reported() {
    let reports = reports_of(procs(4), || {
        let locks = Arc::new([const { (Mutex::new(()), RwLock::new(())) }; 4]);
        let group = WaitGroup::new();
        let until = Instant::now() + A_WHILE;
        for seed in 0..24 {
            let locks = locks.clone();
            let mut rng = fastrand::Rng::with_seed(seed);
            group.go(move || {
                while Instant::now() < until {
                    let _guards = locks.each_ref().map(|(mutex, rwlock)| match rng.u8(..5) {
                        0 => (Some(mutex.lock().unwrap()), None, None),
                        1 => (None, Some(rwlock.write().unwrap()), None),
                        2 => (None, None, Some(rwlock.read().unwrap())),
                        _ => (None, None, None),
                    });
                    go(gosched::yield_now).join().unwrap();
                }
            });
        }
        group.wait();
    });
    assert_eq!(reports, ["", ""]);
}
