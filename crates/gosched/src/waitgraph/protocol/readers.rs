//! The readers of a reader-writer lock, and the one writer that is shutting them out.
//!
//! A reader writes the lock's name in a record of its own, which is how the deadlock detector knows of it, and normally
//! also counts itself in the lock. After a long streak of reads with no write, the lock is *biased*: the record alone
//! admits a reader, so readers share no cache line. The next writer ends that. It makes a heavy fence, looks through
//! every record in the process, and counts in the readers that it finds. A reader fills its record and then checks the
//! bias, so either the writer finds it or it finds the bias gone.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::env::{AtomicU64, heavy_fence, light_fence};

const COUNT: u64 = (1 << 31) - 1;
/// Leaves room for all that a writer may count in.
const MOST_READERS: u64 = COUNT / 2;
const WRITER: u64 = 1 << 31;
const BIASED: u64 = 1 << 32;
/// Readers wait for the writer. Set under the lock of their queue.
const QUEUED: u64 = 1 << 33;
/// One read of the streak, which takes the remaining bits and may wrap.
const READ: u64 = 1 << 34;

/// Where a reader names a lock that it holds. Only the reader fills and empties it, and a writer may mark it as counted.
#[derive(Default)]
pub(crate) struct ReadRecord(AtomicU64);

impl ReadRecord {
    const COUNTED: u64 = 1;
    /// The goroutine that filled it has ended, and its guard lives on or was forgotten.
    const ORPHANED: u64 = 2;
    const NAME_SHIFT: u32 = 2;

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// The lock that its present owner holds through it.
    pub(crate) fn lock_name(&self) -> Option<u64> {
        let value = self.0.load(Relaxed);
        (value != 0 && value & Self::ORPHANED == 0).then_some(value >> Self::NAME_SHIFT)
    }

    #[inline]
    pub(crate) fn orphan(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |value| (value != 0).then_some(value | Self::ORPHANED));
    }
}

/// What a reader that has left must do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AfterRead {
    Nothing,
    /// The reader was the last that a writer waits for.
    WakeWriter,
}

/// What a writer finds of the readers that came before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EarlierReaders {
    Gone,
    Remain,
}

#[derive(Default)]
pub(crate) struct Readers {
    /// The fields that the constants above describe. Readers and the writer all write it.
    pub(crate) state: AtomicU64,
}

impl Readers {
    /// Admits a reader through `record` alone, if the lock is biased. `name` gives the lock's, which is not zero.
    #[inline(always)]
    pub(crate) fn try_enter_biased(&self, name: impl FnOnce() -> u64, record: &ReadRecord) -> bool {
        // Acquire pairs with the release in `try_enter`, so that the name has been given.
        if self.state.load(Acquire) & BIASED == 0 {
            return false;
        }
        let value = name() << ReadRecord::NAME_SHIFT;
        // Release keeps the record's previous use before whatever a writer concludes from this one.
        record.0.store(value, Release);
        // Pairs with the heavy fence in `exclude`.
        light_fence();
        // The acquires pair with the releases in `admit` and `count_in`. If the swap fails, a writer has counted us.
        self.state.load(Acquire) & BIASED != 0 || record.0.compare_exchange(value, 0, Relaxed, Acquire).is_err()
    }

    /// Counts a reader in unless there is a writer. It biases the lock if `should_bias` accepts the streak of reads.
    ///
    /// # Panics
    /// If about a billion readers hold it.
    #[inline(always)]
    pub(crate) fn try_enter(&self, name: u64, record: Option<&ReadRecord>, should_bias: impl Fn(u64) -> bool) -> bool {
        let mut state = self.state.load(Relaxed);
        while state & WRITER == 0 {
            assert!(state & COUNT < MOST_READERS, "too many readers hold the RwLock");
            let next = state.wrapping_add(READ + 1) | if should_bias(state / READ) { BIASED } else { 0 };
            // Pairs with the release in `admit`, and with the acquires in `try_enter_biased` and `exclude`.
            match self.state.compare_exchange_weak(state, next, AcqRel, Relaxed) {
                Ok(_) => {
                    Readers::note_counted(name, record);
                    return true;
                }
                Err(changed) => state = changed,
            }
        }
        false
    }

