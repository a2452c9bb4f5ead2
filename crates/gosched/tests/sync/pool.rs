use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gosched::sync::{Pool, Pooled};
use gosched::{scope, yield_now};

use crate::support::{self, on_both_back_ends, procs};

/// A pool of numbered values, and how many it has made.
fn numbering() -> (Pool<usize>, Arc<AtomicUsize>) {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    (Pool::new(move || counter.fetch_add(1, Relaxed)), made)
}

#[test]
fn values_are_reused_newest_first_and_made_when_there_are_none() {
    on_both_back_ends(procs(1), || {
        let (pool, _) = numbering();
        let first = pool.get();
        let second = pool.get();
        assert_eq!((*first, *second), (0, 1));
        drop((first, second));
        assert_eq!(Pooled::into_inner(pool.get()), 1);
        pool.put(7);
        assert_eq!([(); 3].map(|()| Pooled::into_inner(pool.get())), [7, 0, 2]);
    });
}

#[test]
fn no_value_is_lent_twice_across_runtimes_and_threads() {
    on_both_back_ends(procs(4), || {
        let (pool, made) = numbering();
        let lent = [const { AtomicUsize::new(0) }; 4096];
        let borrow = || {
            for round in 0..5000 {
                let value = pool.get();
                assert_eq!(lent[*value].fetch_add(1, Relaxed), 0);
                (round % 8 == 0).then(yield_now);
                lent[*value].fetch_sub(1, Relaxed);
            }
        };
        let borrow_in_eight = || {
            scope(|s| {
                for _ in 0..8 {
                    s.go(borrow);
                }
            })
        };
        std::thread::scope(|threads| {
            threads.spawn(borrow);
            threads.spawn(|| procs(2).build().unwrap().run(borrow_in_eight));
            borrow_in_eight();
        });
        assert!(made.load(Relaxed) < 200);
    });
}

#[test]
fn idle_values_are_dropped_and_so_are_those_of_a_dropped_pool() {
    support::run(procs(2), || {
        let witness = Arc::new(());
        let [idle, dropped] =
            [Arc::downgrade(&witness), Arc::downgrade(&witness)].map(|w| Pool::new(move || w.upgrade()));
        drop([&idle, &dropped].map(|pool| [(); 10].map(|()| pool.get())));
        assert_eq!(Arc::strong_count(&witness), 21);
        drop(dropped);
        support::eventually(|| Arc::strong_count(&witness) == 1);
        assert!(idle.get().is_some());
    });
}
