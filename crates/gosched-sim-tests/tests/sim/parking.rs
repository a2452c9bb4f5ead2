//! parking_lot keeps its waiters and its timers in a table that the whole process shares.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;

use gosched::sim;

use crate::replay::amid;
use crate::support::{self, Child, ms};
use crate::{Log, assert_says, failure};

macro_rules! tests_of {
    ($parking_lot:ident, $core:ident) => {
        mod $parking_lot {
            use ::$parking_lot::{Mutex, RwLock};

            use super::*;

            /// Who gets each lock depends on whether it is handed over, or free for its last holder to take again.
            fn history(seed: u64) -> String {
                sim::run(seed, || {
                    let (log, mutex, rwlock) = (Log::default(), Mutex::new(()), RwLock::new(()));
                    let work = |worker| {
                        let hold = || (sleep(ms(2)), log.note(worker));
                        (0..3).for_each(|_| drop((mutex.lock(), hold())));
                        (0..3).for_each(|_| drop((rwlock.write(), hold())));
                        (0..3).for_each(|_| drop((rwlock.upgradable_read(), hold())));
                    };
                    gosched::scope(|s| (0..4).for_each(|worker| drop(s.go(move || work(worker)))));
                    log.text()
                })
            }

            fn histories() -> Vec<String> {
                (0..20).map(history).collect()
            }

            #[test]
            fn a_seed_replays_in_a_new_process_and_in_one_that_has_run_others() {
                let child = Child::new().run(|| (0..20).rev().for_each(|seed| println!("{seed}: {}.", history(seed))));
                let child = child.assert_success();
                for (seed, history) in histories().iter().enumerate() {
                    assert_says(&child.stdout, &format!("{seed}: {history}.\n"));
                }
            }

            #[test]
            fn threads_that_crowd_the_table_change_nothing() {
                let alone = histories();
                let hold_every_bucket_in_turn = || {
                    for key in 1..64 {
                        let stay = || (sleep(ms(1) / 20), false).1;
                        // SAFETY: no lock has such an address, and the closures neither panic nor use parking_lot.
                        unsafe { $core::park(key, stay, || (), |_, _| (), $core::DEFAULT_PARK_TOKEN, None) };
                    }
                };
                assert_eq!(amid(2, hold_every_bucket_in_turn, histories), alone);
            }
        }
    };
}

tests_of!(parking_lot, parking_lot_core);
tests_of!(older_parking_lot, older_parking_lot_core);

#[test]
fn a_stripped_executable_fails_only_the_runs_that_wait_in_parking_lot() {
    let stripped = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stripped-{}", std::process::id()));
    let use_stripped_copy = |command: &mut Command| {
        if support::is_child() {
            return;
        }
        let original = std::env::current_exe().unwrap();
        assert!(Command::new("strip").arg(original).arg("-o").arg(&stripped).status().unwrap().success());
        let mut copy = Command::new(&stripped);
        copy.args(command.get_args()).env(support::IN_CHILD, "1");
        *command = copy;
    };
    let output = Child::new().prepare(use_stripped_copy).run(|| {
        let wait_in_std =
            || drop(std::sync::Condvar::new().wait_timeout(std::sync::Mutex::new(()).lock().unwrap(), ms(1)));
        sim::run(0, wait_in_std);
        let wait = || ::parking_lot::Condvar::new().wait_for(&mut ::parking_lot::Mutex::new(()).lock(), ms(1));
        assert_says(&failure(|| sim::run(0, wait)), "the executable has no symbols");
    });
    std::fs::remove_file(stripped).unwrap();
    output.assert_success();
}
