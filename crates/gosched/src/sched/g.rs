//! G: a flow of control. Every slot has one, and so does every OS thread.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use super::{M, Runtime, Scheduler, StackClass, Task, Waiter, byte_enum};
use crate::slot::{Fiber, Slot};
use crate::sys::pointer::{AtomicRef, AtomicStable, Ref, Stable};

byte_enum! {
    /// What a G is doing.
    pub(crate) enum GState {
        /// It has no goroutine: a slot between two, or an OS thread.
        Free,
        /// It is in a run queue.
        Runnable,
        /// Its goroutine is on a thread.
        Running,
        /// It is parked, or about to be.
        Waiting,
        /// It is in a call that holds its thread, and has given up its P.
        Blocking,
    }
}

/// A G is a thread-local. So the running one is found without following a pointer, and it shares a page with the stack
/// and the control block that a switch touches anyway. All that a switch needs is in its first cache line.
///
/// Its atomics are written by whoever has it: the G itself while it runs, and otherwise the one who has claimed its wait
/// or taken it from a queue. Others only read them.
#[repr(C, align(64))]
pub(crate) struct G {
    pub(crate) fiber: Fiber,
    /// Set while it runs the runtime's code, which must not be preempted. A suspended G always has it set.
    pub(super) in_runtime: AtomicBool,
    pub(super) state: AtomicU8,
    /// Whether only its present M may run it.
    pub(super) pinned: AtomicBool,
    /// Whether its present wait for a P is being timed.
    pub(super) sampled: AtomicBool,
    /// The low half of its goroutine's id, or zero, for paths that cannot afford to look at the task.
    short_id: AtomicU32,
    /// The M that runs it, or last did. A plain thread has none.
    pub(super) m: AtomicStable<M>,
    /// Its latest wait, which is valid only while it is suspended in the state `Waiting`.
    pub(super) waiter: AtomicPtr<Waiter>,

    pub(super) task: AtomicRef<Task>,
    pub(super) runtime: AtomicStable<Runtime>,
    /// The slot that it is in, and that slot's size. Both are written once, when the slot is built.
    pub(super) home: Cell<Option<Slot>>,
    pub(super) stack_class: Cell<StackClass>,
    /// How often it has been pinned. Only the G itself uses this and `stack`, and signal handlers that interrupt it.
    pub(super) pins: Cell<u32>,
    stack: Cell<(usize, usize)>,
    /// The scheduler that its slot belongs to.
    pub(super) scheduler: AtomicStable<Scheduler>,
}

// SAFETY: the cells are written only before the G is shared, or by whoever is running it.
unsafe impl Sync for G {}

thread_local! {
    static CURRENT: G = const {
        G {
            fiber: Fiber::new(),
            in_runtime: AtomicBool::new(false),
            state: AtomicU8::new(GState::Free as u8),
            pinned: AtomicBool::new(false),
            sampled: AtomicBool::new(false),
            short_id: AtomicU32::new(0),
            m: AtomicStable::none(),
            waiter: AtomicPtr::new(null_mut()),
            task: AtomicRef::none(),
            runtime: AtomicStable::none(),
            home: Cell::new(None),
            stack_class: Cell::new(StackClass::DEFAULT),
            pins: Cell::new(0),
            stack: Cell::new((0, 0)),
            scheduler: AtomicStable::none(),
        }
    };
}

impl G {
    /// The caller's own G, which stays the same across any switch.
    #[inline(always)]
    pub(crate) fn current() -> Stable<G> {
        // SAFETY: it has no destructor, so it lasts as long as its thread or slot.
        CURRENT.with(|g| unsafe { Stable::new(NonNull::from(g)) })
    }

    /// The G of a slot.
    pub(super) fn of(fiber: Stable<Fiber>) -> Stable<G> {
        // SAFETY: the template was given `CURRENT`'s fiber, which is its first field.
        unsafe { Stable::new(fiber.as_ptr().cast()) }
    }

    /// Whether the caller is a goroutine in user code, so that blocking should park it. False on a plain thread,
    /// inside the runtime, and wherever [`as_thread`](super::as_thread) applies.
    #[inline(always)]
    pub(crate) fn can_park(&self) -> bool {
        self.is_on_an_m() && !self.in_runtime.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_on_an_m(&self) -> bool {
        self.m.get().is_some()
    }

    /// False for an OS thread's own G.
    pub(crate) fn is_slot(&self) -> bool {
        self.home.get().is_some()
    }

    /// The index of the P that the caller, whose G this is, was on a moment ago. Outside a section it is only a hint.
    #[inline(always)]
    pub(crate) fn last_proc(&self) -> Option<usize> {
        self.m.get()?.last_proc()
    }

    #[inline(always)]
    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_in_runtime(&self) -> bool {
        self.in_runtime.load(Relaxed)
    }

    pub(crate) fn state(&self) -> GState {
        GState::from_byte(self.state.load(Relaxed))
    }

    /// Every change of state comes through here.
    #[inline(always)]
    pub(super) fn set_state(&self, to: GState) {
        use GState::{Blocking, Free, Runnable, Running, Waiting};
        debug_assert!(
            matches!(
                (self.state(), to),
                (Free | Runnable | Running | Waiting, Runnable)
                    | (_, Running)
                    | (Running | Waiting, Waiting | Blocking | Free)
            ),
            "a goroutine went from {:?} to {to:?}",
            self.state(),
        );
        self.state.store(to as u8, Relaxed);
    }

    /// The task of the goroutine that it runs. The pointer is valid until that goroutine ends.
    #[inline]
    pub(crate) fn task(&self) -> Option<Ref<Task>> {
        self.task.get()
    }

    /// Shows `look` the task of the calling goroutine. None on a plain thread, and in a slot's destructors.
    #[inline(always)]
    pub(crate) fn with_own_task<R>(look: impl FnOnce(&Task) -> R) -> Option<R> {
        // SAFETY: a goroutine ends only in the frame that started it, which is beneath this one.
        G::current().task().map(|task| look(unsafe { task.get() }))
    }

    #[inline(always)]
    pub(super) fn set_task(&self, task: Option<Ref<Task>>) {
        // SAFETY: a task is given to a G only before it starts, and so is valid.
        self.short_id.store(task.map_or(0, |task| unsafe { task.get() }.id() as u32), Relaxed);
        self.task.set(task);
    }

    #[inline(always)]
    pub(crate) fn short_id(&self) -> u32 {
        self.short_id.load(Relaxed)
    }

    /// The runtime of its slot, or of the goroutine that has this thread to itself.
    #[inline]
    pub(crate) fn runtime(&self) -> Option<Stable<Runtime>> {
        self.runtime.get()
    }

    /// None for an OS thread's own G.
    #[inline]
    pub(crate) fn scheduler(&self) -> Option<Stable<Scheduler>> {
        self.scheduler.get()
    }

    /// The stack that it is on. It is empty on a thread that has not looked its own up.
    pub(crate) fn stack(&self) -> Range<usize> {
        let (start, end) = self.stack.get();
        start..end
    }

    pub(crate) fn set_stack(&self, stack: Range<usize>) {
        self.stack.set((stack.start, stack.end));
    }
}

#[cfg(goroutines)]
const _: () = {
    assert!(std::mem::offset_of!(G, in_runtime) == 40);
    assert!(std::mem::offset_of!(G, task) == 64, "a switch touches only the first cache line");
    assert!(size_of::<G>() == 128, "every parked goroutine has one");
};
