//! The lock on channels and run queues, which a P that is alone in using them takes with plain stores.
//!
//! `protocol::solo` has the argument, and `policy::solo` says when a solo begins. The process has one soloist at most.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicPtr;

use crossbeam_utils::CachePadded;

use super::policy::{self, Policy};
use super::protocol::solo::{Flag, Solo};
use super::{Section, Worker, idle, is_forked, note_contention};
use crate::sys::clock::Time;
use crate::sys::spin::{Backoff, SpinLock};

static SOLO: CachePadded<Solo> = CachePadded::new(Solo(AtomicPtr::new(std::ptr::null_mut())));

/// No solo begins before this. Those who begin and end them take turns by its lock.
static RESTS_UNTIL: SpinLock<Time> = SpinLock::new(Time::ZERO);

/// As [`Lock`](super::Lock), but its holder may wait for no other lock of ours.
#[repr(C)]
pub(crate) struct SoloLock<T> {
    flag: Flag,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lends the value to one thread at a time.
unsafe impl<T: Send> Sync for SoloLock<T> {}

pub(crate) struct SoloGuard<'a, T> {
    value: &'a UnsafeCell<T>,
    /// The lock's flag, or the soloist's.
    raised: &'a Flag,
}

impl<T> SoloLock<T> {
    pub(crate) fn new(value: T) -> Self {
        SoloLock { flag: Flag::default(), value: UnsafeCell::new(value) }
    }

    /// Drop the guard before parking or waking anyone.
    #[inline(always)]
    pub(crate) fn lock<'a>(&'a self, section: &'a Section) -> SoloGuard<'a, T> {
        if let Some(worker) = section.worker() {
            // SAFETY: a P outlasts any section on one of its scheduler's Ms.
            let own = unsafe { &*std::ptr::from_ref(&worker.p().solo.0) };
            if SOLO.try_enter(own, &self.flag) {
                return SoloGuard { value: &self.value, raised: own };
            }
        }
        self.lock_as_usual(|| raise_and_note_wait(&self.flag, section))
    }

    /// Takes the lock only if the worker's P is the soloist.
    #[inline(always)]
    pub(super) fn lock_as_soloist<'a>(&'a self, worker: &'a Worker) -> Option<SoloGuard<'a, T>> {
        let own = &worker.p().solo.0;
        if SOLO.try_enter(own, &self.flag) { Some(SoloGuard { value: &self.value, raised: own }) } else { None }
    }

    /// Takes the lock for a caller that is inside the runtime, and ends any solo.
    pub(super) fn lock_as_anybody(&self) -> SoloGuard<'_, T> {
        self.lock_as_usual(|| raise_after_waiting(&self.flag))
    }

    #[inline(always)]
    fn lock_as_usual(&self, wait: impl FnOnce()) -> SoloGuard<'_, T> {
        if !self.flag.try_raise() {
            wait();
        }
        if SOLO.excludes() {
            end();
        }
        SoloGuard { value: &self.value, raised: &self.flag }
    }
}

#[cold]
#[inline(never)]
fn raise_and_note_wait(flag: &Flag, section: &Section) {
    note_contention(section, || raise_after_waiting(flag));
}

#[cold]
fn raise_after_waiting(flag: &Flag) {
    let mut backoff = Backoff::for_lock();
    loop {
        backoff.wait();
        if !flag.is_raised() && flag.try_raise() {
            return;
        }
    }
}

impl<T> Deref for SoloGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for SoloGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for SoloGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.raised.lower();
    }
}

/// The flag that a P raises as the soloist.
#[derive(Default)]
pub(super) struct Seat(Flag);

impl Drop for Seat {
    fn drop(&mut self) {
        // The solo may be its own, or somebody may be looking at the flag in order to end that.
        if SOLO.excludes() {
            super::as_thread(end);
        }
    }
}

/// Begins a solo if the worker's P has earned one. It is part of every maintenance.
#[inline]
pub(super) fn consider(worker: &Worker, now: Time) {
    let p = worker.p();
    if !SOLO.is_on()
        && worker.local().tempo.suits_solo(p.progress.operations.get(), now)
        && idle::other_busy_procs(worker) == 0
        && let Some(rests_until) = RESTS_UNTIL.try_lock()
        && *rests_until <= now
    {
        Policy::Solo.count();
        // SAFETY: we hold the lock. A P never moves, and its seat ends the solo as it goes.
        unsafe { SOLO.begin(&p.solo.0) };
    }
}

#[cold]
#[inline(never)]
fn end() {
    // A forked child has no Ps, and may have been made while the soloist's flag was raised.
    if is_forked() {
        return;
    }
    let mut rests_until = RESTS_UNTIL.lock();
    let mut backoff = Backoff::default();
    // SAFETY: we hold the lock.
    unsafe { SOLO.end(|| backoff.wait()) };
    *rests_until = Time::real() + policy::solo::REST;
}
