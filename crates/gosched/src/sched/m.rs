//! M: an OS thread that runs goroutines.

use std::cell::Cell;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicUsize};

use super::idle::park::Sleeper;
use super::idle::threads::StartPermit;
use super::observe::counters::Counters;
use super::observe::gauges::MState;
use super::os_thread::kernel_state::Changes;
use super::os_thread::lineage::Lineage;
use super::os_thread::signal_masks::{self, MaskState};
use super::policy::kernel_slice::SliceHint;
use super::preempt::retake::PreemptionState;
use super::preempt::sender::{self, SignalTimer};
use super::protocol::lease::Lease;
use super::queue::Runnable;
use super::run::loops;
use super::run::submit::Unannounced;
use super::{G, P, Scheduler, SchedulerRef, Section, ThreadIndex, idle};
use crate::sys::arch::stack_pointer;
use crate::sys::pointer::{AtomicStable, Stable};
use crate::sys::signal::set_alternate_stack;
use crate::sys::thread::{self, Tid};

/// The stack on which the scheduler loop runs. The application's signal handlers may run on it too.
pub(super) const STACK_BYTES: usize = 256 << 10;

/// The stack on which an overflow is reported, which lies below that.
const SIGNAL_STACK_BYTES: usize = 64 << 10;

/// The fields are grouped by who may write them.
#[repr(C, align(128))]
pub(crate) struct M {
    /// The M and the monitor both write it.
    pub(super) lease: Lease,
    /// The M's thread writes this and the next four. Its P is stale from a revocation until it next enters the runtime.
    pub(super) p: AtomicStable<P>,
    /// The goroutine that it runs.
    pub(super) current: AtomicStable<G>,
    pub(super) start_permit: StartPermit,
    pub(super) mask: MaskState,
    state: AtomicU8,
    local: ThreadOnly,
    pub(super) scheduler: Stable<Scheduler>,
    /// Written under the idle lock.
    pub(super) sleeper: Sleeper,
    /// The monitor writes this and the next two, and the M answers.
    pub(super) preemption: PreemptionState,
    pub(super) signal_timer: SignalTimer,
    pub(super) slice_hint: SliceHint,
    /// Its thread writes the rest, and anybody reads them.
    pub(super) tid: AtomicI32,
    stack_top: AtomicUsize,
    pub(super) counters: Counters,
}

/// What only the M's own thread touches.
#[repr(C)]
pub(super) struct ThreadOnly {
    /// The G of the thread's own stack, on which the scheduler loop runs.
    pub(super) own_g: Cell<Option<Stable<G>>>,
    /// What a goroutine chose to run next, but left to the scheduler loop to switch to.
    pub(super) deferred: Cell<Option<Runnable>>,
    pub(super) unannounced: Cell<Option<Unannounced>>,
    /// The only goroutine that it may run.
    pub(super) pinned: Cell<Option<Stable<G>>>,
    /// Set when a goroutine ended while pinned, and may have left the thread changed.
    pub(super) must_exit: Cell<bool>,
    /// None while it has no thread, and if all were taken.
    pub(super) index: Cell<Option<ThreadIndex>>,
    pub(super) changes: Changes,
    pub(super) lineage: Cell<Lineage>,
}

// SAFETY: `local` is used only on the M's own thread, which `M::local` checks.
unsafe impl Sync for M {}

const _: () =
    assert!(offset_of!(M, start_permit) == 24 && offset_of!(M, local) == 32, "a switch touches one cache line");

impl M {
    pub(super) fn new(scheduler: Stable<Scheduler>) -> M {
        M {
            lease: Lease::new(),
            p: AtomicStable::none(),
            current: AtomicStable::none(),
            start_permit: StartPermit::new(),
            mask: MaskState::new(),
            state: AtomicU8::new(MState::Unused as u8),
            local: ThreadOnly {
                own_g: Cell::new(None),
                deferred: Cell::new(None),
                unannounced: Cell::new(None),
                pinned: Cell::new(None),
                must_exit: Cell::new(false),
                index: Cell::new(None),
                changes: Changes::default(),
                lineage: Cell::new(Lineage::UNCHANGED),
            },
            scheduler,
            sleeper: Sleeper::new(),
            preemption: PreemptionState::new(),
            signal_timer: SignalTimer::new(),
            slice_hint: SliceHint::default(),
            tid: AtomicI32::new(0),
            stack_top: AtomicUsize::new(0),
            counters: Counters::new(),
        }
    }

