//! Waiting for goroutines to end: the join of one, and the last wait of a scope.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use super::edge::INTERRUPTED;
use super::{Local, Payload, Waiting};
use crate::sched::{G, Lock, Section, Task, Wait, Waiter, Wakeup};
use crate::sys::pointer::Ref;

#[derive(Clone, Copy)]
enum JoinState {
    Running,
    /// Running, and the handle waits for it.
    Joined(Ref<Waiting>),
    /// Running, and an async task has polled the handle.
    Awaited(NonNull<Waiter>),
    /// Running, and the handle has gone.
    Detached,
    /// The result is there, and the goroutine has let go.
    Finished,
}

// SAFETY: a waiter may be claimed from any thread.
unsafe impl Send for JoinState {}

/// What a goroutine's handle finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Running,
    Finished,
}

/// What a goroutine finds of its handle as it finishes.
pub(crate) enum Handle {
    /// The handle exists, and nobody has to be woken.
    Held,
    /// A join has been claimed, and must be woken.
    Joined(Wakeup),
    /// An async task has been claimed, and must be woken.
    Awaited(Wakeup),
    /// The handle has gone, so the goroutine must free the packet.
    Dropped,
}

/// The start of a goroutine's packet. Every task is the first field of one.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) task: Task,
    /// The goroutine writes this as it finishes, the handle before that, and the detector when it ends a join.
    state: Lock<JoinState>,
    /// Valid until the goroutine has left it.
    pub(crate) scope: Option<Ref<ScopeCount>>,
}

impl Header {
    #[inline(always)]
    pub(crate) fn new(task: Task, scope: Option<Ref<ScopeCount>>) -> Header {
        Header { task, state: Lock::new(JoinState::Running), scope }
    }

    /// The header of the goroutine that is in `waiting`.
    fn of(waiting: &Waiting) -> Option<&Header> {
        // SAFETY: every task is the first field of a header, which lasts while its goroutine waits.
        waiting.g.task().map(|task| unsafe { task.as_ptr().cast().as_ref() })
    }

