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
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::Duration;

use super::protocol::claim::Latch;
use super::{G, M, MState, Runtime, registry, remote};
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
pub(super) fn for_machines(mask: Mask) -> Mask {
    mask.without(libc::SIGURG).without(libc::SIGSEGV).without(libc::SIGPROF)
}

/// Which signal mask an M's thread has. Only that thread changes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaskInUse {
    /// It blocks all that it can.
    Blocking,
    Schedulers,
    /// Its pinned goroutine has changed it.
    Goroutines,
}

/// What a scheduler needs in order to tell whether its Ms should take signals.
#[derive(Default)]
pub(super) struct Takers {
    /// Whether some thread has blocked a signal that the Ms do not. Until then they take signals regardless.
    is_contested: AtomicBool,
    /// How many goroutines have ever had a mask of their own, and how many of those in slots no longer do.
    own_masks_begun: AtomicU64,
    own_masks_ended: AtomicU64,
}

impl Runtime {
    /// Counts a goroutine that has changed its mask, or that is about to be admitted with a thread of its own.
    pub(crate) fn count_own_mask(&self) {
        self.takers.own_masks_begun.fetch_add(1, Relaxed);
        // Pairs with the acquire fence in `takes_signals`: a goroutine that it sees admitted, it sees counted here.
        fence(Release);
    }

    /// Whether its Ms should take signals. It errs towards no, which the monitor mends before it rests.
    #[inline]
    fn takes_signals(&self) -> bool {
        if !self.takers.is_contested.load(Relaxed) {
            return true;
        }
        // Acquire pairs with the releases in `M::end_own_mask` and `count_thread_ended`.
        let ended = self.takers.own_masks_ended.load(Acquire) + self.ended_outside.load(Acquire);
        let goroutines = self.goroutines() as u64;
        // Pairs with the fence in `count_own_mask`.
        fence(Acquire);
        goroutines + ended > self.takers.own_masks_begun.load(Relaxed)
    }

    /// Wakes the Ms that have the `outdated` mask, and counts them.
    fn wake_to_update_masks(&self, outdated: MaskInUse) -> usize {
        let mut woken = 0;
        let idle = self.idle.lock();
        for m in &idle.machines {
            if m.mask_in_use() == outdated && m.state() != MState::Unborn {
                // SAFETY: an M lives as long as its runtime.
                unsafe { Latch::set(&m.alarm) };
                woken += 1;
            }
        }
        drop(idle);
        if woken > 0 {
            self.poller.interrupt();
        }
        woken
    }

    /// For the monitor, as it goes to rest: has the sleeping Ms catch up with goroutines that have come or gone.
    pub(super) fn update_signal_masks(&self) {
        if self.takers.is_contested.load(Relaxed) {
            self.wake_to_update_masks(if self.takes_signals() { MaskInUse::Blocking } else { MaskInUse::Schedulers });
        }
    }

    /// Returns once no M takes a signal in `blocked`, unless for a goroutine that does.
    fn follow_block(&self, blocked: Mask) {
        if !self.has_slots() || for_machines(blocked).0 & !self.signal_mask.0 == 0 {
            return;
        }
        self.takers.is_contested.store(true, Relaxed);
        // Pairs with the fence in `M::update_signal_mask`: either we see that it takes signals, or it sees why not to.
        fence(SeqCst);
        let give_up = Time::real() + LONGEST_WAIT;
        let mut backoff = Backoff::default();
        while !self.takes_signals() && self.wake_to_update_masks(MaskInUse::Schedulers) > 0 && Time::real() < give_up {
            backoff.wait();
        }
    }
}

impl M {
    #[inline]
    fn mask_in_use(&self) -> MaskInUse {
        [MaskInUse::Blocking, MaskInUse::Schedulers, MaskInUse::Goroutines][usize::from(self.mask_in_use.load(Relaxed))]
    }

    fn set_mask_in_use(&self, mask: MaskInUse) {
        self.mask_in_use.store(mask as u8, Relaxed);
    }

    /// Notes that its goroutine has changed the mask.
    pub(super) fn begin_own_mask(&self) {
        self.set_mask_in_use(MaskInUse::Goroutines);
        self.runtime.count_own_mask();
    }

    /// Notes that its goroutine has put the mask back.
    pub(super) fn end_own_mask(&self) {
        self.set_mask_in_use(MaskInUse::Schedulers);
        // Release pairs with the acquire in `takes_signals`: a goroutine that it sees here, it sees ended if it has.
        self.runtime.takers.own_masks_ended.fetch_add(1, Release);
    }

    /// For an M whose thread is exiting.
    pub(super) fn give_up_signals(&self) {
        Mask::ALL.apply();
        if self.mask_in_use() == MaskInUse::Goroutines {
            self.end_own_mask();
        }
        self.set_mask_in_use(MaskInUse::Blocking);
    }

    /// For an M that is about to sleep.
    #[inline]
    pub(super) fn update_signal_mask(&self) {
        let wanted = self.runtime.takes_signals();
        if wanted == (self.mask_in_use() == MaskInUse::Schedulers) {
            return;
        }
        if wanted {
            self.set_mask_in_use(MaskInUse::Schedulers);
            // Pairs with the fence in `Runtime::follow_block`.
            fence(SeqCst);
            if self.runtime.takes_signals() {
                return self.runtime.signal_mask.apply();
            }
        }
        self.block_signals();
    }

    /// For an M that is about to run a goroutine, which must find the scheduler's mask.
    #[inline]
    pub(super) fn unblock_signals(&self) {
        if self.mask_in_use() == MaskInUse::Blocking {
            self.set_mask_in_use(MaskInUse::Schedulers);
            self.runtime.signal_mask.apply();
        }
    }

    pub(super) fn block_signals(&self) {
        let sent = FAULTS.into_iter().fold(for_machines(Mask::ALL), Mask::without);
        Mask(sent.0 | self.runtime.signal_mask.0).apply();
        self.set_mask_in_use(MaskInUse::Blocking);
    }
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
        STAND_IN.get()?.thread
    }

    fn follow_block(&self, blocked: Mask) {
        let Some(thread) = self.thread else { return };
        let blocked = for_machines(blocked).0;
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
    if super::is_forked() {
        return;
    }
    let blocked = Mask::current();
    if blocked == Mask::NONE {
        return;
    }
    if let Some(stand_in) = STAND_IN.get() {
        stand_in.follow_block(blocked);
    }
    // One at a time, since the caller may be `malloc`.
    for runtime in std::iter::successors(registry::next_after(0), |runtime| registry::next_after(runtime.serial)) {
        runtime.follow_block(blocked);
    }
}
