//! The three priorities.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gosched::Priority::{self, High, Low, Normal};
use gosched::{Builder, chan, go, scope, sleep, yield_now};

use crate::support::{eventually, isolated, ms, on_both_back_ends, procs, threads};
use crate::{all, beside};

fn at<T: Send>(priority: Priority, f: impl FnOnce() -> T + Send) -> T {
    // Through a channel, because joining would lend it our own priority.
    let (tx, rx) = chan::bounded(1);
    scope(|s| {
        Builder::new().priority(priority).go_scoped(s, move || tx.send(f()).unwrap()).unwrap();
        rx.recv().unwrap()
    })
}

/// Ageing may reorder an attempt that the kernel holds up for 75 ms, so only a quicker one counts.
fn in_a_quick_attempt<T>(attempt: impl Fn() -> T) -> T {
    loop {
        let (start, result) = (Instant::now(), attempt());
        if start.elapsed() < ms(50) {
            return result;
        }
    }
}

#[test]
fn the_highest_runs_next_and_children_inherit() {
    isolated(procs(1).time_slice(Duration::MAX), || {
        let order = in_a_quick_attempt(|| {
            let (note, notes) = chan::unbounded();
            at(High, || {
                for priority in [Normal, Low, High, Low, High, Normal] {
                    let note = note.clone();
                    let child = move || (note.send(priority), go(move || (yield_now(), note.send(priority))));
                    Builder::new().priority(priority).go(child).unwrap();
                }
            });
            drop(note);
            sleep(ms(10));
            notes.iter().collect::<Vec<_>>()
        });
        assert_eq!(order, [[High; 4], [Normal; 4], [Low; 4]].concat());
    });
}

#[test]
fn a_goroutine_that_wakes_or_spawns_a_more_urgent_one_gives_way_at_once() {
    isolated(procs(1).time_slice(Duration::MAX), || {
        for (lower, higher) in [(Low, Normal), (Low, High), (Normal, High)] {
            let order = in_a_quick_attempt(|| {
                let (order, (wake, woken)) = (Mutex::new(Vec::new()), chan::bounded(1));
                let note = |event| order.lock().unwrap().push(event);
                at(lower, || {
                    scope(|s| {
                        let urgent = || (note("started"), woken.recv().unwrap(), note("woken"));
                        Builder::new().priority(higher).go_scoped(s, urgent).unwrap();
                        note("spawned");
                        wake.send(()).unwrap();
                        note("sent");
                    });
                });
                order.into_inner().unwrap()
            });
            assert_eq!(order, ["started", "spawned", "woken", "sent"]);
        }
    });
}

#[test]
fn a_heartbeat_does_not_queue_behind_200_spinners_and_they_still_advance() {
    isolated(procs(1), || {
        let spins = AtomicUsize::new(0);
        let (mut late, most_threads) = beside(
            200,
            Low,
            || _ = spins.fetch_add(1, Relaxed),
            || {
                at(High, || {
                    let beat = |_| (Instant::now(), sleep(ms(1))).0.elapsed();
                    ((0..200).map(beat).collect::<Vec<_>>(), threads())
                })
            },
        );
        late.sort();
        // Taking its turn among them would be two seconds a beat.
        assert!(late[100] < ms(10), "{:?}", late[100]);
        assert!(spins.load(Relaxed) > 0 && most_threads < 30, "{most_threads} threads");
    });
}

#[test]
fn a_plain_thread_wakes_an_urgent_goroutine_past_spinners_with_an_endless_slice() {
    isolated(procs(2).time_slice(Duration::MAX), || {
        let (wake, woken) = chan::bounded(0);
        std::thread::spawn(move || (0..20).for_each(|n| (std::thread::sleep(ms(2)), wake.send(n).unwrap()).1));
        assert_eq!(at(High, || beside(2, Normal, || (), || woken.iter().sum::<i32>())), 190);
    });
}

#[test]
fn lower_priorities_get_a_slice_but_not_an_equal_share() {
    isolated(procs(1), || {
        let turns = [const { AtomicUsize::new(0) }; 3];
        let (turns, of) = (&turns, |priority: Priority| turns[priority as usize].load(Relaxed));
        let step = |priority| move || (turns[priority as usize].fetch_add(1, Relaxed), yield_now()).1;
        let [low, normal, high] = at(High, || {
            beside(20, Low, step(Low), || {
                beside(20, Normal, step(Normal), || {
                    beside(2, High, step(High), || {
                        for _ in 0..5 {
                            let before = [of(Low), of(Normal)];
                            eventually(|| of(Low) > before[0] && of(Normal) > before[1]);
                        }
                        [Low, Normal, High].map(of)
                    })
                })
            })
        });
        assert!(high > low && high > normal, "{low}, {normal} and {high} turns");
    });
}

#[test]
fn joining_lends_priority() {
    isolated(procs(1), || {
        let normal_turns = AtomicUsize::new(0);
        at(High, || {
            beside(
                3,
                Normal,
                || (normal_turns.fetch_add(1, SeqCst), yield_now()).1,
                || {
                    let start = Instant::now();
                    for _ in 0..100 {
                        Builder::new().priority(Low).go(|| (0..10).for_each(|_| yield_now())).unwrap().join().unwrap();
                    }
                    // By ageing alone, they would take over five seconds.
                    assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
                },
            );
        });
    });
}

#[test]
fn every_priority_is_stolen_overflows_and_survives_resizing() {
    on_both_back_ends(procs(3), || {
        let sums = all(3, |level| {
            at([Low, Normal, High][level], || {
                let work =
                    |index| (yield_now(), sleep(ms(1)), (index == 300).then(|| gosched::set_procs(2 + level)), index).3;
                all(600, work).into_iter().sum::<usize>()
            })
        });
        assert_eq!(sums, [179_700; 3]);
    });
}
