//! Signal handlers that share their signal with the application.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::raw::syscall;

pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// One of our handlers, in front of whatever was installed before it.
pub(crate) struct Chain(OnceLock<libc::sigaction>);

impl Chain {
    pub(crate) const fn new() -> Chain {
        Chain(OnceLock::new())
    }

    /// # Safety
    /// `handler` must be safe to run at any instruction of any thread.
    pub(crate) unsafe fn install(&self, signal: c_int, handler: Handler, flags: c_int) {
        // SAFETY: zero is a valid action, and the caller vouches for the handler. The old action is in place before
        // our handler can look for it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null_mut(), &mut action);
            if self.0.set(action).is_ok() {
                action = std::mem::zeroed();
                (action.sa_sigaction, action.sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
                libc::sigaction(signal, &action, null_mut());
            }
        }
    }

    /// Runs the earlier handler with the signals that it asked to have blocked. Returns false if there was none.
    ///
    /// # Safety
    /// The arguments must be those that our handler was given.
    pub(crate) unsafe fn forward(&self, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
        let Some(action) = self.0.get().filter(|action| action.sa_sigaction > libc::SIG_IGN) else { return false };
        let itself = if action.sa_flags & libc::SA_NODEFER == 0 { Mask::of(signal) } else { Mask(0) };
        // Returning from our handler restores the mask.
        Mask(Mask::current().0 | Mask::from(&action.sa_mask).0 | itself.0).apply();
        // SAFETY: a handler that takes only the signal number ignores the other two registers.
        unsafe { std::mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context) };
        true
    }
}

/// A thread's set of blocked signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mask(u64);

impl Mask {
    /// All but the two that glibc uses for cancellation and `setuid`.
    pub(crate) const ALL: Mask = Mask(!(Mask::of(32).0 | Mask::of(33).0));

    const fn of(signal: c_int) -> Mask {
        Mask(1 << (signal - 1))
    }

    pub(crate) fn without(self, signal: c_int) -> Mask {
        Mask(self.0 & !Mask::of(signal).0)
    }

    pub(crate) fn current() -> Mask {
        let mut mask = 0;
        // SAFETY: the kernel writes eight bytes.
        unsafe { syscall(libc::SYS_rt_sigprocmask, [libc::SIG_BLOCK as usize, 0, &raw mut mask as usize, 8]) };
        Mask(mask)
    }

    pub(crate) fn apply(self) {
        // SAFETY: the kernel reads eight bytes.
        unsafe { syscall(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, &raw const self.0 as usize, 0, 8]) };
    }
}

impl From<&libc::sigset_t> for Mask {
    fn from(set: &libc::sigset_t) -> Mask {
        // SAFETY: the kernel's 64 signals are the first word of libc's larger set.
        Mask(unsafe { *std::ptr::from_ref(set).cast::<u64>() })
    }
}

/// Gives the calling thread a stack for handlers that ask for one, or takes it away if the range is empty.
///
/// # Safety
/// The range must stay unused for as long as it is installed.
pub(crate) unsafe fn set_alternate_stack(range: Range<usize>) {
    let flags = if range.is_empty() { libc::SS_DISABLE } else { 0 };
    let stack = libc::stack_t { ss_sp: range.start as *mut c_void, ss_flags: flags, ss_size: range.len() };
    // SAFETY: as the caller promises.
    unsafe { syscall(libc::SYS_sigaltstack, [&raw const stack as usize, 0]) };
}

/// Makes the return from a handler leave the alternate stack alone, in case it returns on another thread. The kernel
/// restores the one in the context, and ignores one of size zero.
pub(crate) fn keep_alternate_stack(context: &mut libc::ucontext_t) {
    context.uc_stack = libc::stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
}

/// Gives `signal` its default action back.
pub(crate) fn reset(signal: c_int) {
    let default_action = [0usize; 4];
    // SAFETY: the kernel reads its four-word `sigaction`, in which zero means the default.
    unsafe { syscall(libc::SYS_rt_sigaction, [signal as usize, &raw const default_action as usize, 0, 8]) };
}