    /// Fills the record of a reader that is already counted.
    #[inline(always)]
    pub(crate) fn note_counted(name: u64, record: Option<&ReadRecord>) {
        if let Some(record) = record {
            // Release as in `try_enter_biased`.
            record.0.store(name << ReadRecord::NAME_SHIFT | ReadRecord::COUNTED, Release);
        }
    }

    /// Lets a reader out.
    #[inline(always)]
    pub(crate) fn leave(&self, record: Option<&ReadRecord>) -> AfterRead {
        // The releases pair with the acquires in `count_in` and `has_readers`.
        match record {
            Some(record) if record.0.load(Acquire) & ReadRecord::COUNTED != 0 => record.0.store(0, Release),
            // Acquire pairs with the release in `count_in`, so that our count is there to take back.
            Some(record) if record.0.swap(0, AcqRel) & ReadRecord::COUNTED == 0 => return AfterRead::Nothing,
            _ => {}
        }
        let before = self.state.fetch_sub(1, Release);
        if before & (WRITER | COUNT) == WRITER | 1 { AfterRead::WakeWriter } else { AfterRead::Nothing }
    }

    /// Notes that a reader is about to wait. Fails if the writer has gone.
    pub(crate) fn try_queue_reader(&self) -> bool {
        self.state.fetch_update(Relaxed, Relaxed, |state| (state & WRITER != 0).then_some(state | QUEUED)).is_ok()
    }

    /// Shuts new readers out. One writer at a time may call it. `name` gives the
    /// lock's, and `records` must yield every record that exists when it is called.
    #[inline]
    pub(crate) fn exclude<'a, I: Iterator<Item = &'a ReadRecord>>(
        &self,
        name: impl Fn() -> u64,
        records: impl Fn() -> I,
    ) -> EarlierReaders {
        // Acquire pairs with the releases in `leave` and `admit`.
        let (Ok(state) | Err(state)) = self.state.fetch_update(Acquire, Relaxed, |state| Some(state & COUNT | WRITER));
        if state & BIASED == 0 {
            return if state & COUNT != 0 { EarlierReaders::Remain } else { EarlierReaders::Gone };
        }
        while !heavy_fence() {}
        let name = name();
        for record in records() {
            self.count_in(name, record);
        }
        if self.has_readers() { EarlierReaders::Remain } else { EarlierReaders::Gone }
    }

    fn count_in(&self, name: u64, record: &ReadRecord) {
        let is_uncounted = |value: u64| value & !ReadRecord::ORPHANED == name << ReadRecord::NAME_SHIFT;
        // The acquires pair with every release of the record, and the release with the acquires of its reader.
        if is_uncounted(record.0.load(Acquire)) {
            self.state.fetch_add(1, Relaxed);
            if record
                .0
                .fetch_update(Release, Acquire, |value| is_uncounted(value).then_some(value | ReadRecord::COUNTED))
                .is_err()
            {
                self.state.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Whether any readers are counted.
    #[inline]
    pub(crate) fn has_readers(&self) -> bool {
        // Acquire pairs with the release in `leave`.
        self.state.load(Acquire) & COUNT != 0
    }

    /// Ends [`exclude`](Self::exclude), and counts `readers` in. Fails if readers are queued.
    #[inline]
    pub(crate) fn try_admit(&self, readers: u64) -> bool {
        // Release as in `admit`.
        self.state
            .fetch_update(Release, Relaxed, |state| (state & QUEUED == 0).then(|| (state & COUNT) + readers))
            .is_ok()
    }

    /// As [`try_admit`](Self::try_admit), for a writer that has emptied the queue and holds its lock.
    pub(crate) fn admit(&self, readers: u64) {
        // Release pairs with the acquires in `try_enter` and `exclude`.
        let _ = self.state.fetch_update(Release, Relaxed, |state| Some((state & COUNT) + readers));
    }
}
