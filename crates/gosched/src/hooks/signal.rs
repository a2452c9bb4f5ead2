//! The application's signal handlers. Each is installed behind a relay that runs it as on a plain thread: it may have
//! interrupted `malloc`, so it must not park or be preempted. None of this shows through `sigaction`.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_ERR, SIG_IGN, sighandler_t, siginfo_t};

use super::fail;
use super::real::real;
use crate::sched::as_thread;
use crate::sched::os_thread::handlers::as_handler;
use crate::sched::os_thread::handlers::before_jump;
use crate::sched::preempt::leave_sigurg_if_handled;
use crate::sys::arch::JumpRegisters;
use crate::sys::signal::{Mask, SIGNALS, action, exchange};

/// Each signal's latest [`Relayed`]. One word each and no lock, because handlers and forked children call `sigaction`.
static RELAYED: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; _];

/// The signals that `siginterrupt` has told not to restart system calls.
static INTERRUPTING: AtomicU64 = AtomicU64::new(0);

/// A handler's address, and above it what the relay's own action hides of the application's.
#[derive(Clone, Copy)]
struct Relayed(usize);

impl Relayed {
    const WANTS_INFO: usize = 1 << 63;
    const HAS_NODEFER: usize = 1 << 62;
    const IS_UNBLOCKED: usize = 1 << 61;

    fn new(signal: c_int, action: &libc::sigaction) -> Relayed {
        let bit = |bit, is_set| if is_set { bit } else { 0 };
        let nodefer = action.sa_flags & SA_NODEFER != 0;
        let unblocked = nodefer && Mask::from(&action.sa_mask).0 & Mask::of(signal).0 == 0;
        let info = bit(Self::WANTS_INFO, action.sa_flags & SA_SIGINFO != 0);
        Relayed(action.sa_sigaction | info | bit(Self::HAS_NODEFER, nodefer) | bit(Self::IS_UNBLOCKED, unblocked))
    }

    fn handler(self) -> usize {
        self.0 & (Self::IS_UNBLOCKED - 1)
    }

    fn flags(self) -> c_int {
        let flag = |bit, flag| if self.0 & bit != 0 { flag } else { 0 };
        flag(Self::WANTS_INFO, SA_SIGINFO) | flag(Self::HAS_NODEFER, SA_NODEFER)
    }
}

/// It always starts and ends with its signal blocked, which is how preemption knows to keep off until `as_handler` says so.
unsafe extern "C-unwind" fn relay(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
    // Acquire pairs with the swap in `sigaction`.
    let relayed = Relayed(RELAYED[signal as usize].load(Acquire));
    as_handler(|| {
        let blocked = (relayed.0 & Relayed::IS_UNBLOCKED != 0).then(|| Mask::of(signal).change(libc::SIG_UNBLOCK));
        // SAFETY: the application installed it. One that takes only the signal number ignores the other registers.
        let handler = || unsafe { std::mem::transmute::<usize, Handler>(relayed.handler())(signal, info, context) };
        // SAFETY: the relay is installed with `SA_SIGINFO`, so the kernel passes a description.
        super::pause::around_handler(signal, unsafe { &*info }, handler);
        blocked.into_iter().for_each(Mask::apply);
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    let Some(entry) = RELAYED.get(signal as usize).filter(|_| signal != 0) else { return fail(libc::EINVAL) };
    let relay = relay as *const () as usize;
    // SAFETY: the pointer is the caller's, as libc takes it.
    let mut new = unsafe { new.as_ref() }.copied();
    let earlier = Relayed(match &mut new {
        Some(new) if new.sa_sigaction > SIG_IGN && new.sa_sigaction != relay => {
            // Release pairs with the acquire in `relay`.
            let earlier = entry.swap(Relayed::new(signal, new).0, AcqRel);
            (new.sa_sigaction, new.sa_flags) = (relay, new.sa_flags & !SA_NODEFER | SA_SIGINFO);
            earlier
        }
        _ => entry.load(Relaxed),
    });
    // SAFETY: the caller vouches for its handler, and `old` is null or valid.
    unsafe {
        let Some(mut was) = exchange(signal, new.as_ref()) else { return -1 };
        if was.sa_sigaction == relay {
            (was.sa_sigaction, was.sa_flags) = (earlier.handler(), was.sa_flags & !SA_SIGINFO | earlier.flags());
        }
        old.as_mut().into_iter().for_each(|old| *old = was);
    }
    if signal == libc::SIGURG {
        as_thread(leave_sigurg_if_handled);
    }
    0
}

/// The older interfaces reach `sigaction` inside libc, and so past our hook.
unsafe fn set_handler(signal: c_int, handler: sighandler_t, choose: impl Fn(Mask) -> (c_int, Mask)) -> sighandler_t {
    if handler == SIG_ERR || !(1..SIGNALS as c_int).contains(&signal) {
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
        exchange(signal, Some(&action)).map_or(-1, |_| 0)
    }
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
