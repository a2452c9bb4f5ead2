//! Keeping our threads from taking a signal that the application's have all blocked.
//!
//! The kernel gives a process's signal to any thread that does not block it, and if there is no handler the process
//! dies. A program that blocks SIGTERM everywhere and takes it with `sigwait` does not know of two kinds of thread:
//!
//! - An M takes signals for the goroutines that share its scheduler's mask. While there are none, it blocks them all.
//! - A plain thread that waits in `run` is a [`StandIn`] for its main goroutine, and blocks what that blocks.
//!
//! A call that blocks a signal returns only once both have followed.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};
use std::time::Duration;

use super::remote;
use crate::sched::runtime::lifetime;
use crate::sched::{G, M, Scheduler, byte_enum, idle, is_forked, registry};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::sys::signal::Mask;
use crate::sys::spin::Backoff;
use crate::sys::thread::Tid;

/// How long a caller waits for the Ms. One may be waiting for a lock of `malloc`'s that the caller holds.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The signals that a thread brings on itself. Blocking them would only turn a handler into a crash.
pub(crate) const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// A mask without the signals that the runtime needs.
pub(super) fn for_ms(mask: Mask) -> Mask {
    let mask = mask.without(libc::SIGURG).without(libc::SIGSEGV).without(libc::SIGPROF);
    if crate::slot::guards_may_raise_sigbus() { mask.without(libc::SIGBUS) } else { mask }
}

byte_enum! {
    /// Which signal mask an M's thread has.
    enum InUse {
        /// It blocks all that it can.
        Blocking,
        Schedulers,
        /// Its pinned goroutine has changed it.
        Goroutines,
    }
}

/// An M's [`InUse`]. Only the M's own thread writes it.
pub(in crate::sched) struct MaskState(AtomicU8);

impl MaskState {
    pub(in crate::sched) fn new() -> MaskState {
        MaskState(AtomicU8::new(InUse::Blocking as u8))
    }

    #[inline]
    fn get(&self) -> InUse {
        InUse::from_byte(self.0.load(Relaxed))
    }

    fn set(&self, in_use: InUse) {
        self.0.store(in_use as u8, Relaxed);
    }
}

/// The mask that a scheduler's goroutines share, and what tells whether its Ms should take signals.
pub(in crate::sched) struct SharedMask {
    mask: Mask,
    /// Set by any thread that has blocked a signal that the Ms do not. Until then they take signals regardless.
    is_contested: AtomicBool,
    /// How many goroutines have ever had a mask of their own, and how many of those no longer do. Their Ms write both.
    own_masks_begun: AtomicU64,
    own_masks_ended: AtomicU64,
}

