//! A goroutine's one allocation, which holds its closure and then its result.
//!
//! The goroutine and its handle share it. Whichever lets go last, as the [`Header`] tells, frees it.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::thread::Result;

use super::under_test;
use crate::contain::{TaskWaker, discard};
use crate::sched::{self, Body, Options, Section, Task, Wait, WaitReason, Waiter};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;
use crate::waitgraph::Local;
use crate::waitgraph::join::{Handle, Header, Progress, ScopeCount};

#[repr(C)]
pub(super) struct Packet<F, T> {
    header: Header,
    payload: UnsafeCell<Payload<F, T>>,
}

#[repr(C)]
union Payload<F, T> {
    closure: ManuallyDrop<F>,
    result: ManuallyDrop<Result<T>>,
}

impl<F: FnOnce() -> T, T> Packet<F, T> {
    /// The task's body.
    unsafe fn run(task: NonNull<Task>, section: &Section) {
        // SAFETY: the packet is ours, and holds the closure, which is taken once.
        unsafe {
            let call = || Self::closure(task).read()();
            let panicked = section.outside(|| Self::store(task, catch_unwind(AssertUnwindSafe(call))));
            Self::finish(task, section, panicked);
        }
    }
}

impl<F, T> Packet<F, T> {
    /// Where the closure is, and later the result.
    ///
    /// # Safety
    /// The task must be the head of such a packet.
    #[inline(always)]
    pub(super) unsafe fn closure(task: NonNull<Task>) -> *mut F {
        // SAFETY: as the caller promises.
        UnsafeCell::raw_get(unsafe { &raw const (*task.cast::<Self>().as_ptr()).payload }).cast()
    }

    /// Puts the result in the closure's place, and says whether it is a panic.
    ///
    /// # Safety
    /// Only the goroutine may call it, outside a section, once the closure has gone.
    #[inline(always)]
    pub(super) unsafe fn store(task: NonNull<Task>, result: Result<T>) -> bool {
        if let Err(panic) = &result {
            super::panics::note_caught(&**panic);
            // A scope raises the panics of its own goroutines.
            // SAFETY: the packet is valid until `Header::finish`.
            if unsafe { task.cast::<Header>().as_ref() }.scope.is_none() {
                under_test::note_panic(&**panic);
            }
        }
        let panicked = result.is_err();
        // SAFETY: as the caller promises.
        unsafe { Self::closure(task).cast::<Result<T>>().write(result) };
        panicked
    }

    /// Ends the calling goroutine.
    ///
    /// # Safety
    /// Only the goroutine may call it, once, after [`store`](Self::store).
    #[inline(always)]
    pub(super) unsafe fn finish(task: NonNull<Task>, section: &Section, panicked: bool) {
        // SAFETY: the packet is valid until `Header::finish`, and the reference is not used after that.
        let header = unsafe { task.cast::<Header>().as_ref() };
        let scope = header.scope;
        if header.task.is_participant.load(Relaxed) {
            Local::get().leave(section);
        }
        sched::end_goroutine(section);
        // SAFETY: this is the goroutine, at its end.
        match unsafe { Header::finish(Ref::new(task.cast()), section) } {
            Handle::Held => {}
            Handle::Joined(joiner) => joiner.wake(section),
            Handle::Awaited(joiner) => {
                joiner.wake(section);
                // The task's waker may have used a lock.
                Local::get().leave(section);
            }
            Handle::Dropped => {
                // SAFETY: the handle has gone, so the packet is ours.
                let drop_packet = || unsafe { discard_unjoined(task.as_ref().id(), Self::into_result(task), scope) };
                if std::mem::needs_drop::<T>() || panicked {
                    sched::drop_result(section, drop_packet);
                    // The result's destructor may have used a lock.
                    Local::get().leave(section);
                } else {
                    section.outside(drop_packet);
                }
            }
        }
        if let Some(scope) = scope {
            // SAFETY: the spawner counted this goroutine in.
            unsafe { ScopeCount::leave(scope, section, panicked) };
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
fn discard_unjoined<T>(id: u64, result: Result<T>, scope: Option<Ref<ScopeCount>>) {
    if let (Err(panic), None) = (&result, scope) {
        crate::sched::sim::note_unjoined_panic(id, &**panic);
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
        // SAFETY: as the caller promises.
        unsafe { Share::with_body(Packet::<F, T>::run, closure, options, scope, start) }
    }

    /// As [`new`](Self::new), with anything in the closure's place.
    ///
    /// # Safety
    /// As for `new`. The body must be made for a `Packet<F, T>`.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn with_body<F: Send, E>(
        body: Body,
        closure: F,
        options: Options,
        scope: Option<Ref<ScopeCount>>,
        start: impl FnOnce(Ref<Task>) -> std::result::Result<(), E>,
    ) -> std::result::Result<Share<T>, E> {
        let header = Header::new(Task::new(body, options), scope);
        let payload = UnsafeCell::new(Payload::<F, T> { closure: ManuallyDrop::new(closure) });
        let packet = NonNull::from(Box::leak(Box::new(Packet { header, payload })));
        // SAFETY: the packet lasts until both sides have let go. If the task never starts, it is still ours alone.
        unsafe {
            if let Err(error) = start(Ref::new(packet.cast())) {
                ManuallyDrop::drop(&mut Box::from_raw(packet.as_ptr()).payload.get_mut().closure);
                return Err(error);
            }
            Ok(Share { header: Ref::new(packet.cast()), into_result: Packet::<F, T>::into_result, polled: None })
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the packet lasts until the handle has given up its share.
        unsafe { self.header.get() }
    }

    pub(super) fn task(&self) -> &Task {
        &self.header().task
    }

    pub(super) fn is_finished(&self) -> bool {
        self.header().is_finished()
    }

    #[inline]
    #[track_caller]
    pub(super) fn join(self, may_unwind: bool) -> Result<T> {
        if let Err(deadlock) = self.header().wait_until_finished(Wait::new(WaitReason::Join, Time::NEVER), may_unwind) {
            resume_unwind(deadlock);
        }
        // SAFETY: we have just waited for that.
        unsafe { self.take_result() }
    }

    /// Has `waker` called when the goroutine finishes, unless it already has.
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let waiter = Waiter::for_task(TaskWaker::clone_of(waker), Wait::new(WaitReason::Join, Time::NEVER));
        let waiter = NonNull::from(Box::leak(Box::new(waiter)));
        // SAFETY: the share keeps the waiter until the next poll, its own drop, or the goroutine's end.
        let progress = unsafe { self.header().notify_at_end(waiter) };
        self.replace_polled(Some(waiter));
        match progress {
            Progress::Finished => Poll::Ready(()),
            Progress::Running => Poll::Pending,
        }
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
        let id = this.task().id();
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
        let progress = self.header().detach();
        self.replace_polled(None);
        if progress == Progress::Finished {
            let scope = self.header().scope;
            let id = self.header().task.id();
            // SAFETY: the goroutine has let go, and this was the only share.
            discard_unjoined(id, unsafe { (self.into_result)(self.header.as_ptr().cast()) }, scope);
        }
    }
}
