//! The locks' protocols: a mutex loses no waiter, and a writer never meets a reader.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::model;
use crate::ownership::Ownership;
use crate::readers::{Readers, Slot};

/// A protocol, and what it guards. Loom fails on a race for that.
#[derive(Default)]
struct Guarded<P>(P, UnsafeCell<usize>);

// SAFETY: it is what the models check.
unsafe impl<P> Sync for Guarded<P> {}

impl<P> Guarded<P> {
    fn read(&self) -> usize {
        // SAFETY: as above.
        self.1.with(|value| unsafe { *value })
    }

    fn write(&self) {
        // SAFETY: as above.
        self.1.with_mut(|value| unsafe { *value += 1 });
    }
}

#[test]
fn a_waiter_takes_the_mutex_or_its_release_finds_it_watched() {
    for was_contended in [false, true] {
        model(move || {
            let mutex = Arc::new(Guarded::<Ownership>::default());
            was_contended.then(|| mutex.0.prepare_to_watch());
            assert!(mutex.0.try_acquire(1));
            let waiter = thread::spawn({
                let mutex = mutex.clone();
                move || {
                    mutex.0.prepare_to_watch();
                    mutex.0.acquire_or_watch(2).then(|| mutex.write()).is_some()
                }
            });
            mutex.write();
            let wakes = mutex.0.release() && mutex.0.is_watched();
            assert!(waiter.join().unwrap() || wakes);
        });
    }
}

const NAME: u64 = 5;

#[test]
fn a_writer_shuts_out_a_reader_or_is_told_when_it_leaves() {
    for is_biased in [false, true] {
        model(move || {
            let lock = Arc::new(Guarded::<(Readers, Slot)>::default());
            let (readers, slot) = &lock.0;
            assert!(readers.try_enter(NAME, None, |_| is_biased) && !readers.leave(None));
            let reader = thread::spawn({
                let lock = lock.clone();
                move || {
                    let (readers, slot) = &lock.0;
                    let entered =
                        readers.try_enter_biased(|| NAME, slot) || readers.try_enter(NAME, Some(slot), |_| false);
                    entered && (lock.read(), readers.leave(Some(slot))).1
                }
            });
            let must_wait = readers.bar(|| NAME, || std::iter::once(slot));
            if !must_wait {
                lock.write();
                assert!(readers.try_admit(0));
            }
            assert!(reader.join().unwrap() || !must_wait);
            assert!(!readers.has_readers() && slot.is_empty());
        });
    }
}

#[test]
fn a_writer_that_is_leaving_sees_a_queued_reader() {
    model(|| {
        let readers = Arc::new(Readers::default());
        assert!(!readers.bar(|| NAME, std::iter::empty));
        let reader = thread::spawn({
            let readers = readers.clone();
            move || readers.queue_reader()
        });
        assert_ne!(readers.try_admit(0), reader.join().unwrap());
    });
}
