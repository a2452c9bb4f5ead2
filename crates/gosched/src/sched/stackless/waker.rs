//! Counted references to a [`Stackless`], and the `Waker` that is made of them.
//!
//! The memory is libc's, and a wake-up runs no user's code. So a reference may be used and dropped anywhere in the runtime.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::Stackless;
use crate::contain::TaskWaker;
use crate::sched::Section;
use crate::sys::heap;
use crate::sys::pointer::Ref;

/// Set in the address of a reference that the poller has. Those are counted apart, because a goroutine that the outside
/// world can wake is not deadlocked.
const POLLERS_TAG: usize = 1;

/// What such a reference adds to the count.
const POLLERS_WEIGHT: u64 = 1 << 36;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

/// The right to wake a stackless goroutine.
pub(crate) struct Rouser(*const ());

// SAFETY: it stands for an `Arc<Stackless>`.
unsafe impl Send for Rouser {}
// SAFETY: as above.
unsafe impl Sync for Rouser {}

impl Rouser {
    /// The first reference to a new one.
    pub(crate) fn new() -> Rouser {
        let stackless = heap::Box::into_raw(heap::boxed(Stackless::new()));
        // SAFETY: it has just been made.
        unsafe { (*stackless).references.store(1, Relaxed) };
        Rouser(stackless.cast_const().cast())
    }

    /// Whether `waker` is a stackless goroutine's.
    #[inline]
    pub(crate) fn is_behind(waker: &Waker) -> bool {
        std::ptr::eq(waker.vtable(), &VTABLE)
    }

    /// Gives the waker back if it is anybody else's.
    #[inline]
    pub(in crate::sched) fn recognise(waker: TaskWaker) -> Result<Rouser, TaskWaker> {
        if Rouser::is_behind(waker.get()) { Ok(Rouser(ManuallyDrop::new(waker).get().data())) } else { Err(waker) }
    }

    /// The stackless goroutine that `waker` wakes, if it is one's.
    #[inline]
    fn behind(waker: &Waker) -> Option<&Stackless> {
        // SAFETY: the data is a reference's, which the waker keeps for as long as it is borrowed.
        Rouser::is_behind(waker).then(|| unsafe { ManuallyDrop::new(Rouser(waker.data())).stackless().get() })
    }

    /// A copy of `waker` that the poller may keep, and call for `descriptor`. None if it is not a stackless goroutine's.
    #[inline]
    pub(crate) fn for_poller(waker: &Waker, descriptor: i32) -> Option<TaskWaker> {
        Rouser::behind(waker)?.descriptor.store(descriptor, Relaxed);
        let tagged = waker.data().map_addr(|address| address | POLLERS_TAG);
        // SAFETY: the data is a reference's, which the waker keeps alive meanwhile.
        Some(TaskWaker::new(unsafe { Waker::from_raw(clone(tagged)) }))
    }

    #[inline]
    pub(crate) fn stackless(&self) -> Ref<Stackless> {
        let untagged = self.0.map_addr(|address| address & !POLLERS_TAG);
        // SAFETY: it came from a box. Each use of the pointer says what keeps it.
        unsafe { Ref::new(NonNull::new_unchecked(untagged.cast_mut().cast())) }
    }

    #[inline]
    fn get(&self) -> &Stackless {
        // SAFETY: this reference keeps it.
        unsafe { self.stackless().get() }
    }

    #[inline]
    fn weight(&self) -> u64 {
        if self.0.addr() & POLLERS_TAG == 0 { 1 } else { POLLERS_WEIGHT }
    }

    /// Lends the reference out as a waker.
    #[inline]
    pub(crate) fn with_waker<R>(&self, f: impl FnOnce(&Waker) -> R) -> R {
        // SAFETY: the table's functions are made for this data, and the waker is never dropped.
        f(&ManuallyDrop::new(unsafe { Waker::new(self.0, &VTABLE) }))
    }

    #[inline]
    pub(in crate::sched) fn wake(&self, section: &Section) {
        self.get().wake(section);
    }
}

impl Drop for Rouser {
    #[inline]
    fn drop(&mut self) {
        // Each reference's release pairs with the last one's acquire, so that all their uses come before the free.
        if self.get().references.fetch_sub(self.weight(), AcqRel) == self.weight() {
            // SAFETY: it is the box that `new` made, and this was the last reference.
            drop(unsafe { heap::Box::from_raw_in(self.stackless().as_ptr().as_ptr(), std::alloc::System) });
        }
    }
}

/// A waker that a timer keeps. While a stackless goroutine has one, reports do not take it for stuck.
pub(crate) struct AlarmWaker(TaskWaker);

impl AlarmWaker {
    /// It may panic as [`TaskWaker::clone_of`] does.
    pub(crate) fn clone_of(waker: &Waker) -> AlarmWaker {
        if let Some(stackless) = Rouser::behind(waker) {
            stackless.alarms.fetch_add(1, Relaxed);
        }
        AlarmWaker(TaskWaker::clone_of(waker))
    }

    pub(crate) fn wake(mut self) {
        self.count_out();
        std::mem::replace(&mut self.0, TaskWaker::clone_of(Waker::noop())).wake();
    }

    fn count_out(&self) {
        if let Some(stackless) = Rouser::behind(self.0.get()) {
            stackless.alarms.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for AlarmWaker {
    fn drop(&mut self) {
        self.count_out();
    }
}

impl Stackless {
    pub(super) fn is_known_to_poller(&self) -> bool {
        self.references.load(Relaxed) >= POLLERS_WEIGHT
    }
}

unsafe fn clone(data: *const ()) -> RawWaker {
    let original = ManuallyDrop::new(Rouser(data));
    // It orders nothing, since the caller has a reference already. Only leaked ones could overflow the count.
    let before = original.get().references.fetch_add(original.weight(), Relaxed);
    if before & (POLLERS_WEIGHT >> 1 | 1 << 63) != 0 {
        std::process::abort();
    }
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    Rouser(data).wake(&Section::enter());
}

unsafe fn wake_by_ref(data: *const ()) {
    ManuallyDrop::new(Rouser(data)).wake(&Section::enter());
}

unsafe fn release(data: *const ()) {
    drop(Rouser(data));
}
