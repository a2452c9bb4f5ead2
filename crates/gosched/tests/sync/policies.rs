//! The locks' heuristics. Each test skips itself if its policy is off.

use gosched::metrics::{self, PolicySnapshot};
use gosched::scope;
use gosched::sync::{Mutex, RwLock};

use crate::support::{isolated, procs};
use crate::until_parked;

fn policy(name: &str) -> PolicySnapshot {
    metrics::snapshot().policies.into_iter().find(|policy| policy.name == name).unwrap()
}

#[test]
fn mutex_spin_acts_only_when_the_lock_is_taken() {
    isolated(procs(2), || {
        if !policy("mutex_spin").is_on {
            return;
        }
        let mutex = Mutex::new(());
        let before = policy("mutex_spin").uses;
        let held = mutex.lock().unwrap();
        assert_eq!(policy("mutex_spin").uses, before);
        scope(|s| {
            until_parked(s.go(|| drop(mutex.lock())).id());
            drop(held);
        });
        assert_eq!(policy("mutex_spin").uses, before + 1);
    });
}

#[test]
fn read_bias_acts_once_in_a_long_streak_and_never_between_frequent_writes() {
    isolated(procs(1), || {
        if !policy("read_bias").is_on {
            return;
        }
        let lock = RwLock::new(());
        let read = |times| {
            for _ in 0..times {
                drop(lock.read());
            }
        };
        let before = policy("read_bias").uses;
        for _ in 0..100 {
            read(100);
            drop(lock.write());
        }
        assert_eq!(policy("read_bias").uses, before);
        read(20_000);
        assert!((1..4).contains(&(policy("read_bias").uses - before)));
    });
}