impl SharedMask {
    pub(in crate::sched) fn of_caller() -> SharedMask {
        SharedMask {
            mask: for_ms(Mask::current()),
            is_contested: AtomicBool::new(false),
            own_masks_begun: AtomicU64::new(0),
            own_masks_ended: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(in crate::sched) fn mask(&self) -> Mask {
        self.mask
    }
}

/// Whether a scheduler's Ms should take signals. It errs towards no, which [`update_sleepers`] mends.
#[inline]
fn takes_signals(scheduler: &Scheduler) -> bool {
    let signals = &scheduler.signals;
    if !signals.is_contested.load(Relaxed) {
        return true;
    }
    // Acquire pairs with the release in `end_own_mask`.
    let ended = signals.own_masks_ended.load(Acquire);
    lifetime::goroutines(scheduler) as u64 + ended > signals.own_masks_begun.load(Relaxed)
}

/// Wakes the Ms that have the `outdated` mask, and counts them.
fn wake_to_update(scheduler: &Scheduler, outdated: InUse) -> usize {
    idle::world::disturb(scheduler, |m| m.mask.get() == outdated)
}

/// For when every P has gone idle: has the sleeping Ms catch up with goroutines that have come or gone.
pub(in crate::sched) fn update_sleepers(scheduler: &Scheduler) {
    if scheduler.signals.is_contested.load(Relaxed) {
        wake_to_update(scheduler, if takes_signals(scheduler) { InUse::Blocking } else { InUse::Schedulers });
    }
}

/// Returns once no M of this scheduler takes a signal in `blocked`, unless for a goroutine that does.
fn follow_block(scheduler: &Scheduler, blocked: Mask) {
    if for_ms(blocked).0 & !scheduler.signals.mask.0 == 0 {
        return;
    }
    scheduler.signals.is_contested.store(true, Relaxed);
    // Pairs with the fence in `update_before_sleeping`: either we see that an M takes signals, or it sees why not to.
    fence(SeqCst);
    let give_up = Time::real() + LONGEST_WAIT;
    let mut backoff = Backoff::default();
    while !takes_signals(scheduler) && wake_to_update(scheduler, InUse::Schedulers) > 0 && Time::real() < give_up {
        backoff.wait();
    }
}

/// Notes that an M's goroutine has changed the mask.
pub(super) fn begin_own_mask(m: &M) {
    m.mask.set(InUse::Goroutines);
    m.scheduler.signals.own_masks_begun.fetch_add(1, Relaxed);
}

/// Notes that an M's goroutine has put the mask back.
pub(super) fn end_own_mask(m: &M) {
    m.mask.set(InUse::Schedulers);
    // Release pairs with the acquire in `takes_signals`: a goroutine that it sees here, it sees ended if it has.
    m.scheduler.signals.own_masks_ended.fetch_add(1, Release);
}

/// For an M whose thread is exiting.
pub(in crate::sched) fn give_up_signals(m: &M) {
    Mask::ALL.apply();
    if m.mask.get() == InUse::Goroutines {
        end_own_mask(m);
    }
    m.mask.set(InUse::Blocking);
}

#[inline]
pub(in crate::sched) fn update_before_sleeping(m: &M) {
    let should_take = takes_signals(&m.scheduler);
    if should_take == (m.mask.get() == InUse::Schedulers) {
        return;
    }
    if should_take {
        m.mask.set(InUse::Schedulers);
        // Pairs with the fence in `follow_block`.
        fence(SeqCst);
        if takes_signals(&m.scheduler) {
            return m.scheduler.signals.mask.apply();
        }
    }
    block_signals(m);
}

/// For an M that is about to run a goroutine, which must find the scheduler's mask.
#[inline]
pub(in crate::sched) fn unblock_signals(m: &M) {
    if m.mask.get() == InUse::Blocking {
        m.mask.set(InUse::Schedulers);
        m.scheduler.signals.mask.apply();
    }
}

pub(in crate::sched) fn block_signals(m: &M) {
    let sent = FAULTS.into_iter().fold(for_ms(Mask::ALL), Mask::without);
    Mask(sent.0 | m.scheduler.signals.mask.0).apply();
    m.mask.set(InUse::Blocking);
}

thread_local!(static STAND_IN: Cell<Option<Ref<StandIn>>> = const { Cell::new(None) });

/// A plain thread that only waits for a main goroutine. Dropping it gives the thread its own mask back.
pub(crate) struct StandIn {
    /// None if a goroutine in a slot waits, since its thread does not wait with it.
    thread: Option<Tid>,
    /// All that the goroutine has blocked. It never shrinks, since the goroutine's own thread can take the signal.
    followed: AtomicU64,
    /// The part of that which the thread had not blocked itself.
    added: AtomicU64,
}

impl StandIn {
    pub(crate) fn new() -> StandIn {
        let thread = (!G::current().is_on_an_m()).then(Tid::current);
        StandIn { thread, followed: AtomicU64::new(0), added: AtomicU64::new(0) }
    }

    /// Calls `f`, on the main goroutine.
    pub(crate) fn stand_for<T>(&self, f: impl FnOnce() -> T) -> T {
        struct Withdraw;
        impl Drop for Withdraw {
            fn drop(&mut self) {
                STAND_IN.set(None);
            }
        }
        // SAFETY: the pointer is withdrawn before the borrow ends.
        STAND_IN.set(Some(unsafe { Ref::new(NonNull::from(self)) }));
        let _withdraw = Withdraw;
        f()
    }

    /// The thread that waits for the caller, if that is a main goroutine.
    pub(crate) fn of_caller() -> Option<Tid> {
        StandIn::with_callers(|stand_in| stand_in.thread)?
    }

    fn with_callers<R>(look: impl FnOnce(&StandIn) -> R) -> Option<R> {
        // SAFETY: the pointer is set only while the caller is inside `stand_for`, which borrows its target.
        STAND_IN.get().map(|stand_in| look(unsafe { stand_in.get() }))
    }

    fn follow_block(&self, blocked: Mask) {
        let Some(thread) = self.thread else { return };
        let blocked = for_ms(blocked).0;
        if blocked & !self.followed.fetch_or(blocked, Relaxed) == 0 {
            return;
        }
        remote::call_on(thread, |context| {
            let own = Mask::from(&context.uc_sigmask).0;
            self.added.fetch_or(blocked & !own, Relaxed);
            // SAFETY: the kernel's 64 signals are the first word of libc's larger set.
            unsafe { *(&raw mut context.uc_sigmask).cast::<u64>() = own | blocked };
        });
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let added = Mask(*self.added.get_mut());
        if added != Mask::NONE {
            added.change(libc::SIG_UNBLOCK);
        }
    }
}

/// Follows a change to the caller's own mask. The caller must be unable to leave its thread.
pub(super) fn follow_change() {
    if is_forked() {
        return;
    }
    let blocked = Mask::current();
    if blocked == Mask::NONE {
        return;
    }
    StandIn::with_callers(|stand_in| stand_in.follow_block(blocked));
    for scheduler in registry::schedulers() {
        follow_block(&scheduler, blocked);
    }
}
