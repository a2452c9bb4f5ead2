//! A reader-writer lock with no value and no poisoning.
//!
//! Writers take turns through a mutex, the gate. Its owner shuts new readers out and waits for the old ones to leave.
//! Its release admits every reader that has queued meanwhile, so neither side can starve the other.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::raw_mutex::{RawMutex, spin};
use crate::sched::sim::scheduling_point;
use crate::sched::{G, Lock, Priority, Section, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::waitgraph::protocol::readers::{Readers, Slot};
use crate::waitgraph::queue::{Queue, Request, Ticket};
use crate::waitgraph::{Me, Party, Payload, Target};

/// Ending a bias costs a system call and a look at every party. A streak must have paid for that many times over.
const STREAK: u64 = 4096;
const STREAK_PER_PARTY: u64 = 16;

/// Finding readers takes a look at every party too, so a writer waits this long before it lends them its priority.
const PATIENCE: Duration = Duration::from_millis(1);

/// Where a reader has written down that it holds the lock, if it had room to.
pub(super) type Reading = Option<&'static Slot>;

pub(super) struct RawRwLock {
    readers: Readers,
    /// What slots call it, from its first read on. An address would not do: it moves, and is reused.
    name: AtomicU64,
    /// Readers, and the gate's owner if it waits for those before them.
    queue: Lock<Queue>,
    gate: RawMutex,
}

impl RawRwLock {
    pub(super) const fn new() -> RawRwLock {
        let readers = Readers { state: AtomicU64::new(0) };
        RawRwLock { readers, name: AtomicU64::new(0), queue: Lock::new(Queue::new()), gate: RawMutex::new() }
    }

    #[inline(always)]
    fn name(&self) -> u64 {
        match self.name.load(Relaxed) {
            0 => self.christen(),
            name => name,
        }
    }

    #[cold]
    fn christen(&self) -> u64 {
        let name = Me::get().new_name();
        self.name.compare_exchange(0, name, Relaxed, Relaxed).err().unwrap_or(name)
    }

    /// What its readers' debts are filed under, which must differ from the gate's.
    fn address(&self) -> usize {
        std::ptr::from_ref(&self.readers).addr()
    }

    #[inline(always)]
    fn spare_slot() -> Reading {
        let me = Me::get();
        me.token();
        me.party()?.spare_slot()
    }

    /// The usual case, which is small enough to inline.
    #[inline(always)]
    fn try_read_biased(&self) -> Reading {
        Me::get().first_slot().filter(|slot| self.readers.try_enter_biased(|| self.name.load(Relaxed), slot))
    }

    #[inline]
    pub(super) fn try_read(&self) -> Option<Reading> {
        scheduling_point();
        let is_long = |streak: u64| streak % STREAK == STREAK - 1 && streak >= STREAK_PER_PARTY * Party::count() as u64;
        let (slot, name) = (Self::spare_slot(), self.name());
        let is_biased = slot.is_some_and(|slot| self.readers.try_enter_biased(|| name, slot));
        (is_biased || self.readers.try_enter(name, slot, is_long)).then_some(slot)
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
            if self.wait_for_writer(wait).unwrap_or_else(|payload| resume_unwind(payload)) {
                return self.note_counted();
            }
            reading = self.try_read();
        }
    }

    /// For a reader that a writer has counted in.
    fn note_counted(&self) -> Reading {
        let slot = Self::spare_slot();
        Readers::note_counted(self.name(), slot);
        slot
    }

    /// Says whether the writer has admitted the caller.
    fn wait_for_writer(&self, wait: Wait) -> Result<bool, Payload> {
        self.gate.prepare_for_loans();
        let (token, section) = (Me::get().token(), Section::enter());
        let queue = self.queue.lock(&section);
        if !self.readers.queue_reader() {
            return Ok(false);
        }
        let request = (Request { wait, target: self.gate.as_target(), may_unwind: true }, Ticket::new(token));
        let lend = |priority| self.gate.lend_to_owner(&section, priority);
        // SAFETY: it is this lock's guard, and the target is part of this lock.
        unsafe { Queue::wait(&section, (&self.queue, queue), request, |_| (), lend) }
    }

    /// # Safety
    /// The caller must hold it through `reading`.
    #[inline(always)]
    pub(super) unsafe fn unlock_read(&self, reading: Reading) {
        scheduling_point();
        let is_last = self.readers.leave(reading);
        // Leaving ends in an atomic operation with release order, which the next load cannot pass.
        if is_last || Me::get().party().is_some_and(Party::is_indebted) {
            self.finish_reading(is_last);
        }
    }

    #[cold]
    fn finish_reading(&self, is_last: bool) {
        let debtor = Me::get().party().filter(|party| party.is_indebted());
        let section = Section::enter();
        if is_last {
            let writer = self.queue.lock(&section).claim(|ticket| ticket.is_first).map(|(wakeup, _)| wakeup);
            writer.into_iter().for_each(|writer| writer.wake(&section));
        }
        debtor.inspect(|debtor| debtor.repay(&section, self.address()));
    }

    #[inline]
    fn bar_readers(&self) -> bool {
        self.readers.bar(|| self.name(), || Party::all().flat_map(Party::slots))
    }

    #[inline]
    #[track_caller]
    pub(super) fn try_write(&self) -> bool {
        scheduling_point();
        if self.readers.has_readers() || !self.gate.try_lock() {
            return false;
        }
        let has_readers = self.bar_readers();
        if has_readers {
            // SAFETY: we hold the gate, and have barred readers.
            unsafe { self.unlock_write() };
        }
        !has_readers
    }

    #[inline]
    #[track_caller]
    pub(super) fn write(&self) {
        self.gate.lock(WaitReason::RwLockWrite, true);
        if self.bar_readers() {
            self.write_contended();
        }
    }

    #[cold]
    #[track_caller]
    fn write_contended(&self) {
        if !spin(|| !self.readers.has_readers())
            && let Err(payload) = self.wait_for_readers(Wait::new(WaitReason::RwLockWrite, Time::NEVER))
        {
            // SAFETY: we hold the gate, and have barred readers.
            unsafe { self.unlock_write() };
            resume_unwind(payload);
        }
    }

    fn wait_for_readers(&self, wait: Wait) -> Result<(), Payload> {
        let (token, name, mut lent) = (Me::get().token(), self.name(), Priority::Low);
        let mut patience = None;
        loop {
            let section = Section::enter();
            let mut ticket = Ticket::new(token);
            let owes = ticket.priority > lent && G::current().runtime().is_none_or(|runtime| runtime.has_priorities());
            let deadline = if owes { *patience.get_or_insert_with(|| Time::after(PATIENCE)) } else { Time::NEVER };
            if deadline.has_passed() {
                drop(section);
                lent = ticket.priority;
                Party::lend_to_readers(lent, self.address(), name);
                continue;
            }
            let queue = self.queue.lock(&section);
            if !self.readers.has_readers() {
                return Ok(());
            }
            ticket.is_first = true;
            let request = Request { wait: Wait { deadline, ..wait }, target: Target::Readers(name), may_unwind: true };
            // SAFETY: it is this lock's guard, and the target is a number.
            unsafe { Queue::wait(&section, (&self.queue, queue), (request, ticket), |_| (), |_| ()) }?;
        }
    }

    /// # Safety
    /// The caller must hold the gate, and have barred readers.
    #[inline]
    pub(super) unsafe fn unlock_write(&self) {
        // SAFETY: passed on to the caller.
        unsafe { self.release(0) };
    }

    /// # Safety
    /// The caller must hold it for writing.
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
            unsafe { self.gate.unlock() }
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
        unsafe { self.gate.unlock_within(&section) };
        admitted.wake(&section);
    }
}