    /// The caller must be on this M's thread, and unable to leave it.
    #[inline(always)]
    pub(super) fn local(&self) -> &ThreadOnly {
        debug_assert!(G::current().m.get().is_some_and(|own| std::ptr::eq(&*own, self)), "it is another thread's M");
        &self.local
    }

    #[inline(always)]
    pub(super) fn last_proc(&self) -> Option<usize> {
        Some(self.p.get()?.index)
    }

    pub(super) fn state(&self) -> MState {
        MState::from_byte(self.state.load(Relaxed))
    }

    /// Every change of state comes through here, on the M's own thread.
    pub(super) fn set_state(&self, to: MState) {
        use MState::{Detached, Idle, Pinned, Running, Searching, Unused};
        debug_assert!(
            matches!(
                (self.state(), to),
                (Unused, Idle)
                    | (Idle, Searching | Unused)
                    | (Searching, Running | Idle | Detached)
                    | (Running, _)
                    | (Detached, Running | Idle | Pinned | Unused)
                    | (Pinned, Running)
            ),
            "an M went from {:?} to {to:?}",
            self.state(),
        );
        self.state.store(to as u8, Relaxed);
    }

    pub(crate) fn tid(&self) -> Tid {
        Tid(self.tid.load(Relaxed))
    }

    /// Where its stack pointer is while it runs no goroutine.
    pub(super) fn own_stack(&self) -> Range<usize> {
        let top = self.stack_top.load(Relaxed);
        // A frame may begin a little above the one that noted the top. The thread's control block is up there.
        top.saturating_sub(STACK_BYTES)..top + 1024
    }
}

impl Stable<M> {
    pub(super) fn bind(self, p: Stable<P>) {
        self.p.set(Some(p));
        p.m.set(Some(self));
    }

    pub(super) fn unbind(self, p: Stable<P>) {
        self.p.set(None);
        p.m.set(None);
    }

    /// Starts the M's thread, which goes to sleep until it is offered a P.
    pub(super) fn start_thread(self, scheduler: SchedulerRef) -> io::Result<()> {
        let stack_bytes = STACK_BYTES + SIGNAL_STACK_BYTES + (64 << 10) + scheduler.stacks.thread_overhead();
        thread::spawn_detached(stack_bytes, move || {
            let section = Section::enter();
            self.set_up_thread();
            loops::scheduler_loop(self, &section);
            self.tear_down_thread();
            idle::threads::free_m(&scheduler, self);
        })
    }

    fn set_up_thread(self) {
        let g = G::current();
        let lineage = Lineage::current();
        g.m.set(Some(self));
        self.local().own_g.set(Some(g));
        self.local().lineage.set(lineage);
        self.local().index.set(ThreadIndex::take());
        self.scheduler.inherited.apply();
        self.slice_hint.reset(Tid::current());
        self.stack_top.store(stack_pointer(), Relaxed);
        let signal_stack_top = stack_pointer() - STACK_BYTES;
        // SAFETY: this part of the thread's stack is deeper than the scheduler goes, and we let go of it before exiting.
        unsafe { set_alternate_stack(signal_stack_top - SIGNAL_STACK_BYTES..signal_stack_top) };
        // SAFETY: a plain allocation. It makes `malloc` set up the caches that every goroutine here will borrow.
        unsafe { libc::free(std::hint::black_box(libc::malloc(1))) };
        self.tid.store(Tid::current().0, Relaxed);
        sender::start_timer(self);
        signal_masks::block_signals(&self);
    }

    fn tear_down_thread(self) {
        signal_masks::give_up_signals(&self);
        if let Some(index) = self.local().index.take() {
            index.release();
        }
        self.local().must_exit.set(false);
        self.local().changes.forget();
        G::current().m.set(None);
        sender::stop_timer(self);
        // SAFETY: an empty range installs nothing.
        unsafe { set_alternate_stack(0..0) };
    }
}
