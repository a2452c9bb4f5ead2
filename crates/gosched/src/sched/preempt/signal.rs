//! The handler that stops a goroutine which never enters the runtime.
//!
//! The kernel has saved every register on the goroutine's stack by the time that it runs. So the handler only has to
//! enter the runtime, where the monitor's request makes it switch away like any other caller.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::sender;
use crate::sched::os_thread::setxid;
use crate::sched::protocol::lease::Requests;
use crate::sched::{G, M, Section, monitor, sim};
use crate::sys::signal::{self, Chain, Mask};
use crate::sys::{arch, loader};

pub(super) static SIGURG: Chain = Chain::new();

/// The code in which a goroutine may be stopped. Libraries such as libc hold locks and caches that belong to the OS
/// thread, so it is the executable's. It is unset if that holds `malloc`, which the scheduler itself calls.
static PREEMPTIBLE: OnceLock<Range<usize>> = OnceLock::new();

thread_local! {
    /// Whether the goroutine is in our handler with the signal unblocked, where it must not be stopped a second time.
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(in crate::sched) fn install() {
    arch::study_signal_frames();
    let code = loader::executable_code();
    if loader::symbol(c"malloc").is_some_and(|malloc| !code.contains(&(malloc.as_ptr() as usize))) {
        PREEMPTIBLE.get_or_init(|| code);
    }
    // The signal stays blocked as the handler starts, or a second one could take the handler for the goroutine's code.
    // SAFETY: the handler does nothing unless it has interrupted a goroutine's own code.
    unsafe { SIGURG.install(libc::SIGURG, on_sigurg, libc::SA_RESTART) };
}

/// False if something that no hook sees has replaced our handler of SIGURG.
pub(in crate::sched) fn is_handler_in_place() -> bool {
    SIGURG.is_in_place(libc::SIGURG)
}

/// Whether a signal can stop a goroutine in this program.
pub(super) fn can_preempt() -> bool {
    PREEMPTIBLE.get().is_some()
}

/// Whether a thread at `pc` has been given our signal, and has yet to run any of the handler.
pub(crate) fn is_entering_handler(pc: usize) -> bool {
    [on_sigurg as *const (), setxid::on_signal as *const ()].contains(&(pc as *const ()))
}

unsafe extern "C" fn on_sigurg(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes these to a handler.
    unsafe {
        if sender::has_sent(&*info) {
            preempt(&mut *context.cast());
        } else if !monitor::answer_watchdog(&*info) {
            SIGURG.forward(number, info, context);
        }
    }
}

/// For a handler that has been given our signal, with that blocked.
#[doc(alias = "asyncPreempt")]
pub(in crate::sched) fn preempt(context: &mut libc::ucontext_t) {
    let Some(m) = G::current().m.get() else { return };
    if !m.lease.requests().any(Requests::YIELD.or(Requests::REVOKED)) {
        return;
    }
    // SAFETY: it is our own signal's frame.
    if !is_safe_point(&m, context) || unsafe { arch::make_frame_movable(context) }.is_err() {
        return m.signal_timer.signal_at_tick();
    }
    let _unscheduled = sim::Unscheduled::new();
    IS_IN_HANDLER.set(true);
    // This fence and the next pair with our own signal handler.
    compiler_fence(SeqCst);
    // The goroutines that we switch to must be preemptible too.
    m.scheduler.signals.mask().apply();
    arch::set_float_settings(m.scheduler.inherited.float_settings);
    // The kernel starts a handler with the default rounding mode, which those goroutines must not get.
    arch::set_float_settings(m.scheduler.inherited.float_settings);
    // SAFETY: it is the goroutine's own `errno`, which the scheduler's calls to libc may change.
    unsafe {
        let errno = *libc::__errno_location();
        drop(Section::enter());
        *libc::__errno_location() = errno;
    }
    // The return from the handler puts the mask back. `Mask::ALL` would let in glibc's signal, which we also use.
    Mask(u64::MAX).apply();
    compiler_fence(SeqCst);
    IS_IN_HANDLER.set(false);
    signal::keep_alternate_stack(context);
}

/// Whether the signal has interrupted a goroutine's own code, and nothing else.
fn is_safe_point(m: &M, context: &libc::ucontext_t) -> bool {
    let g = G::current();
    let at = arch::interrupted_at(context);
    g.can_park()
        && !IS_IN_HANDLER.get()
        && PREEMPTIBLE.get().is_some_and(|code| code.contains(&at.pc))
        && g.stack().contains(&at.sp)
        // Any other mask means that we have interrupted another handler, which may have interrupted `malloc`.
        && Mask::from(&context.uc_sigmask) == m.scheduler.signals.mask()
}
