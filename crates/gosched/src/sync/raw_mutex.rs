//! A mutex with no value and no poisoning.
//!
//! A release frees the lock and wakes one waiter, which then competes with newcomers: they are already running, so
//! this keeps the lock busy. A waiter that loses after it has waited for a millisecond is handed the lock by the next
//! release.

use std::panic::resume_unwind;
use std::time::Duration;

use super::policy::mutex_spin::spin;
use crate::sched::sim::scheduling_point;
use crate::sched::{Lock, Priority, Section, Wait, WaitReason};
use crate::sys::clock::Time;
use crate::waitgraph::queue::{Answer, Entry, Queue, Request};
use crate::waitgraph::{Local, LockState, Participant, Payload, Target, Token};

/// How long a waiter may be overtaken by newcomers. Fairness needs a bound, and this one is Go's.
const STARVATION: Duration = Duration::from_millis(1);

pub(super) struct RawMutex {
    state: LockState,
    queue: Lock<Queue>,
}

impl RawMutex {
    pub(super) const fn new() -> RawMutex {
        RawMutex { state: LockState::new(), queue: Lock::new(Queue::new()) }
    }

    /// The target of a wait for the mutex's owner.
    pub(super) fn as_target(&self) -> Target {
        self.state.as_target()
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn try_lock(&self) -> bool {
        scheduling_point();
        let locked = self.state.ownership.try_acquire(Local::get().token().0);
        if locked {
            self.state.note_site();
        }
        locked
    }

    /// A caller that `may_unwind` does so if the wait is found on a cycle.
    #[inline(always)]
    #[track_caller]
    pub(super) fn lock(&self, reason: WaitReason, may_unwind: bool) {
        if !self.try_lock() {
            self.lock_contended(reason, may_unwind);
        }
    }

    #[cold]
    #[track_caller]
    fn lock_contended(&self, reason: WaitReason, may_unwind: bool) {
        let token = Local::get().token();
        if !self.spin(token) {
            let request = Request { wait: Wait::new(reason, Time::NEVER), target: self.as_target(), may_unwind };
            if let Err(payload) = self.wait_in_queue(token, request) {
                resume_unwind(payload);
            }
        }
        self.state.note_site();
    }

    fn spin(&self, token: Token) -> bool {
        spin(|| self.state.ownership.owner() == 0 && self.state.ownership.try_acquire(token.0))
    }

    fn wait_in_queue(&self, token: Token, request: Request) -> Result<(), Payload> {
        self.state.ownership.prepare_to_wait();
        let section = Section::enter();
        let since = Time::now();
        let mut was_woken = false;
        loop {
            let is_starving = was_woken && Time::now() - since >= STARVATION;
            let mut queue = self.queue.lock(&section);
            if was_woken {
                queue.woken = None;
            }
            if self.state.ownership.acquire_before_queueing(token.0, &*queue) {
                let top = queue.top();
                drop(queue);
                if let Some(top) = top {
                    self.lend_to_owner(&section, top);
                }
                return Ok(());
            }
            let mut entry = Entry::new(token);
            entry.is_first = was_woken;
            entry.is_starving = is_starving;
            let queued = |queue: &Queue| self.state.ownership.note_queue(queue);
            let lend = |priority| self.lend_to_owner(&section, priority);
            // SAFETY: it is this lock's guard, and the target is this mutex.
            let answer = unsafe { Queue::wait(&section, (&self.queue, queue), (request, entry), queued, lend) }?;
            if answer == Answer::Granted {
                return Ok(());
            }
            was_woken = true;
        }
    }

    /// Lends `priority` to the owner. Somebody must have prepared to wait, or the owner would not look at its loans.
    #[inline]
    pub(super) fn lend_to_owner(&self, section: &Section, priority: Priority) {
        let owner = self.state.owner();
        if owner.0 != 0 {
            owner.lend(section, priority, self.address(), || self.state.owner() == owner);
        }
    }

    pub(super) fn prepare_for_loans(&self) {
        self.state.ownership.prepare_to_wait();
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// # Safety
    /// The caller must hold the mutex.
    #[inline(always)]
    pub(super) unsafe fn unlock(&self) {
        // One on each side, so that others can find it held, and can overtake whatever follows the release.
        scheduling_point();
        if self.state.ownership.release() {
            self.unlock_contended(None);
        }
        scheduling_point();
    }

    /// # Safety
    /// The caller must hold the mutex.
    #[inline]
    pub(super) unsafe fn unlock_within(&self, section: &Section) {
        if self.state.ownership.release() {
            self.unlock_contended(Some(section));
        }
    }

    #[inline(never)]
    fn unlock_contended(&self, section: Option<&Section>) {
        let is_wake_needed = self.state.ownership.is_wake_needed();
        let borrower = Local::get().participant().filter(|participant| participant.has_loans());
        if !is_wake_needed && borrower.is_none() {
            return;
        }
        match section {
            Some(section) => self.wake_and_repay(section, is_wake_needed, borrower),
            None => self.wake_and_repay(&Section::enter(), is_wake_needed, borrower),
        }
    }

    #[inline]
    fn wake_and_repay(&self, section: &Section, is_wake_needed: bool, borrower: Option<&Participant>) {
        if is_wake_needed {
            self.pass_on(section);
        }
        if let Some(borrower) = borrower {
            borrower.repay(section, self.address());
        }
    }

    /// Wakes the first waiter of a mutex that has been released.
    fn pass_on(&self, section: &Section) {
        let mut queue = self.queue.lock(section);
        let Some(next) = self.state.ownership.pass_on(&mut *queue) else { return };
        let top = queue.top();
        drop(queue);
        if let Some(top) = top.filter(|_| next.is_owner) {
            self.lend_to_owner(section, top);
        }
        next.wakeup.wake(section);
    }
}
