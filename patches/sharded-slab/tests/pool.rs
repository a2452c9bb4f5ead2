//! The pool's behaviour, and a model of the word that guards each entry.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;

use loom::sync::atomic;
use sharded_slab::{Clear, Pool};

#[path = "../src/state.rs"]
mod state;

/// Holds a count up until it is cleared.
#[derive(Default)]
struct Value(Option<Arc<usize>>);

impl Clear for Value {
    fn clear(&mut self) {
        self.0 = None;
    }
}

fn insert(pool: &Pool<Value>, number: &Arc<usize>) -> usize {
    pool.create_with(|value| assert!(value.0.replace(number.clone()).is_none())).unwrap()
}

#[test]
fn a_value_is_cleared_when_its_last_reader_leaves() {
    let (pool, number) = (Pool::new(), Arc::new(7));
    let key = insert(&pool, &number);
    let reader = pool.get(key).unwrap();
    assert!(pool.clear(key));
    assert!(!pool.clear(key) && pool.get(key).is_none());
    assert_eq!((reader.key(), reader.0.as_deref()), (key, Some(&7)));
    drop(reader);
    assert_eq!(Arc::strong_count(&number), 1);
}

#[test]
fn an_old_or_invented_key_finds_nothing() {
    let pool = Pool::new();
    let old = insert(&pool, &Arc::new(1));
    pool.clear(old);
    let new = insert(&pool, &Arc::new(2));
    assert_eq!(old & state::LOW_BITS, new & state::LOW_BITS);
    for key in [old, 0, new + 1, usize::MAX] {
        assert!(pool.get(key).is_none() && !pool.clear(key));
    }
    assert_eq!(pool.get(new).unwrap().0.as_deref(), Some(&2));
}

#[test]
fn entries_that_another_thread_clears_are_used_again() {
    let (pool, mut indices) = (&Pool::new(), HashSet::new());
    let (tx, rx) = mpsc::sync_channel(8);
    thread::scope(|s| {
        s.spawn(move || (0..5000).for_each(|number| tx.send((number, insert(pool, &Arc::new(number)))).unwrap()));
        for (number, key) in rx {
            assert_eq!(pool.get(key).unwrap().0.as_deref(), Some(&number));
            assert!(pool.clear(key));
            indices.insert(key & state::LOW_BITS);
        }
    });
    assert!(indices.len() <= 10);
}

#[test]
fn under_every_schedule_one_thread_recycles_an_entry_after_all_have_read_it() {
    struct Entry {
        state: state::State,
        value: loom::cell::Cell<u32>,
        recycled: AtomicUsize,
    }
    impl Entry {
        fn read_and_leave(&self) {
            assert_eq!(self.value.get(), 1);
            if self.state.leave() {
                self.recycled.fetch_add(1, Relaxed);
                self.value.set(2);
                self.state.open();
            }
        }
    }
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let entry =
            Entry { state: state::State::new(), value: loom::cell::Cell::new(0), recycled: AtomicUsize::new(0) };
        let (entry, key) = (std::rc::Rc::new(entry), state::LOW_BITS + 1);
        let threads = [state::State::enter, state::State::close].map(|admit| {
            let entry = entry.clone();
            loom::thread::spawn(move || admit(&entry.state, key).then(|| entry.read_and_leave()))
        });
        entry.value.set(1);
        assert_eq!(entry.state.open(), key);
        entry.state.close(key).then(|| entry.read_and_leave());
        threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
        assert_eq!(entry.recycled.load(Relaxed), 1);
    });
}
