//! Sending an M the signal that preempts.
//!
//! It is SIGURG, which debuggers pass over, until the application handles that itself. The kernel drops a SIGURG that
//! is sent to a thread with one pending, so from then on it is glibc's signal for `setuid`. That one is queued, and no
//! application can send, block or handle it.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::signal::{SIGURG, can_preempt};
use crate::sched::{M, is_first_process};
use crate::sys::heap;
use crate::sys::pointer::Stable;
use crate::sys::signal::{self, Mask, SIGSETXID};
use crate::sys::spin::SpinLock;
use crate::sys::thread::ThreadTimer;

struct Sender {
    signal: c_int,
    /// The Ms whose timers send it.
    timed: heap::Vec<Stable<M>>,
}

static SENDER: SpinLock<Sender> = SpinLock::new(Sender { signal: libc::SIGURG, timed: heap::vec() });

/// Signals are blocked while the lock is held, since a handler may call `sigaction`, which takes it.
fn with_sender(f: impl FnOnce(&mut Sender)) {
    let mask = Mask::ALL.change(libc::SIG_BLOCK);
    f(&mut SENDER.lock());
    mask.apply();
}

/// The value that tells our signals from everyone else's.
fn tag() -> usize {
    &raw const SENDER as usize
}

pub(in crate::sched) fn has_sent(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal with either code has a value.
    matches!(info.si_code, libc::SI_TIMER | libc::SI_QUEUE) && unsafe { info.si_value() }.sival_ptr as usize == tag()
}

/// The id of an M's timer on its own CPU time. It is written under the sender's lock.
pub(crate) struct SignalTimer(AtomicI32);

impl SignalTimer {
    const NONE: i32 = -1;

    pub(in crate::sched) fn new() -> SignalTimer {
        SignalTimer(AtomicI32::new(SignalTimer::NONE))
    }

    /// None if the kernel would not give one.
    fn get(&self) -> Option<ThreadTimer> {
        Some(self.0.load(Relaxed)).filter(|&id| id != SignalTimer::NONE).map(ThreadTimer)
    }

    /// Arming the old timer afterwards does nothing.
    fn replace(&self, new: Option<ThreadTimer>) {
        let old = self.get();
        self.0.store(new.map_or(SignalTimer::NONE, |timer| timer.0), Relaxed);
        if let Some(old) = old {
            old.delete();
        }
    }

    /// Signals the M at the first kernel tick that finds it running. That cannot make a system call fail with `EINTR`.
    #[doc(alias = "preemptM")]
    pub(super) fn signal_at_tick(&self) {
        if let Some(timer) = self.get() {
            timer.arm();
        }
    }
}

/// Signals the M at once, which can make a system call fail with `EINTR`.
pub(super) fn signal_now(m: &M) {
    if can_preempt() {
        with_sender(|sender| m.tid().signal(sender.signal, tag()));
    }
}

pub(in crate::sched) fn start_timer(m: Stable<M>) {
    if can_preempt() {
        with_sender(|sender| {
            m.signal_timer.replace(ThreadTimer::in_cpu_time(m.tid(), sender.signal, tag()));
            sender.timed.push(m);
        });
    }
}

pub(in crate::sched) fn stop_timer(m: Stable<M>) {
    with_sender(|sender| {
        sender.timed.retain(|&other| other != m);
        m.signal_timer.replace(None);
    });
}

/// Stops using SIGURG, for good, if the application has a handler for it. The caller must be unable to leave its thread.
pub(crate) fn leave_sigurg_if_handled() {
    if !SIGURG.has_handler_behind() || !is_first_process() {
        return;
    }
    with_sender(|sender| {
        if sender.signal == SIGSETXID {
            return;
        }
        sender.signal = SIGSETXID;
        signal::keep_setxid_on_stack();
        for m in &sender.timed {
            m.signal_timer.replace(ThreadTimer::in_cpu_time(m.tid(), SIGSETXID, tag()));
            // The old one may have been armed.
            m.signal_timer.signal_at_tick();
        }
    });
}
