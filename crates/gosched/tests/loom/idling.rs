//! The wake-up protocol: work is never left queued with a P idle and nobody searching.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::Mutex;
use loom::thread;

use crate::env::{AtomicBool, AtomicUsize};
use crate::model;
use crate::searchers::{Queued, Searchers};

const PROCS: usize = 2;

/// The queues are one relaxed flag, so that all ordering has to come from the protocol.
struct World {
    searchers: Searchers,
    idle_lock: Mutex<()>,
    queued: Queued,
    has_work: AtomicBool,
    /// How many of the Ps may be in use.
    width: AtomicUsize,
}

impl World {
    fn wake_one(&self) {
        if self.searchers.counts().busy(PROCS) >= self.width.load(Relaxed) {
            return;
        }
        let _idle = self.idle_lock.lock().unwrap();
        if self.searchers.counts().need_searcher(Queued::Globally) {
            self.searchers.remove_idle();
            self.searchers.add_searcher();
        }
    }

    fn submit(&self) {
        self.has_work.store(true, Relaxed);
        if self.searchers.announce(self.queued) {
            self.wake_one();
        }
    }

    fn last_look(&self) {
        if self.searchers.last_look(|queued| queued == self.queued && self.has_work.load(Relaxed)) {
            self.wake_one();
        }
    }

    fn go_idle(&self, was_searching: bool) {
        let idle = self.idle_lock.lock().unwrap();
        if was_searching {
            self.searchers.remove_searcher();
        }
        self.searchers.add_idle();
        drop(idle);
        self.last_look();
    }
}

/// Races a submitter against `others`, none of which takes the work. Someone must be left searching for it.
fn check(idle: usize, searching: usize, others: &'static [fn(&World)]) {
    check_at_width(usize::MAX, idle, searching, others);
}

fn check_at_width(width: usize, idle: usize, searching: usize, others: &'static [fn(&World)]) {
    for queued in [Queued::Locally, Queued::Globally] {
        model(move || {
            let searchers = Searchers::new();
            let has_work = AtomicBool::new(false);
            for _ in 0..idle {
                searchers.add_idle();
            }
            for _ in 0..searching {
                searchers.add_searcher();
            }
            let world = Arc::new(World {
                searchers,
                idle_lock: Mutex::new(()),
                queued,
                has_work,
                width: AtomicUsize::new(width),
            });
            let spawn = |(&other, world): (&fn(&World), Arc<World>)| thread::spawn(move || other(&world));
            let others: Vec<_> = others.iter().zip(std::iter::repeat(world.clone())).map(spawn).collect();
            world.submit();
            for other in others {
                other.join().unwrap();
            }
            assert_eq!(world.searchers.counts().searching(), 1, "a wake-up was lost, or made twice");
        });
    }
}

#[test]
fn a_searcher_gives_up() {
    check(0, 1, &[|world| world.go_idle(true)]);
}

#[test]
fn a_p_goes_idle_without_having_searched() {
    check(0, 0, &[|world| world.go_idle(false)]);
}

#[test]
fn a_searcher_finds_other_work() {
    check(
        1,
        1,
        &[|world| {
            world.searchers.remove_searcher();
            world.last_look()
        }],
    );
}

#[test]
fn two_searchers_stop_at_once() {
    check(
        0,
        2,
        &[
            |world| world.go_idle(true),
            |world| {
                world.searchers.remove_searcher();
                world.last_look()
            },
        ],
    );
}

#[test]
fn a_searcher_naps_and_wakes_without_its_p() {
    check(
        0,
        1,
        &[|world| {
            world.searchers.add_napper();
            world.go_idle(true);
            world.searchers.remove_napper();
            world.last_look();
        }],
    );
}

#[test]
fn two_submitters_wake_one_one_searcher() {
    check(2, 0, &[World::submit]);
}

#[test]
fn the_only_p_that_may_be_used_goes_idle() {
    check_at_width(1, 1, 0, &[|world| world.go_idle(false)]);
}

#[test]
fn two_ps_step_down_at_once() {
    check_at_width(1, 0, 0, &[|world| world.go_idle(false), |world| world.go_idle(false)]);
}

#[test]
fn the_monitor_lifts_a_limit() {
    check_at_width(
        1,
        1,
        0,
        &[|world| {
            world.width.store(usize::MAX, Relaxed);
            world.last_look()
        }],
    );
}
