//! Each of the application's handlers is installed behind a trampoline that runs it as on a plain thread: it may have
//! interrupted `malloc`, so it must not park or be preempted. None of this shows in the actions that are reported.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use libc::{SA_NODEFER, SA_SIGINFO, SIG_IGN, siginfo_t};

use super::pause;
use crate::sched::os_thread::handlers::as_handler;
use crate::sys::signal::{self, Mask, SIGNALS};

/// Each signal's latest [`Handler`], written by whoever calls [`exchange`].
static HANDLERS: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; _];

/// A handler's address, and above it what the trampoline's own action hides of the application's.
#[derive(Clone, Copy)]
struct Handler(usize);

impl Handler {
    const WANTS_INFO: usize = 1 << 63;
    const HAS_NODEFER: usize = 1 << 62;
    const IS_UNBLOCKED: usize = 1 << 61;

    fn new(signal: c_int, action: &libc::sigaction) -> Handler {
        let mut bits = action.sa_sigaction;
        if action.sa_flags & SA_SIGINFO != 0 {
            bits |= Self::WANTS_INFO;
        }
        if action.sa_flags & SA_NODEFER != 0 {
            bits |= Self::HAS_NODEFER;
            if Mask::from(&action.sa_mask).0 & Mask::of(signal).0 == 0 {
                bits |= Self::IS_UNBLOCKED;
            }
        }
        Handler(bits)
    }

    fn address(self) -> usize {
        self.0 & (Self::IS_UNBLOCKED - 1)
    }

    fn flags(self) -> c_int {
        let flag = |bit, flag| if self.0 & bit != 0 { flag } else { 0 };
        flag(Self::WANTS_INFO, SA_SIGINFO) | flag(Self::HAS_NODEFER, SA_NODEFER)
    }
}

/// The trampoline always starts and ends with its signal blocked, which is how preemption knows to keep off until
/// `as_handler` says so.
unsafe extern "C-unwind" fn trampoline(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Function = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
    // Acquire pairs with the swap in `exchange`.
    let handler = Handler(HANDLERS[signal as usize].load(Acquire));
    as_handler(|| {
        let mut earlier_mask = None;
        if handler.0 & Handler::IS_UNBLOCKED != 0 {
            earlier_mask = Some(Mask::of(signal).change(libc::SIG_UNBLOCK));
        }
        // SAFETY: the application installed it. One that takes only the signal number ignores the other registers.
        let call = || unsafe { std::mem::transmute::<usize, Function>(handler.address())(signal, info, context) };
        // SAFETY: the trampoline is installed with `SA_SIGINFO`, so the kernel passes a description.
        pause::around_handler(signal, unsafe { &*info }, call);
        if let Some(mask) = earlier_mask {
            mask.apply();
        }
    });
}

/// Installs `new` if it is given, and returns the earlier action as the application gave it. None if libc refuses, and
/// has set `errno`. The signal must be in `1..SIGNALS`.
///
/// # Safety
/// The new handler must be fit to be one.
pub(crate) unsafe fn exchange(signal: c_int, mut new: Option<libc::sigaction>) -> Option<libc::sigaction> {
    let entry = &HANDLERS[signal as usize];
    let trampoline = trampoline as *const () as usize;
    let earlier = match &mut new {
        Some(new) if new.sa_sigaction > SIG_IGN && new.sa_sigaction != trampoline => {
            // Release pairs with the acquire in `trampoline`.
            let earlier = entry.swap(Handler::new(signal, new).0, AcqRel);
            new.sa_sigaction = trampoline;
            new.sa_flags = new.sa_flags & !SA_NODEFER | SA_SIGINFO;
            Handler(earlier)
        }
        _ => Handler(entry.load(Relaxed)),
    };
    // SAFETY: the caller vouches for its handler.
    let mut old = unsafe { signal::exchange(signal, new.as_ref()) }?;
    if old.sa_sigaction == trampoline {
        old.sa_sigaction = earlier.address();
        old.sa_flags = old.sa_flags & !SA_SIGINFO | earlier.flags();
    }
    Some(old)
}
