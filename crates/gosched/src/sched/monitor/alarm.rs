//! How a monitor is woken, even by a signal handler, which may take no lock and cannot tell which runtimes still exist.

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::sched::Section;
use crate::sched::protocol::claim::Latch;
use crate::sched::protocol::duty::Duty;
use crate::sys::heap;

/// Entries are reused and never freed, so a signal handler can walk the list at any moment.
static FIRST_ENTRY: OnceLock<&'static Entry> = OnceLock::new();

static URGENT_DUTY: Duty<fn(&Section)> = Duty(AtomicPtr::new(null_mut()));

struct Entry {
    latch: Latch,
    is_in_use: AtomicBool,
    next: OnceLock<&'static Entry>,
}

/// The latch on which one monitor sleeps.
pub(super) struct Alarm(&'static Entry);

impl Alarm {
    pub(super) fn new() -> Alarm {
        let make = || {
            let entry = Entry { latch: Latch::new(), is_in_use: AtomicBool::new(false), next: OnceLock::new() };
            &*heap::Box::leak(heap::boxed(entry))
        };
        let mut entry = *FIRST_ENTRY.get_or_init(make);
        // The flag guards nothing but the latch, and a stray wake-up costs a monitor only a round.
        while entry.is_in_use.swap(true, Relaxed) {
            entry = entry.next.get_or_init(make);
        }
        Alarm(entry)
    }
}

impl Deref for Alarm {
    type Target = Latch;

    fn deref(&self) -> &Latch {
        &self.0.latch
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.is_in_use.store(false, Relaxed);
    }
}

/// Wakes every monitor, and the first of them calls `duty`. It is safe in any signal handler.
///
/// There is room for one duty, so every caller must name the same.
pub(crate) fn request_urgent_duty(duty: &'static fn(&Section)) {
    URGENT_DUTY.post(NonNull::from(duty));
    for entry in std::iter::successors(FIRST_ENTRY.get(), |entry| entry.next.get()) {
        entry.latch.wake();
    }
}

/// For a monitor that has just reset its alarm.
pub(super) fn run_urgent_duty(section: &Section) {
    if let Some(duty) = URGENT_DUTY.take() {
        // SAFETY: it came from a static reference.
        unsafe { duty.as_ref()(section) };
    }
}
