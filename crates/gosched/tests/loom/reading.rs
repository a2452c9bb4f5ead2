//! The reader-writer lock: a writer never meets a reader, and each sees what the other did.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::env::AtomicU64;
use crate::guarded::{Guarded, beside};
use crate::model;
use crate::readers::{AfterRead, EarlierReaders, ReadRecord, Readers};

const NAME: u64 = 5;
const OTHER_NAME: u64 = 6;

/// A lock, and the record of its one reader.
#[derive(Default)]
struct Lock {
    readers: Readers,
    record: ReadRecord,
}

impl Lock {
    fn new(is_biased: bool) -> Arc<Guarded<Lock>> {
        let lock = Guarded::new(Lock::default());
        if is_biased {
            bias(&lock.readers);
        }
        lock
    }

    fn enter(&self) -> bool {
        self.readers.try_enter_biased(|| NAME, &self.record)
            || self.readers.try_enter(NAME, Some(&self.record), |_| false)
    }

    /// Returns true if the writer must be woken.
    fn leave(&self) -> bool {
        self.readers.leave(Some(&self.record)) == AfterRead::WakeWriter
    }

    /// Returns true if readers remain.
    fn exclude(&self) -> bool {
        self.readers.exclude(|| NAME, || std::iter::once(&self.record)) == EarlierReaders::Remain
    }
}

/// Ends a long streak of reads.
fn bias(readers: &Readers) {
    assert!(readers.try_enter(NAME, None, |_| true));
    readers.leave(None);
}

/// Reads if no writer is in the way. Returns true if the writer must be woken.
fn try_read(lock: &Guarded<Lock>) -> bool {
    if !lock.enter() {
        return false;
    }
    lock.read();
    lock.leave()
}

/// Writes if no reader is in the way, and leaves new readers shut out. Returns true if it wrote.
fn try_write(lock: &Guarded<Lock>) -> bool {
    let is_free = !lock.exclude() || !lock.readers.has_readers();
    if is_free {
        lock.write();
    }
    is_free
}

/// A writer ends with one of these, by whether readers have queued.
const ADMISSIONS: [fn(&Readers); 2] = [|readers| assert!(readers.try_admit(0)), |readers| readers.admit(0)];

#[test]
fn a_writer_shuts_out_a_reader_or_is_told_when_it_leaves() {
    for (is_biased, admit) in ADMISSIONS.into_iter().flat_map(|admit| [(false, admit), (true, admit)]) {
        model(move || {
            let lock = Lock::new(is_biased);
            let reader = beside(&lock, try_read);
            let has_written = try_write(&lock);
            if has_written {
                admit(&lock.readers);
            }
            assert!(reader.join().unwrap() || has_written);
            assert!(!lock.readers.has_readers() && lock.record.is_empty());
        });
    }
}

#[test]
fn a_writer_races_a_reader_that_is_leaving() {
    for is_biased in [false, true] {
        model(move || {
            let lock = Lock::new(is_biased);
            assert!(lock.enter());
            let writer = beside(&lock, try_write);
            lock.read();
            let wakes_writer = lock.leave();
            assert!(writer.join().unwrap() || wakes_writer);
        });
    }
}

#[test]
fn a_slow_reader_races_a_write_and_a_new_bias_and_the_next_writer() {
    model(|| {
        let lock = Lock::new(true);
        let reader = beside(&lock, try_read);
        if try_write(&lock) {
            lock.readers.admit(0);
            bias(&lock.readers);
            try_write(&lock);
        }
        reader.join().unwrap();
        assert!(!lock.readers.has_readers() && lock.record.is_empty());
    });
}

#[test]
fn a_writer_sees_a_read_whose_record_has_gone_on_to_another_lock() {
    for is_other_biased in [false, true] {
        model(move || {
            let lock = Lock::new(true);
            let other = Readers::default();
            if is_other_biased {
                bias(&other);
            }
            assert!(lock.enter());
            let writer = beside(&lock, try_write);
            lock.read();
            lock.leave();
            if !other.try_enter_biased(|| OTHER_NAME, &lock.record) {
                assert!(other.try_enter(OTHER_NAME, Some(&lock.record), |_| false));
            }
            other.leave(Some(&lock.record));
            writer.join().unwrap();
        });
    }
}

/// Loom never swaps two threads' updates of the count, as a processor may. So this checks the order that rules that out.
#[test]
fn a_reader_takes_back_its_count_only_after_the_writer_has_added_it() {
    model(|| {
        let lock = Lock::new(true);
        assert!(lock.enter());
        let reader = beside(&lock, |lock| {
            if lock.leave() {
                lock.read();
            }
        });
        // After the heavy fence, which would publish it.
        let records = || {
            lock.write();
            std::iter::once(&lock.record)
        };
        lock.readers.exclude(|| NAME, records);
        reader.join().unwrap();
    });
}

#[test]
fn a_reader_that_finds_the_lock_biased_finds_it_named() {
    model(|| {
        let lock = Lock::new(false);
        let name = Arc::new(AtomicU64::new(0));
        let reader = beside(&lock, {
            let name = name.clone();
            move |lock| {
                if lock.readers.try_enter_biased(|| name.load(Relaxed), &lock.record) {
                    assert_eq!(lock.record.lock_name(), Some(NAME));
                }
            }
        });
        name.store(NAME, Relaxed);
        bias(&lock.readers);
        reader.join().unwrap();
    });
}

#[test]
fn a_writer_that_is_leaving_sees_a_queued_reader() {
    model(|| {
        let lock = Lock::new(false);
        assert!(!lock.exclude());
        let reader = beside(&lock, |lock| lock.readers.try_queue_reader());
        assert_ne!(lock.readers.try_admit(0), reader.join().unwrap());
    });
}
