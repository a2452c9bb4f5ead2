//! A reader-writer lock with no value and no poisoning.
//!
//! Writers take turns through a mutex, `writer`. Its owner shuts new readers out and waits for the old ones to leave.
//! Its release admits every reader that has queued meanwhile, so neither side can starve the other.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::policy::mutex_spin::spin;
use super::policy::read_bias;
use super::raw_mutex::RawMutex;
use crate::sched::sim::scheduling_point;
use crate::sched::{G, Lock, Priority, Section, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::waitgraph::protocol::readers::{AfterRead, EarlierReaders, ReadRecord, Readers};
use crate::waitgraph::queue::{Answer, Entry, Queue, Request};
use crate::waitgraph::{Local, Participant, Payload, Target};

/// Finding readers takes a look at every participant, so a writer waits this long before it lends them its priority.
/// Most readers have left by then.
const LOAN_DELAY: Duration = Duration::from_millis(1);

/// Where a reader has written down that it holds the lock, if it had room to.
pub(super) type Reading = Option<&'static ReadRecord>;

pub(super) struct RawRwLock {
    readers: Readers,
    /// What read records call the lock. Its first user writes this. An address would not do: it moves, and is reused.
    name: AtomicU64,
    /// Readers, and the writer if it waits for those before them.
    queue: Lock<Queue>,
    writer: RawMutex,
}

impl RawRwLock {
    pub(super) const fn new() -> RawRwLock {
        let readers = Readers { state: AtomicU64::new(0) };
        RawRwLock { readers, name: AtomicU64::new(0), queue: Lock::new(Queue::new()), writer: RawMutex::new() }
    }

    #[inline(always)]
    fn name(&self) -> u64 {
        match self.name.load(Relaxed) {
            0 => self.assign_name(),
            name => name,
        }
    }

    #[cold]
    fn assign_name(&self) -> u64 {
        let name = Local::get().new_name();
        self.name.compare_exchange(0, name, Relaxed, Relaxed).err().unwrap_or(name)
    }

    /// The address that names loans to the lock's readers. It must differ from the address of `writer`.
    fn address(&self) -> usize {
        std::ptr::from_ref(&self.readers).addr()
    }

    #[inline(always)]
    fn spare_record() -> Reading {
        let local = Local::get();
        local.token();
        local.participant()?.spare_record()
    }

    /// The usual case, which is small enough to inline.
    #[inline(always)]
    fn try_read_biased(&self) -> Reading {
        Local::get().first_record().filter(|record| self.readers.try_enter_biased(|| self.name.load(Relaxed), record))
    }

    #[inline]
    pub(super) fn try_read(&self) -> Option<Reading> {
        scheduling_point();
        let record = Self::spare_record();
        let name = self.name();
        let should_bias = |streak| read_bias::should_bias(streak, Participant::count);
        let is_biased = record.is_some_and(|record| self.readers.try_enter_biased(|| name, record));
        (is_biased || self.readers.try_enter(name, record, should_bias)).then_some(record)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn read(&self) -> Reading {
        match self.try_read_biased() {
            None => self.read_slowly(),
            reading => reading,
        }
    }

    #[inline(never)]
    #[track_caller]
    fn read_slowly(&self) -> Reading {
        match self.try_read() {
            Some(reading) => reading,
            None => self.read_contended(),
        }
    }

    #[cold]
    #[track_caller]
    fn read_contended(&self) -> Reading {
        let wait = Wait::new(WaitReason::RwLockRead, Time::NEVER);
        let mut reading = None;
        spin(|| {
            reading = self.try_read();
            reading.is_some()
        });
        loop {
            if let Some(reading) = reading {
                return reading;
            }
            match self.wait_for_writer(wait) {
                Ok(Answer::Granted) => return self.note_counted(),
                Ok(Answer::TryAgain) => reading = self.try_read(),
                Err(payload) => resume_unwind(payload),
            }
        }
    }

    /// Fills the record of a reader that a writer has counted in.
    fn note_counted(&self) -> Reading {
        let record = Self::spare_record();
        Readers::note_counted(self.name(), record);
        record
    }

    fn wait_for_writer(&self, wait: Wait) -> Result<Answer, Payload> {
        self.writer.prepare_for_loans();
        let token = Local::get().token();
        let section = Section::enter();
        let queue = self.queue.lock(&section);
        if !self.readers.try_queue_reader() {
            return Ok(Answer::TryAgain);
        }
        let request = (Request { wait, target: self.writer.as_target(), may_unwind: true }, Entry::new(token));
        let lend = |priority| self.writer.lend_to_owner(&section, priority);
        // SAFETY: it is this lock's guard, and the target is part of this lock.
        unsafe { Queue::wait(&section, (&self.queue, queue), request, |_| (), lend) }
    }

    /// # Safety
    /// The caller must hold the lock through `reading`.
    #[inline(always)]
    pub(super) unsafe fn unlock_read(&self, reading: Reading) {
        scheduling_point();
        let next = self.readers.leave(reading);
        // Leaving ends in an atomic operation with release order, which the next load cannot pass.
        if next == AfterRead::WakeWriter || Local::get().participant().is_some_and(Participant::has_loans) {
            self.finish_reading(next);
        }
    }

    #[cold]
    fn finish_reading(&self, next: AfterRead) {
        let borrower = Local::get().participant().filter(|participant| participant.has_loans());
        let section = Section::enter();
        if next == AfterRead::WakeWriter {
            let mut queue = self.queue.lock(&section);
            let writer = queue.claim_the_first();
            drop(queue);
            if let Some(writer) = writer {
                writer.wake(&section);
            }
        }
        if let Some(borrower) = borrower {
            borrower.repay(&section, self.address());
        }
    }

    #[inline]
    fn exclude_readers(&self) -> EarlierReaders {
        self.readers.exclude(|| self.name(), || Participant::all().flat_map(Participant::read_records))
    }

    #[inline]
    #[track_caller]
    pub(super) fn try_write(&self) -> bool {
        scheduling_point();
        if self.readers.has_readers() || !self.writer.try_lock() {
            return false;
        }
        let has_readers = self.exclude_readers() == EarlierReaders::Remain;
        if has_readers {
            // SAFETY: we hold `writer`, and have excluded readers.
            unsafe { self.unlock_write() };
        }
        !has_readers
    }

    #[inline]
    #[track_caller]
    pub(super) fn write(&self) {
        self.writer.lock(WaitReason::RwLockWrite, true);
        if self.exclude_readers() == EarlierReaders::Remain {
            self.write_contended();
        }
    }

    #[cold]
    #[track_caller]
    fn write_contended(&self) {
        if !spin(|| !self.readers.has_readers())
            && let Err(payload) = self.wait_for_readers(Wait::new(WaitReason::RwLockWrite, Time::NEVER))
        {
            // SAFETY: we hold `writer`, and have excluded readers.
            unsafe { self.unlock_write() };
            resume_unwind(payload);
        }
    }

    fn wait_for_readers(&self, wait: Wait) -> Result<(), Payload> {
        let token = Local::get().token();
        let name = self.name();
        let mut lent = Priority::Low;
        let mut lend_at = None;
        loop {
            let section = Section::enter();
            let mut entry = Entry::new(token);
            let must_lend =
                entry.priority > lent && G::current().runtime().is_none_or(|runtime| runtime.has_priorities());
            let deadline =
                if must_lend { *lend_at.get_or_insert_with(|| Time::after(LOAN_DELAY)) } else { Time::NEVER };
            if deadline.has_passed() {
                drop(section);
                lent = entry.priority;
                Participant::lend_to_readers(lent, self.address(), name);
                continue;
            }
            let queue = self.queue.lock(&section);
            if !self.readers.has_readers() {
                return Ok(());
            }
            entry.is_first = true;
            let request = Request { wait: Wait { deadline, ..wait }, target: Target::Readers(name), may_unwind: true };
            // SAFETY: it is this lock's guard, and the target is a number.
            unsafe { Queue::wait(&section, (&self.queue, queue), (request, entry), |_| (), |_| ()) }?;
        }
    }

    /// # Safety
    /// The caller must hold `writer`, and have excluded readers.
    #[inline]
    pub(super) unsafe fn unlock_write(&self) {
        // SAFETY: passed on to the caller.
        unsafe { self.release(0) };
    }

    /// # Safety
    /// The caller must hold the lock for writing.
    pub(super) unsafe fn downgrade(&self) -> Reading {
        let reading = self.note_counted();
        // SAFETY: passed on to the caller.
        unsafe { self.release(1) };
        reading
    }

    /// # Safety
    /// As for [`unlock_write`](Self::unlock_write).
    #[inline]
    unsafe fn release(&self, staying: u64) {
        if self.readers.try_admit(staying) {
            // SAFETY: passed on to the caller.
            unsafe { self.writer.unlock() }
        } else {
            // SAFETY: passed on to the caller.
            unsafe { self.release_to_queued(staying) }
        }
    }

    /// # Safety
    /// As for [`unlock_write`](Self::unlock_write).
    #[cold]
    unsafe fn release_to_queued(&self, staying: u64) {
        let section = Section::enter();
        let mut queue = self.queue.lock(&section);
        let admitted = queue.grant_all();
        self.readers.admit(staying + admitted.len() as u64);
        drop(queue);
        // SAFETY: passed on to the caller.
        unsafe { self.writer.unlock_within(&section) };
        admitted.wake(&section);
    }
}
