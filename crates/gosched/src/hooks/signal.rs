//! Installing a signal handler, raising a signal, and jumping out of a handler.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_ERR, sighandler_t};

use super::fail;
use super::real::real;
use crate::sched::as_thread;
use crate::sched::os_thread::handlers::before_jump;
use crate::sched::preempt::leave_sigurg_if_handled;
use crate::signals::actions;
use crate::sys::arch::JumpRegisters;
use crate::sys::signal::{Mask, SIGNALS, action, exchange};

/// The signals that are not to restart system calls. Whoever calls `siginterrupt` writes it.
static INTERRUPTING: AtomicU64 = AtomicU64::new(0);

fn is_signal(number: c_int) -> bool {
    (1..SIGNALS as c_int).contains(&number)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    if !is_signal(signal) {
        return fail(libc::EINVAL);
    }
    // SAFETY: the caller vouches for its handler, and each pointer is null or valid.
    unsafe {
        let Some(earlier) = actions::exchange(signal, new.as_ref().copied()) else { return -1 };
        if let Some(old) = old.as_mut() {
            *old = earlier;
        }
    }
    if signal == libc::SIGURG {
        as_thread(leave_sigurg_if_handled);
    }
    0
}

/// The older interfaces reach `sigaction` inside libc, and so past our hook.
unsafe fn set_handler(signal: c_int, handler: sighandler_t, choose: impl Fn(Mask) -> (c_int, Mask)) -> sighandler_t {
    if handler == SIG_ERR || !is_signal(signal) {
        return fail::<isize>(libc::EINVAL) as sighandler_t;
    }
    let (flags, mask) = choose(Mask::of(signal));
    let mut old = action(SIG_ERR, 0, Mask::NONE);
    // SAFETY: the caller vouches for its handler.
    unsafe { sigaction(signal, &action(handler, flags, mask), &mut old) };
    old.sa_sigaction
}

fn bsd_rules(itself: Mask) -> (c_int, Mask) {
    (if INTERRUPTING.load(Relaxed) & itself.0 == 0 { SA_RESTART } else { 0 }, itself)
}

fn system_v_rules(_: Mask) -> (c_int, Mask) {
    (SA_RESETHAND | SA_NODEFER, Mask::NONE)
}

macro_rules! set_handler_hooks {
    ($($name:ident by $rules:ident,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the arguments are the caller's, as libc takes them.
            unsafe { set_handler(signal, handler, $rules) }
        }
    )*};
}

set_handler_hooks! {
    signal by bsd_rules,
    bsd_signal by bsd_rules,
    sysv_signal by system_v_rules,
    __sysv_signal by system_v_rules,
}

#[unsafe(no_mangle)]
extern "C" fn siginterrupt(signal: c_int, interrupts: c_int) -> c_int {
    // SAFETY: the action that we put back has the handler that it had.
    unsafe {
        let Some(mut action) = exchange(signal, None) else { return -1 };
        if interrupts != 0 {
            INTERRUPTING.fetch_or(Mask::of(signal).0, Relaxed);
            action.sa_flags &= !SA_RESTART;
        } else {
            INTERRUPTING.fetch_and(!Mask::of(signal).0, Relaxed);
            action.sa_flags |= SA_RESTART;
        }
        if exchange(signal, Some(&action)).is_some() { 0 } else { -1 }
    }
}

/// A sanitizer delivers signals from its own.
#[cfg(not(sanitized))]
#[unsafe(no_mangle)]
extern "C-unwind" fn raise(signal: c_int) -> c_int {
    // SAFETY: that is its signature.
    crate::sched::os_thread::pending_signals::send_to_self(signal, || unsafe { real!(raise(c_int) -> c_int)(signal) })
}

/// The start of `jmp_buf`, as `<setjmp.h>` gives it.
#[repr(C)]
struct JumpBuffer {
    registers: JumpRegisters,
    mask_was_saved: c_int,
    mask: u64,
}

macro_rules! jump_hooks {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(buffer: *const JumpBuffer, value: c_int) -> ! {
            // SAFETY: the arguments are the caller's, and a buffer holds a mask if it says so.
            unsafe {
                before_jump(((*buffer).mask_was_saved != 0).then(|| Mask((*buffer).mask)));
                real!($name(*const JumpBuffer, c_int) -> !)(buffer, value)
            }
        }
    )*};
}

jump_hooks!(longjmp, _longjmp, siglongjmp, __longjmp_chk);
