//! A goroutine's one allocation, which holds its closure and then its result.
//!
//! The goroutine and its handle share it. Whichever lets go last, as [`Stage`] tells, frees it.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::thread::Result;

use super::scope::ScopeCount;
use super::under_test;
use crate::contain::{TaskWaker, discard};
use crate::sched::{self, G, Lock, Options, Section, Task, Wait, WaitReason, Waiter, Wakeup};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::{self, Me, Target, Waiting};

#[derive(Clone, Copy)]
enum Stage {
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
unsafe impl Send for Stage {}

#[repr(C)]
struct Header {
    task: Task,
    stage: Lock<Stage>,
    scope: Option<Ref<ScopeCount>>,
}

#[repr(C)]
struct Packet<F, T> {
    header: Header,
    payload: UnsafeCell<Payload<F, T>>,
}

union Payload<F, T> {
    closure: ManuallyDrop<F>,
    result: ManuallyDrop<Result<T>>,
}

impl<F: FnOnce() -> T, T> Packet<F, T> {
    /// The task's body.
    unsafe fn run(task: NonNull<Task>, section: &Section) {
        let this = task.cast::<Self>();
        // SAFETY: the packet is valid until the stage is `Finished`, and its payload is ours until then.
        let (header, payload) = unsafe { (Ref::new(task.cast::<Header>()), this.as_ref().payload.get()) };
        let panicked = section.outside(|| {
            // SAFETY: the payload holds the closure, which is taken once.
            let result = catch_unwind(AssertUnwindSafe(|| unsafe { ManuallyDrop::take(&mut (*payload).closure)() }));
            if let Err(panic) = &result {
                super::panics::note_caught(&**panic);
            }
            let panicked = result.is_err();
            // A scope raises the panics of its own goroutines.
            if let Err(panic) = &result
                && header.scope.is_none()
            {
                under_test::note_panic(&**panic);
            }
            // SAFETY: the closure has left the payload.
            unsafe { (&raw mut (*payload).result).write(ManuallyDrop::new(result)) };
            panicked
        });
        let scope = header.scope;
        if header.task.is_participant.load(Relaxed) {
            Me::get().leave(section);
        }
        sched::end_goroutine(section);
        let mut stage = header.stage.lock(section);
        let before = std::mem::replace(&mut *stage, Stage::Finished);
        let joiner = match before {
            Stage::Joined(waiting) => waiting.waiter.claim(0),
            // SAFETY: the handle takes its waiter back under this lock before it lets that go.
            Stage::Awaited(waiter) => unsafe { waiter.as_ref() }.claim(0),
            _ => None,
        };
        drop(stage);
        if let Some(joiner) = joiner {
            joiner.wake(section);
            if let Stage::Awaited(_) = before {
                // The task's waker may have used a lock.
                Me::get().leave(section);
            }
        } else if let Stage::Detached = before {
            // SAFETY: the handle has gone, so the packet is ours.
            section.outside(|| discard_unjoined(unsafe { Self::into_result(task) }, scope));
            if std::mem::needs_drop::<T>() || panicked {
                // Its destructor may have used a lock.
                Me::get().leave(section);
            }
        }
        if let Some(scope) = scope {
            ScopeCount::leave(scope, section, panicked);
        }
    }

    /// # Safety
    /// The packet must hold its result, and be the caller's alone.
    unsafe fn into_result(task: NonNull<Task>) -> Result<T> {
        // SAFETY: as the caller promises. Dropping the box drops the header and leaves the union alone.
        unsafe { ManuallyDrop::take(&mut Box::from_raw(task.cast::<Self>().as_ptr()).payload.get_mut().result) }
    }
}

/// Drops a result that nobody has joined. A panic in it fails a simulation, unless a scope will raise it.
#[inline(always)]
fn discard_unjoined<T>(result: Result<T>, scope: Option<Ref<ScopeCount>>) {
    if let (Err(panic), None) = (&result, scope) {
        crate::sched::sim::note_unjoined_panic(&**panic);
    }
    match result {
        Ok(value) => discard(value),
        Err(panic) => discard(panic),
    }
}

/// The handle's share of a packet.
pub(super) struct Share<T> {
    header: Ref<Header>,
    into_result: unsafe fn(NonNull<Task>) -> Result<T>,
    /// The waiter of an async task that has polled it. Owned, as a box.
    polled: Option<NonNull<Waiter>>,
}

// SAFETY: it stands for a `T` that is yet to come, and gives that up only by value.
unsafe impl<T: Send> Send for Share<T> {}
// SAFETY: a shared reference reaches only the header.
unsafe impl<T> Sync for Share<T> {}

impl<T> Share<T> {
    /// Makes a packet, and has `start` arrange for its task to run. If that fails, the closure is dropped.
    ///
    /// # Safety
    /// What the closure and its result borrow, and the scope, must outlive the goroutine. `start` must either have
    /// the task run once or return an error.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn new<F: FnOnce() -> T + Send, E>(
        closure: F,
        options: Options,
        scope: Option<Ref<ScopeCount>>,
        start: impl FnOnce(Ref<Task>) -> std::result::Result<(), E>,
    ) -> std::result::Result<Share<T>, E>
    where
        T: Send,
    {
        let header = Header { task: Task::new(Packet::<F, T>::run, options), stage: Lock::new(Stage::Running), scope };
        let payload = UnsafeCell::new(Payload::<F, T> { closure: ManuallyDrop::new(closure) });
        let packet = NonNull::from(Box::leak(Box::new(Packet { header, payload })));
        // SAFETY: the packet lasts until both sides have let go. If the task never starts, it is still ours alone.
        unsafe {
            start(Ref::new(packet.cast()))
                .inspect_err(|_| ManuallyDrop::drop(&mut Box::from_raw(packet.as_ptr()).payload.get_mut().closure))?;
            Ok(Share { header: Ref::new(packet.cast()), into_result: Packet::<F, T>::into_result, polled: None })
        }
    }

