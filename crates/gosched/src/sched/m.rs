//! M: an OS thread that runs goroutines.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU64, AtomicUsize};

use super::probe::Tally;
use super::protocol::claim::Latch;
use super::protocol::lease::Lease;
use super::queue::Runnable;
use super::signal_masks::MaskInUse;
use super::signaller::NO_TIMER;
use super::{G, Lineage, MState, P, Runtime, Seat, Section};
use crate::sys::arch::stack_pointer;
use crate::sys::pointer::{AtomicRef, Ref};
use crate::sys::signal::set_alternate_stack;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{self, KernelSlice, Tid};

/// The scheduler's own stack. The application's signal handlers may run on it too.
pub(super) const STACK_BYTES: usize = 256 << 10;

/// Below it, the stack on which an overflow is reported.
const SIGNAL_STACK_BYTES: usize = 64 << 10;

/// What only the M's own thread touches.
pub(super) struct Private {
    /// The G of the thread's own stack, on which the scheduler loop runs.
    pub(super) scheduler: Cell<Option<Ref<G>>>,
    /// What a goroutine chose to run next but left to the scheduler loop to switch to.
    pub(super) deferred: Cell<Option<Runnable>>,
    /// The only goroutine that it may run.
    pub(super) pinned: Cell<Option<Ref<G>>>,
    /// Set when a goroutine ended while pinned, and may have left the thread changed.
    pub(super) tainted: Cell<bool>,
    pub(super) changes: super::host::Changes,
    pub(super) lineage: Cell<Lineage>,
    /// None while it has no thread, and if all were taken.
    pub(super) seat: Cell<Option<Seat>>,
}

#[repr(C, align(128))]
pub(crate) struct M {
    pub(super) lease: Lease,
    /// Stale from a revocation until the M next enters the runtime.
    pub(super) p: AtomicRef<P>,
    /// The goroutine that it runs.
    pub(super) current: AtomicRef<G>,
    /// False for a thread made past the limit, which only finishes what others started.
    pub(super) may_start: AtomicBool,
    /// A [`MaskInUse`].
    pub(super) mask_in_use: AtomicU8,
    state: AtomicU8,
    pub(super) private: Private,
    pub(super) runtime: Ref<Runtime>,
    /// The P that it is being woken to take, and whether it is being woken to exit. Both change under the idle lock.
    pub(super) offer: AtomicRef<P>,
    pub(super) dismissed: AtomicBool,
    pub(super) alarm: Latch,
    /// The P's count of switches when the monitor asked for a yield. If that has moved, the request is out of date.
    pub(super) yield_at: AtomicU64,
    /// The P whose CPU its goroutine is still using.
    pub(super) trespassing_on: AtomicRef<P>,
    /// Whether it has run a long computation since it last slept.
    pub(super) computing: AtomicBool,
    /// Whether its goroutine is in a call that changes the thread.
    pub(super) is_changing: SpinLock<bool>,
    pub(super) tid: AtomicI32,
    /// Where the scheduler's stack begins. Only profiles ask.
    pub(super) stack_top: AtomicUsize,
    pub(super) cpu_timer: AtomicI32,
    pub(super) tally: Tally,
}

// SAFETY: `private` is used only on the M's own thread.
unsafe impl Sync for M {}

impl M {
    #[inline(always)]
    pub(super) fn last_proc(&self) -> Option<usize> {
        Some(self.p.get()?.index)
    }

    pub(super) fn new(runtime: Ref<Runtime>) -> M {
        M {
            lease: Lease::new(),
            p: AtomicRef::none(),
            current: AtomicRef::none(),
            may_start: AtomicBool::new(true),
            mask_in_use: AtomicU8::new(MaskInUse::Blocking as u8),
            state: AtomicU8::new(MState::Unborn as u8),
            private: Private {
                scheduler: Cell::new(None),
                deferred: Cell::new(None),
                pinned: Cell::new(None),
                tainted: Cell::new(false),
                changes: Default::default(),
                lineage: Cell::new(Lineage::UNCHANGED),
                seat: Cell::new(None),
            },
            runtime,
            offer: AtomicRef::none(),
            dismissed: AtomicBool::new(false),
            alarm: Latch::new(),
            yield_at: AtomicU64::new(0),
            trespassing_on: AtomicRef::none(),
            computing: AtomicBool::new(false),
            is_changing: SpinLock::new(false),
            tid: AtomicI32::new(0),
            stack_top: AtomicUsize::new(0),
            cpu_timer: AtomicI32::new(NO_TIMER),
            tally: Tally::new(),
        }
    }

    pub(crate) fn state(&self) -> MState {
        MState::from_index(self.state.load(Relaxed))
    }

    pub(super) fn set_state(&self, state: MState) {
        self.state.store(state as u8, Relaxed);
    }

    pub(crate) fn tid(&self) -> Tid {
        Tid(self.tid.load(Relaxed))
    }
}

impl Ref<M> {
    pub(super) fn bind(self, p: Ref<P>) {
        self.p.set(Some(p));
        p.m.set(Some(self));
    }

    pub(super) fn unbind(self, p: Ref<P>) {
        self.p.set(None);
        p.m.set(None);
    }

    /// Starts the M's thread, asleep.
    pub(super) fn launch(self, runtime: Arc<Runtime>) -> io::Result<()> {
        let stack_bytes = STACK_BYTES + SIGNAL_STACK_BYTES + (64 << 10) + runtime.pool().thread_overhead();
        thread::spawn_detached(stack_bytes, move || {
            let section = self.adopt_thread();
            super::dispatch::scheduler_loop(self, &section);
            self.abandon_thread();
            runtime.idle.lock().bury(self);
            drop(section);
        })
    }

    fn adopt_thread(self) -> Section {
        let (section, g) = (Section::enter(), G::current());
        self.runtime.heritage.apply();
        Tid::current().set_kernel_slice(KernelSlice::Usual);
        self.computing.store(false, Relaxed);
        self.stack_top.store(stack_pointer(), Relaxed);
        let signal_stack_top = stack_pointer() - STACK_BYTES;
        // SAFETY: this part of the thread's stack is deeper than the scheduler goes, and we let go of it before exiting.
        unsafe { set_alternate_stack(signal_stack_top - SIGNAL_STACK_BYTES..signal_stack_top) };
        // SAFETY: a plain allocation. It makes `malloc` set up the caches that every goroutine here will borrow.
        unsafe { libc::free(std::hint::black_box(libc::malloc(1))) };
        self.tid.store(Tid::current().0, Relaxed);
        self.start_timer();
        self.private.scheduler.set(Some(g));
        self.private.seat.set(Seat::take());
        self.private.lineage.set(Lineage::current());
        g.m.set(Some(self));
        self.block_signals();
        section
    }

    fn abandon_thread(self) {
        self.give_up_signals();
        G::current().m.set(None);
        self.private.seat.take().into_iter().for_each(Seat::vacate);
        self.stop_timer();
        // SAFETY: an empty range installs nothing.
        unsafe { set_alternate_stack(0..0) };
        self.private.tainted.set(false);
        self.private.changes.forget();
    }
}
