//! The signal handler, and the actions that it replaces.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::{io, ptr};

use libc::{SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, siginfo_t};

use super::Signal;
use super::number::SIGNALS;
use super::subscribers::note_caught;

/// Set in a handler's address if it takes three arguments.
const WANTS_INFO: usize = 1 << 63;

/// The handler that ours replaced for each signal, or `SIG_DFL` or `SIG_IGN`. [`Catcher::install`] writes it, and the
/// kernel orders that with the handler.
static EARLIER: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(SIG_DFL) }; _];

/// The process that installed the handler. A child of `fork` has the handler, and no thread to deliver its signals.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Our handler, in place for one signal. Dropping it puts the earlier action back.
pub(super) struct Catcher {
    signal: Signal,
    earlier: libc::sigaction,
}

impl Catcher {
    pub(super) fn install(signal: Signal) -> io::Result<Catcher> {
        let earlier = present_action(signal).ok_or_else(|| signal.unknown())?;
        PROCESS.store(std::process::id(), Relaxed);
        if earlier.sa_sigaction != our_handler() {
            let wants_info = earlier.sa_sigaction > SIG_IGN && earlier.sa_flags & SA_SIGINFO != 0;
            let handler = earlier.sa_sigaction | if wants_info { WANTS_INFO } else { 0 };
            EARLIER[signal.number() as usize].store(handler, Relaxed);
        }
        let mut ours = earlier;
        ours.sa_sigaction = our_handler();
        ours.sa_flags = SA_SIGINFO | SA_RESTART | earlier.sa_flags & libc::SA_ONSTACK;
        // SAFETY: the handler does only what is safe in one.
        if unsafe { libc::sigaction(signal.number(), &ours, ptr::null_mut()) } != 0 {
            return Err(signal.unknown());
        }
        Ok(Catcher { signal, earlier })
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        // An action that the program has set since is not ours to undo.
        if present_action(self.signal).is_some_and(|action| action.sa_sigaction == our_handler()) {
            // SAFETY: it is the action that was in place.
            unsafe { libc::sigaction(self.signal.number(), &self.earlier, ptr::null_mut()) };
            #[cfg(goroutines)]
            crate::sys::signal::Chain::return_as_default(self.signal.number());
        }
    }
}

/// Does what `signal` does by default, if that is its action now.
pub(super) fn act_by_default(signal: Signal) {
    if present_action(signal).is_some_and(|action| action.sa_sigaction == SIG_DFL) {
        // SAFETY: the calls touch no memory.
        unsafe { libc::kill(libc::getpid(), signal.number()) };
    }
}

fn present_action(signal: Signal) -> Option<libc::sigaction> {
    // SAFETY: zero is a valid action, which the call only fills in.
    unsafe {
        let mut action = std::mem::zeroed();
        if libc::sigaction(signal.number(), ptr::null(), &mut action) == 0 { Some(action) } else { None }
    }
}

fn our_handler() -> usize {
    on_signal as *const () as usize
}

unsafe extern "C" fn on_signal(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // The signal that the caller is passing on. The earlier handler may have replaced ours once, and pass it back.
    thread_local!(static PASSING_ON: Cell<c_int> = const { Cell::new(0) });
    let earlier = EARLIER[number as usize].load(Relaxed);
    if earlier > SIG_IGN && PASSING_ON.get() == number {
        return;
    }
    if PROCESS.load(Relaxed) == std::process::id() {
        note_caught(Signal::from_number(number));
    } else if earlier == SIG_DFL {
        // SAFETY: both calls are safe in a handler. The signal is delivered when this one returns.
        unsafe {
            libc::signal(number, SIG_DFL);
            libc::raise(number);
        }
    }
    if earlier > SIG_IGN {
        let outer = PASSING_ON.replace(number);
        // SAFETY: the program installed it as this signal's handler, with these arguments.
        unsafe {
            if earlier & WANTS_INFO != 0 {
                type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
                std::mem::transmute::<usize, Handler>(earlier & !WANTS_INFO)(number, info, context);
            } else {
                std::mem::transmute::<usize, unsafe extern "C" fn(c_int)>(earlier)(number);
            }
        }
        PASSING_ON.set(outer);
    }
}
