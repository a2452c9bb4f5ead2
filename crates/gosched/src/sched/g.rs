//! G: a flow of control. Every slot has one, and so does every OS thread.

use std::cell::Cell;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use super::{GState, M, Priority, Runtime, StackClass, Task, Waiter};
use crate::slot::{Fiber, Slot};
use crate::sys::pointer::{AtomicRef, Ref};

/// It is a thread-local, so the running one is found without following a pointer, and it shares a page with the
/// stack and the control block that a switch touches anyway. All that a switch needs is in its first cache line.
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
    pub(super) m: AtomicRef<M>,
    /// Its latest wait, which is valid only while it is suspended in the state `Waiting`.
    pub(super) waiter: AtomicPtr<Waiter>,

    pub(super) task: AtomicRef<Task>,
    pub(super) runtime: AtomicRef<Runtime>,
    /// Written once, when the slot is built.
    pub(super) home: Cell<Option<Slot>>,
    pub(super) stack_class: Cell<StackClass>,
    /// The rest is used only by the G itself, and by signal handlers that interrupt it.
    pub(super) pins: Cell<u32>,
    stack: Cell<(usize, usize)>,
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
            m: AtomicRef::none(),
            waiter: AtomicPtr::new(null_mut()),
            task: AtomicRef::none(),
            runtime: AtomicRef::none(),
            home: Cell::new(None),
            stack_class: Cell::new(StackClass::DEFAULT),
            pins: Cell::new(0),
            stack: Cell::new((0, 0)),
        }
    };
}

impl G {
    /// The caller's own G, which stays the same across any switch.
    #[inline(always)]
    pub(crate) fn current() -> Ref<G> {
        // SAFETY: it has no destructor, so it lasts as long as its thread or slot.
        CURRENT.with(|g| unsafe { Ref::new(NonNull::from(g)) })
    }

    /// The G of a slot.
    pub(super) fn of(fiber: Ref<Fiber>) -> Ref<G> {
        // SAFETY: the template was given `CURRENT`'s fiber, which is its first field.
        unsafe { Ref::new(fiber.as_ptr().cast()) }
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

    /// The index of the P that the caller, whose G this is, was on a moment ago. Only a hint outside a section.
    #[inline(always)]
    pub(crate) fn last_proc(&self) -> Option<usize> {
        self.m.get()?.last_proc()
    }

    #[inline]
    pub(crate) fn is_pinned(&self) -> bool {
        self.pinned.load(Relaxed)
    }

    pub(crate) fn is_in_runtime(&self) -> bool {
        self.in_runtime.load(Relaxed)
    }

    pub(crate) fn state(&self) -> GState {
        GState::from_index(self.state.load(Relaxed))
    }

    /// Every change of state comes through here.
    #[inline(always)]
    pub(super) fn set_state(&self, to: GState) {
        use GState::{Blocking, Free, Runnable, Running, Waiting};
        debug_assert!(
            matches!(
                (self.state(), to),
                (Free | Running | Waiting, Runnable) | (_, Running) | (Running | Waiting, Waiting | Blocking | Free)
            ),
            "a goroutine went from {:?} to {to:?}",
            self.state(),
        );
        self.state.store(to as u8, Relaxed);
    }

    /// The goroutine that it is running. Another thread may use it only while this one cannot end.
    #[inline]
    pub(crate) fn task(&self) -> Option<Ref<Task>> {
        self.task.get()
    }

    #[inline(always)]
    pub(super) fn set_task(&self, task: Option<Ref<Task>>) {
        self.short_id.store(task.map_or(0, |task| task.id() as u32), Relaxed);
        self.task.set(task);
    }

    #[inline(always)]
    pub(crate) fn short_id(&self) -> u32 {
        self.short_id.load(Relaxed)
    }

    #[inline]
    pub(crate) fn runtime(&self) -> Option<Ref<Runtime>> {
        self.runtime.get()
    }

    #[inline]
    pub(super) fn priority(&self) -> Priority {
        self.task().map_or(Priority::Normal, |task| task.priority())
    }

    /// The stack that it is on; empty on a thread that has not looked its own up.
    pub(crate) fn stack(&self) -> Range<usize> {
        let (start, end) = self.stack.get();
        start..end
    }

    pub(crate) fn set_stack(&self, stack: Range<usize>) {
        self.stack.set((stack.start, stack.end));
    }
}
