//! A dump on SIGQUIT.
//!
//! No thread waits for the signal, so its handler has to start one. That is safe only if it has not interrupted libc.
//! If it has, it has the signal sent again shortly.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sched::G;
use crate::sched::os_thread::helpers;
use crate::sys::clock::Time;
use crate::sys::signal::{self, Chain};
use crate::sys::{arch, futex, loader, text, thread};

/// How often the signal is sent again. After that, a thread that is always in a library is taken not to be in `malloc`.
const MAX_ATTEMPTS: u32 = 50;

static SIGQUIT: Chain = Chain::new();

/// The id of the process that installed the handler, and its executable's code.
static INSTALLED_IN: OnceLock<(u32, Range<usize>)> = OnceLock::new();

pub(super) fn install() {
    INSTALLED_IN.get_or_init(|| (std::process::id(), loader::executable_code()));
    // SAFETY: the handler starts a thread only where the module's header says that it may.
    unsafe { SIGQUIT.install_as_default(libc::SIGQUIT, on_signal, libc::SA_RESTART) };
}

unsafe extern "C" fn on_signal(number: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    static ATTEMPTS_MADE: AtomicU32 = AtomicU32::new(0);
    // A handler that replaced ours unseen may be passing the signal on.
    if !SIGQUIT.is_in_place(number) {
        return;
    }
    let Some((_, code)) = INSTALLED_IN.get().filter(|(process, _)| *process == std::process::id()) else { die() };
    // SAFETY: the kernel passes this to a handler.
    let context = unsafe { &*context.cast() };
    let was_waiting = arch::was_waiting(context);
    let is_safe = was_waiting || code.contains(&arch::interrupted_at(context).pc);
    if !is_safe
        && ATTEMPTS_MADE.fetch_add(1, Relaxed) < MAX_ATTEMPTS
        && thread::signal_later(number, Duration::from_millis(1)).is_ok()
    {
        return;
    }
    // If the dump gets stuck, a second signal ends the process at once.
    signal::reset(number);
    let dump_and_die = || {
        text::print(format!("SIGQUIT: quit\n\n{}", super::dump()).as_bytes());
        die()
    };
    if helpers::spawn(c"gosched-quit", dump_and_die).is_err() {
        die();
    }
    // The call might fail with `EINTR`, on which the program might exit before the dump is out.
    if was_waiting && !G::current().is_in_runtime() {
        futex::sleep_until(Time::NEVER);
    }
}

fn die() -> ! {
    signal::act_by_default(libc::SIGQUIT);
    // SAFETY: it has no preconditions. Only the first process of a container gets here, being immune to the signal.
    unsafe { libc::_exit(128 + libc::SIGQUIT) }
}