    /// Gives up the goroutine's share.
    ///
    /// # Safety
    /// Only the goroutine may call it, once. Unless the handle has been dropped, the header may go before this returns.
    #[inline(always)]
    pub(crate) unsafe fn finish(this: Ref<Header>, section: &Section) -> Handle {
        // SAFETY: the handle cannot free the header until it has seen `Finished` under this lock.
        let mut state = unsafe { this.get() }.state.lock(section);
        match std::mem::replace(&mut *state, JoinState::Finished) {
            // SAFETY: a join cannot return until it has been claimed, and whoever claims it takes it out of the state.
            JoinState::Joined(waiting) => unsafe { waiting.get() }.waiter.claim(0).map_or(Handle::Held, Handle::Joined),
            // SAFETY: the handle takes its waiter back under this lock before it lets that go.
            JoinState::Awaited(waiter) => unsafe { waiter.as_ref() }.claim(0).map_or(Handle::Held, Handle::Awaited),
            JoinState::Detached => Handle::Dropped,
            JoinState::Running | JoinState::Finished => Handle::Held,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        let section = Section::enter();
        let state = self.state.lock(&section);
        matches!(*state, JoinState::Finished)
    }

    /// Has the goroutine claim `waiter` as it finishes, unless it already has finished.
    ///
    /// # Safety
    /// The waiter must be valid until the handle's next call of this or of [`detach`](Self::detach), or until the
    /// goroutine has finished.
    #[inline]
    pub(crate) unsafe fn notify_at_end(&self, waiter: NonNull<Waiter>) -> Progress {
        self.set_unless_finished(JoinState::Awaited(waiter))
    }

    /// Gives up the handle's share, unless the goroutine has finished. Then the handle must free the packet.
    #[inline]
    pub(crate) fn detach(&self) -> Progress {
        self.set_unless_finished(JoinState::Detached)
    }

    #[inline]
    fn set_unless_finished(&self, next: JoinState) -> Progress {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        if let JoinState::Finished = *state {
            return Progress::Finished;
        }
        *state = next;
        Progress::Running
    }

    /// Fails, with the goroutine still running, only if the caller `may_unwind` and is found on a cycle.
    pub(crate) fn wait_until_finished(&self, wait: Wait, may_unwind: bool) -> Result<(), Payload> {
        // SAFETY: the caller's own task outlasts this call.
        let caller = G::current().task().map(|task| unsafe { task.get() });
        let is_listed = caller.is_some_and(|caller| caller.id() != self.task.parent);
        if is_listed {
            Local::get().token();
        }
        let section = Section::enter();
        if let Some(caller) = caller {
            // SAFETY: the caller's share keeps the packet. The lock below comes between this and reading our priority.
            unsafe { caller.blocked_on.begin_join(&self.task) };
        }
        let mut state = self.state.lock(&section);
        let result = if matches!(*state, JoinState::Finished) {
            drop(state);
            Ok(())
        } else {
            let waiting = Waiting::for_end(&section, wait, may_unwind);
            // SAFETY: whoever claims the wait takes it out of the state.
            *state = JoinState::Joined(unsafe { waiting.share() });
            drop(state);
            waiting.park_in_join(&section, &self.task, is_listed);
            waiting.check_deadlock()
        };
        if let Some(caller) = caller {
            caller.blocked_on.end_join();
        }
        result
    }
}

/// The join and the scope that wait for the goroutine that is in `waiting`. They are valid for as long as that is.
pub(super) fn waits_for_end_of(section: &Section, waiting: &Waiting) -> impl Iterator<Item = Ref<Waiting>> {
    let mut joiner = None;
    let mut scope_owner = None;
    if let Some(header) = Header::of(waiting) {
        let state = header.state.lock(section);
        if let JoinState::Joined(waiting) = *state {
            joiner = Some(waiting);
        }
        drop(state);
        if let Some(scope) = header.scope {
            // SAFETY: the goroutine is waiting, so it has not left its scope.
            let owner = unsafe { scope.get() }.owner.lock(section);
            scope_owner = *owner;
        }
    }
    joiner.into_iter().chain(scope_owner)
}

/// Claims the join of the goroutine that is in `waiting`, which has not ended. The caller must give the join a payload.
pub(super) fn claim_joiner_of(section: &Section, waiting: &Waiting) -> Option<Wakeup> {
    let mut state = Header::of(waiting)?.state.lock(section);
    let JoinState::Joined(joiner) = *state else { return None };
    *state = JoinState::Running;
    // SAFETY: a join cannot return until it has been claimed.
    unsafe { joiner.get() }.waiter.claim(INTERRUPTED)
}

/// Set in a scope's state once its last wait has begun.
const OWNER_WAITS: usize = 1;

/// What each of a scope's goroutines adds to its state.
const MEMBER: usize = 2;

/// A scope's count of its goroutines. Only the owner's wait, and the goroutine that ends that wait, take the lock.
#[derive(Default)]
pub(crate) struct ScopeCount {
    /// Made of [`MEMBER`] and [`OWNER_WAITS`].
    state: AtomicUsize,
    /// The scope's last wait, if it has begun. It lasts until every goroutine has left.
    owner: Lock<Option<Ref<Waiting>>>,
    /// A goroutine that panics adds one, and a join that returns the panic takes one away. Leaving orders every change
    /// before the scope's one look.
    unjoined_panics: AtomicIsize,
}

impl ScopeCount {
    /// Counts a goroutine in.
    #[inline]
    pub(crate) fn enter(&self) {
        // The caller is the owner, or is itself counted, so the scope cannot be ending.
        self.state.fetch_add(MEMBER, Relaxed);
    }

    /// Counts a goroutine out. The scope may be gone before this returns.
    ///
    /// # Safety
    /// Call it once for each call of [`enter`](Self::enter).
    pub(crate) unsafe fn leave(this: Ref<ScopeCount>, section: &Section, panicked: bool) {
        // SAFETY: the scope lasts until the count is zero, and if its owner waits, until that has been woken.
        let this = unsafe { this.get() };
        if panicked {
            this.unjoined_panics.fetch_add(1, Relaxed);
        }
        // Release pairs with the acquire in `wait_until_empty`, or with that of the last goroutine to leave.
        if this.state.fetch_sub(MEMBER, AcqRel) != MEMBER | OWNER_WAITS {
            return;
        }
        let owner = this.owner.lock(section).take();
        // SAFETY: the owner's wait cannot return until it has been woken.
        if let Some(wakeup) = owner.and_then(|owner| unsafe { owner.get() }.waiter.claim(0)) {
            wakeup.wake(section);
        }
    }

    pub(crate) fn running(&self) -> usize {
        self.state.load(Relaxed) / MEMBER
    }

    #[inline]
    pub(crate) fn note_panic_joined(&self) {
        self.unjoined_panics.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub(crate) fn has_unjoined_panics(&self) -> bool {
        self.unjoined_panics.load(Relaxed) > 0
    }

    pub(crate) fn wait_until_empty(&self, wait: Wait) {
        let section = Section::enter();
        let mut owner = self.owner.lock(&section);
        // Acquire pairs with the release in `leave`.
        if self.state.fetch_or(OWNER_WAITS, Acquire) >= MEMBER {
            // The wait must not unwind: the goroutines borrow from the frames above.
            let waiting = Waiting::for_end(&section, wait, false);
            // SAFETY: the last goroutine takes the wait out before it claims it.
            *owner = Some(unsafe { waiting.share() });
            drop(owner);
            waiting.park_unlisted(&section);
        }
    }
}

impl std::panic::RefUnwindSafe for ScopeCount {}
