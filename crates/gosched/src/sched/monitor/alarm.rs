//! How a monitor is woken, even by a signal handler, which may take no lock and cannot tell which runtimes still exist.

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::sched::Section;
use crate::sched::protocol::claim::Latch;
use crate::sched::protocol::duty::Duty;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::signal::Mask;
use crate::sys::thread::{ThreadTimer, Tid};

/// Entries are reused and never freed, so a signal handler can walk the list at any moment.
static FIRST_ENTRY: OnceLock<&'static Entry> = OnceLock::new();

static URGENT_DUTY: Duty<fn(&Section)> = Duty(AtomicPtr::new(null_mut()));

struct Entry {
    latch: Latch,
    is_in_use: AtomicBool,
    next: OnceLock<&'static Entry>,
}

impl Entry {
    fn all() -> impl Iterator<Item = &'static Entry> {
        std::iter::successors(FIRST_ENTRY.get(), |entry| entry.next.get()).copied()
    }

    /// The value that its watchdog's signal carries.
    fn tag(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }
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

    /// A timer that sets this alarm, by way of a signal to the calling thread.
    pub(super) fn make_watchdog(&self) -> Option<ThreadTimer> {
        ThreadTimer::in_real_time(Tid::current(), libc::SIGURG, self.0.tag())
    }

    /// The signal is let in only here, where an application's handler for it can hold up nothing of ours.
    pub(super) fn wait_with_watchdog(&self, deadline: Time) {
        Mask::ALL.without(libc::SIGURG).apply();
        self.wait(deadline);
        Mask::ALL.apply();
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
    for entry in Entry::all() {
        entry.latch.wake();
    }
}

/// For the handler of SIGURG: sets the alarm whose watchdog sent the signal. False if none did.
pub(in crate::sched) fn answer_watchdog(info: &libc::siginfo_t) -> bool {
    let Some((tag, _)) = ThreadTimer::expiry(info) else { return false };
    let Some(entry) = Entry::all().find(|entry| entry.tag() == tag) else { return false };
    entry.latch.wake();
    true
}

/// For a monitor that has just reset its alarm.
pub(super) fn run_urgent_duty(section: &Section) {
    if let Some(duty) = URGENT_DUTY.take() {
        // SAFETY: it came from a static reference.
        unsafe { duty.as_ref()(section) };
    }
}
