//! Signals that a goroutine brings on itself while it has inherited a mask that blocks them.
//!
//! The kernel leaves such a signal pending on the OS thread, which other goroutines share. One that raises it on purpose
//! wants it back, so it is pinned. One that writes to a broken pipe seldom does, and there may be thousands of those. So
//! its SIGPIPE stays behind, and is dropped if another goroutine is about to unblock it.

use std::cell::Cell;
use std::ffi::c_int;

use super::kernel_state::{self, Aspect};
use crate::sched::G;
use crate::sys::raw;
use crate::sys::signal::{Mask, SIGNALS};

thread_local!(static HAS_BROKEN_PIPE: Cell<bool> = const { Cell::new(false) });

/// Whether the caller is on a thread that blocks `signal` for all its goroutines.
fn is_blocked_for_all(signal: c_int) -> bool {
    let is_in = |mask: Mask| (1..SIGNALS as c_int).contains(&signal) && mask.without(signal) != mask;
    G::current().m.get().is_some_and(|m| is_in(m.scheduler.signals.mask()))
}

/// Makes a `call` that sends `signal` to the caller's thread, and gives zero if it did.
pub(crate) fn send_to_self(signal: c_int, call: impl FnOnce() -> c_int) -> c_int {
    if !is_blocked_for_all(signal) {
        return call();
    }
    kernel_state::change(Aspect::NotInherited, |result| result == 0, call)
}

/// Follows a call that has failed, and set `errno`.
#[inline]
pub(crate) fn note_failed_call() {
    if std::io::Error::last_os_error().raw_os_error() == Some(libc::EPIPE) {
        HAS_BROKEN_PIPE.set(true);
    }
}

/// For a caller that is about to unblock SIGPIPE, and cannot leave its thread meanwhile.
pub(crate) fn drop_sigpipe_of_others() {
    if !is_blocked_for_all(libc::SIGPIPE) || HAS_BROKEN_PIPE.take() {
        return;
    }
    let wanted = Mask::of(libc::SIGPIPE);
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: zeros make a valid `siginfo_t`, and the kernel gets pointers to values of the types that it expects.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let arguments = [&raw const wanted.0 as usize, &raw mut info as usize, &raw const no_wait as usize, 8];
        if raw::syscall(libc::SYS_rt_sigtimedwait, arguments) < 0 {
            return;
        }
        let process = std::process::id();
        // A write's signal looks as if the process had sent it with `kill`. Any other goes back.
        if info.si_code != libc::SI_USER || info.si_pid() as u32 != process {
            let thread = raw::syscall(libc::SYS_gettid, []) as usize;
            let arguments = [process as usize, thread, libc::SIGPIPE as usize, &raw const info as usize];
            raw::syscall(libc::SYS_rt_tgsigqueueinfo, arguments);
        }
    }
}