    pub(super) fn task(&self) -> &Task {
        &self.header.task
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(*self.header.stage.lock(&Section::enter()), Stage::Finished)
    }

    #[inline]
    #[track_caller]
    pub(super) fn join(self, may_unwind: bool) -> Result<T> {
        if let Err(deadlock) = wait_until_finished(&self.header, Wait::new(WaitReason::Join, Time::NEVER), may_unwind) {
            resume_unwind(deadlock);
        }
        // SAFETY: we have just waited for that.
        unsafe { self.take_result() }
    }

    /// Has `waker` called when the goroutine finishes, unless it already has.
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let waiter = Waiter::for_task(TaskWaker::clone_of(waker), Wait::new(WaitReason::Join, Time::NEVER));
        let waiter = NonNull::from(Box::leak(Box::new(waiter)));
        let finished = advance(&self.header, Stage::Awaited(waiter));
        self.replace_polled(Some(waiter));
        if finished { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The goroutine must no longer be able to reach the old waiter.
    #[inline]
    fn replace_polled(&mut self, waiter: Option<NonNull<Waiter>>) {
        if let Some(old) = std::mem::replace(&mut self.polled, waiter) {
            // SAFETY: it is the box that `poll` leaked.
            drop(unsafe { Box::from_raw(old.as_ptr()) });
        }
    }

    /// # Safety
    /// The goroutine must have finished.
    #[inline]
    pub(super) unsafe fn take_result(self) -> Result<T> {
        let mut this = ManuallyDrop::new(self);
        this.replace_polled(None);
        let id = this.header.task.id();
        // SAFETY: the goroutine has let go, and we consume the only share.
        let result = unsafe { (this.into_result)(this.header.as_ptr().cast()) };
        if result.is_err() {
            under_test::note_panic_joined(id);
        }
        result
    }
}

impl<T> Drop for Share<T> {
    #[inline]
    fn drop(&mut self) {
        let finished = advance(&self.header, Stage::Detached);
        self.replace_polled(None);
        if finished {
            let scope = self.header.scope;
            // SAFETY: the goroutine has let go, and this was the only share.
            discard_unjoined(unsafe { (self.into_result)(self.header.as_ptr().cast()) }, scope);
        }
    }
}

/// Moves the handle's side to `next`, unless the goroutine has finished. Says whether it has.
#[inline]
fn advance(header: &Header, next: Stage) -> bool {
    let section = Section::enter();
    let mut stage = header.stage.lock(&section);
    let finished = matches!(*stage, Stage::Finished);
    if !finished {
        *stage = next;
    }
    finished
}

/// Fails, with the goroutine still running, only if it `may_unwind` and is found on a cycle.
fn wait_until_finished(header: &Header, wait: Wait, may_unwind: bool) -> std::result::Result<(), waitgraph::Payload> {
    let caller = G::current().task();
    let is_listed = caller.is_some_and(|caller| caller.id() != header.task.parent);
    if is_listed {
        Me::get().token();
    }
    let section = Section::enter();
    // SAFETY: the caller's share keeps the packet. The lock below comes between this and reading our priority.
    caller.inspect(|caller| unsafe { caller.blocked_on.begin_join(&header.task) });
    let mut stage = header.stage.lock(&section);
    let verdict = if matches!(*stage, Stage::Finished) {
        drop(stage);
        Ok(())
    } else {
        let waiting = Waiting::new(&section, wait, Target::End, may_unwind);
        // SAFETY: whoever claims it takes it out of the stage.
        *stage = Stage::Joined(unsafe { waiting.share() });
        drop(stage);
        waiting.park_in_join(&section, &header.task, is_listed);
        waiting.verdict()
    };
    caller.inspect(|caller| caller.blocked_on.end_join());
    verdict
}

fn header_of(task: Ref<Task>) -> Ref<Header> {
    // SAFETY: every task is the first field of a header.
    unsafe { Ref::new(task.as_ptr().cast()) }
}

/// Visits the join and the scope that wait for a goroutine. They stay valid for as long as it cannot end.
pub(crate) fn for_each_awaiting(section: &Section, task: Ref<Task>, visit: impl FnMut(Ref<Waiting>)) {
    let header = header_of(task);
    let joiner = if let Stage::Joined(waiting) = *header.stage.lock(section) { Some(waiting) } else { None };
    joiner.into_iter().chain(header.scope.and_then(|scope| scope.owner(section))).for_each(visit);
}

/// Claims the join that waits for a goroutine, though that has not ended. The caller must give it a verdict.
pub(crate) fn evict_joiner(section: &Section, task: Ref<Task>, token: usize) -> Option<Wakeup> {
    let header = header_of(task);
    let mut stage = header.stage.lock(section);
    let Stage::Joined(waiting) = *stage else { return None };
    *stage = Stage::Running;
    waiting.waiter.claim(token)
}
