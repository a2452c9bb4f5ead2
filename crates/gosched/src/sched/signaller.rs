//! Sending an M the signal that preempts.
//!
//! It is SIGURG, which debuggers pass over, until the application handles that itself. The kernel drops a SIGURG that
//! is sent to a thread with one pending, so from then on it is glibc's signal for `setuid`. That one is queued, and no
//! application can send, block or handle it.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::{M, preempt};
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::signal::{self, Mask, SIGSETXID};
use crate::sys::spin::SpinLock;
use crate::sys::thread::CpuTimer;

pub(super) const NO_TIMER: i32 = -1;

struct Signaller {
    number: c_int,
    /// The Ms whose timers send it.
    timed: heap::Vec<Ref<M>>,
}

/// Its holder has signals blocked, since a handler may call `sigaction`.
static SIGNALLER: SpinLock<Signaller> = SpinLock::new(Signaller { number: libc::SIGURG, timed: heap::vec() });

fn with_signaller(f: impl FnOnce(&mut Signaller)) {
    let mask = Mask::ALL.change(libc::SIG_BLOCK);
    f(&mut SIGNALLER.lock());
    mask.apply();
}

/// The value that tells our signals from everyone else's.
fn tag() -> usize {
    &raw const SIGNALLER as usize
}

pub(super) fn has_sent(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal with either code has a value.
    matches!(info.si_code, libc::SI_TIMER | libc::SI_QUEUE) && unsafe { info.si_value() }.sival_ptr as usize == tag()
}

/// Stops using SIGURG, for good, if the application has a handler for it. The caller must be unable to leave its thread.
pub(crate) fn leave_sigurg_if_handled() {
    if !preempt::SIGURG.has_handler_behind() || !super::is_first_process() {
        return;
    }
    with_signaller(|signaller| {
        if std::mem::replace(&mut signaller.number, SIGSETXID) == SIGSETXID {
            return;
        }
        signal::keep_setxid_on_stack();
        for m in &signaller.timed {
            m.replace_timer(CpuTimer::new(m.tid(), SIGSETXID, tag()));
            // The old one may have been armed.
            m.signal_at_tick();
        }
    });
}

impl Ref<M> {
    pub(super) fn start_timer(self) {
        if preempt::can_signal() {
            with_signaller(|signaller| {
                self.replace_timer(CpuTimer::new(self.tid(), signaller.number, tag()));
                signaller.timed.push(self);
            });
        }
    }

    pub(super) fn stop_timer(self) {
        with_signaller(|signaller| {
            signaller.timed.retain(|&m| m != self);
            self.replace_timer(None);
        });
    }
}

impl M {
    /// None if the kernel would not give one.
    fn timer(&self) -> Option<CpuTimer> {
        Some(self.cpu_timer.load(Relaxed)).filter(|&id| id != NO_TIMER).map(CpuTimer)
    }

    /// Under the signaller's lock. Arming the old one afterwards does nothing.
    fn replace_timer(&self, new: Option<CpuTimer>) {
        let old = self.timer();
        self.cpu_timer.store(new.map_or(NO_TIMER, |timer| timer.0), Relaxed);
        old.into_iter().for_each(CpuTimer::delete);
    }

    /// Signals the M at the first kernel tick that finds it running. That cannot make a system call fail with `EINTR`.
    #[doc(alias = "preemptM")]
    pub(super) fn signal_at_tick(&self) {
        self.timer().into_iter().for_each(CpuTimer::arm);
    }

    /// Signals the M now, which can.
    pub(super) fn signal_now(&self) {
        if preempt::can_signal() {
            with_signaller(|signaller| self.tid().signal(signaller.number, tag()));
        }
    }
}
