//! A mutex with no value and no poisoning.
//!
//! A release frees the lock and wakes one waiter, which then competes with newcomers: they are already running, so
//! this keeps the lock busy. A waiter that loses after it has waited for a millisecond is handed the lock by the next
//! release.

use std::panic::{Location, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::time::Duration;

use crate::sched::sim::scheduling_point;
use crate::sched::{Lock, Priority, Section, Wait, WaitReason, Wakeup, own_proc_load};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::protocol::ownership::{Line, Ownership};
use crate::waitgraph::queue::{Queue, Request, Ticket};
use crate::waitgraph::{Me, Payload, Target, Token};

const STARVATION: Duration = Duration::from_millis(1);

pub(crate) struct RawMutex {
    ownership: Ownership,
    /// For reports.
    locked_at: AtomicPtr<Location<'static>>,
    queue: Lock<Queue>,
}

/// Tries `attempt` a few times, further and further apart, unless the CPU has something better to do.
#[inline]
pub(super) fn spin(mut attempt: impl FnMut() -> bool) -> bool {
    let rounds = match own_proc_load(&Section::enter()) {
        Some(load) if load.procs == 1 => 0,
        Some(load) if load.queued > 0 => 1,
        _ => 4,
    };
    (0..rounds).any(|round| {
        (0..8 << round).for_each(|_| std::hint::spin_loop());
        attempt()
    })
}

impl Line for Queue {
    type Wakeup = Wakeup;

    const IN_TRANSIT: u64 = Token::ANONYMOUS.0;

    /// A waiter that is already awake will see to the rest.
    #[inline]
    fn needs_wakeup(&self) -> bool {
        self.front().is_some_and(|front| front.is_starving || self.woken < self.top())
    }

    #[inline]
    fn must_hand_over(&self) -> bool {
        // One that needs a loan to run at all can get that only as the owner.
        self.front().zip(self.top()).is_some_and(|(front, top)| front.is_starving || front.token.is_outranked_by(top))
    }

    #[inline]
    fn claim_next(&mut self, is_granted: bool) -> Option<(Wakeup, u64)> {
        let (wakeup, ticket) = self.claim(|_| true)?;
        ticket.is_granted.set(is_granted);
        let Ticket { token, priority, .. } = *ticket;
        if !is_granted {
            self.woken = Some(priority);
        }
        Some((wakeup, token.0))
    }
}

impl RawMutex {
    pub(super) const fn new() -> RawMutex {
        let ownership = Ownership {
            owner: AtomicU64::new(0),
            contended: AtomicBool::new(false),
            prepared: AtomicBool::new(false),
            watched: AtomicBool::new(false),
        };
        RawMutex { ownership, locked_at: AtomicPtr::new(std::ptr::null_mut()), queue: Lock::new(Queue::new()) }
    }

    pub(crate) fn owner(&self) -> Token {
        Token(self.ownership.owner())
    }

    pub(crate) fn locked_at(&self) -> &'static Location<'static> {
        // SAFETY: it only ever holds static locations.
        unsafe { self.locked_at.load(Relaxed).as_ref() }.unwrap_or(Location::caller())
    }

    /// A wait for its owner. It must not outlive the mutex.
    pub(super) fn as_target(&self) -> Target {
        // SAFETY: as above.
        Target::Owner(unsafe { Ref::new(NonNull::from(self)) })
    }

    #[inline(always)]
    #[track_caller]
    fn note_site(&self) {
        self.locked_at.store(std::ptr::from_ref(Location::caller()).cast_mut(), Relaxed);
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn try_lock(&self) -> bool {
        scheduling_point();
        let locked = self.ownership.try_acquire(Me::get().token().0);
        if locked {
            self.note_site();
        }
        locked
    }

    /// If it `may_unwind`, it does so when the wait is found on a cycle.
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
        let token = Me::get().token();
        if !self.spin(token) {
            let request = Request { wait: Wait::new(reason, Time::NEVER), target: self.as_target(), may_unwind };
            self.wait_in_line(token, request).unwrap_or_else(|payload| resume_unwind(payload));
        }
        self.note_site();
    }

    fn spin(&self, token: Token) -> bool {
        spin(|| self.ownership.owner() == 0 && self.ownership.try_acquire(token.0))
    }

    fn wait_in_line(&self, token: Token, request: Request) -> Result<(), Payload> {
        self.ownership.prepare_to_watch();
        let (section, since, mut was_woken) = (Section::enter(), Time::now(), false);
        loop {
            let is_starving = was_woken && Time::now() - since >= STARVATION;
            let mut queue = self.queue.lock(&section);
            if was_woken {
                queue.woken = None;
            }
            if self.ownership.acquire_in_line(token.0, &*queue) {
                let top = queue.top();
                drop(queue);
                top.inspect(|&top| self.lend_to_owner(&section, top));
                return Ok(());
            }
            let mut ticket = Ticket::new(token);
            (ticket.is_first, ticket.is_starving) = (was_woken, is_starving);
            let queued = |queue: &Queue| self.ownership.note_line(queue);
            let lend = |priority| self.lend_to_owner(&section, priority);
            // SAFETY: it is this lock's guard, and the target is this mutex.
            if unsafe { Queue::wait(&section, (&self.queue, queue), (request, ticket), queued, lend) }? {
                return Ok(());
            }
            was_woken = true;
        }
    }

    /// Somebody must have prepared to watch it, or the owner would not look at its debts.
    #[inline]
    pub(super) fn lend_to_owner(&self, section: &Section, priority: Priority) {
        let owner = self.owner();
        if owner.0 != 0 {
            owner.lend(section, priority, self.address(), || self.owner() == owner);
        }
    }

    pub(super) fn prepare_for_loans(&self) {
        self.ownership.prepare_to_watch();
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// # Safety
    /// The caller must hold it.
    #[inline(always)]
    pub(super) unsafe fn unlock(&self) {
        // One on each side, so that others can find it held, and can overtake whatever follows the release.
        scheduling_point();
        if self.ownership.release() {
            self.unlock_contended(None);
        }
        scheduling_point();
    }

    /// # Safety
    /// The caller must hold it.
    #[inline]
    pub(super) unsafe fn unlock_within(&self, section: &Section) {
        if self.ownership.release() {
            self.unlock_contended(Some(section));
        }
    }

    #[inline(never)]
    fn unlock_contended(&self, section: Option<&Section>) {
        let is_watched = self.ownership.is_watched();
        let debtor = Me::get().party().filter(|party| party.is_indebted());
        let settle = |section: &Section| {
            if is_watched {
                self.pass_on(section);
            }
            debtor.inspect(|debtor| debtor.repay(section, self.address()));
        };
        if is_watched || debtor.is_some() {
            section.map_or_else(|| settle(&Section::enter()), settle);
        }
    }

    /// Wakes the first waiter of a mutex that has been released.
    fn pass_on(&self, section: &Section) {
        let mut queue = self.queue.lock(section);
        let Some(next) = self.ownership.pass_on(&mut *queue) else { return };
        let top = queue.top();
        drop(queue);
        if let Some(top) = top.filter(|_| next.is_owner) {
            self.lend_to_owner(section, top);
        }
        next.wakeup.wake(section);
    }
}
