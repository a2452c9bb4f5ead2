//! Signal masks, and handlers that share their signal with the application.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::arch;
use super::raw::syscall;

pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// One more than the highest signal number.
pub(crate) const SIGNALS: usize = 65;

/// The signal with which glibc has every thread follow a `setuid` or a call like it.
pub(crate) const SIGSETXID: c_int = 33;

/// The stack that is allowed for a signal: the kernel's frame, and a handler of ours.
pub(crate) const SIGNAL_FRAME_BYTES: usize = 16 << 10;

unsafe extern "C" {
    /// glibc's other name for `sigaction`, which no hook replaces.
    fn __sigaction(signal: c_int, action: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// Our handler for each signal, if it has one. [`Chain::install`] sets it, once.
static CHAINS: [AtomicPtr<Chain>; SIGNALS] = [const { AtomicPtr::new(null_mut()) }; _];

/// One of our handlers, in front of the application's action for the same signal, whenever that was installed.
pub(crate) struct Chain {
    /// The process whose action this is. The child of a `vfork` shares our memory, but not our actions.
    process: AtomicU32,
    /// Our handler. `install` writes it and `process`.
    ours: AtomicUsize,
    /// The application's action is this field and the next two. Any thread that calls `sigaction` writes them.
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl Chain {
    pub(crate) const fn new() -> Chain {
        Chain {
            process: AtomicU32::new(0),
            ours: AtomicUsize::new(0),
            handler: AtomicUsize::new(libc::SIG_DFL),
            flags: AtomicI32::new(0),
            mask: AtomicU64::new(0),
        }
    }

    /// Puts `handler` in front of the present action. Only the first call has any effect.
    ///
    /// # Safety
    /// `handler` must be safe to run at any instruction of any thread.
    pub(crate) unsafe fn install(&'static self, signal: c_int, handler: Handler, flags: c_int) {
        if self.ours.swap(handler as usize, Relaxed) != 0 {
            return;
        }
        self.process.store(std::process::id(), Relaxed);
        let mut earlier = action(libc::SIG_DFL, 0, Mask::NONE);
        // SAFETY: the caller vouches for the handler. The earlier action is in place before ours can look for it.
        unsafe {
            __sigaction(signal, null(), &mut earlier);
            self.store(&earlier);
            // Release pairs with the acquire in `exchange`.
            CHAINS[signal as usize].store(std::ptr::from_ref(self).cast_mut(), Release);
            __sigaction(signal, &action(handler as usize, flags | libc::SA_SIGINFO, Mask::NONE), null_mut());
        }
    }

    /// Takes the place of the default action, if that is the present one, until the application sets any other.
    ///
    /// # Safety
    /// As for [`install`](Self::install).
    pub(crate) unsafe fn install_as_default(&'static self, signal: c_int, handler: Handler, flags: c_int) {
        if present_handler(signal) == libc::SIG_DFL {
            // SAFETY: as the caller promises.
            unsafe { self.install(signal, handler, flags) };
            self.process.store(0, Relaxed);
        }
    }

    /// Takes the place of the default action again, if [`install_as_default`](Self::install_as_default) once did.
    pub(crate) fn return_as_default(signal: c_int) {
        // SAFETY: a chain is a static. Acquire pairs with the release in `install`.
        let Some(chain) = (unsafe { CHAINS[signal as usize].load(Acquire).as_ref() }) else { return };
        if chain.process.load(Relaxed) == 0 && present_handler(signal) == libc::SIG_DFL {
            let ours = action(chain.ours.load(Relaxed), libc::SA_RESTART | libc::SA_SIGINFO, Mask::NONE);
            // SAFETY: whoever installed the handler vouched for it.
            unsafe { __sigaction(signal, &ours, null_mut()) };
        }
    }

    /// Whether the kernel would call our handler.
    pub(crate) fn is_in_place(&self, signal: c_int) -> bool {
        present_handler(signal) == self.ours.load(Relaxed)
    }

    /// Whether the application neither handles nor ignores the signal.
    pub(crate) fn has_default_behind(&self) -> bool {
        self.load().sa_sigaction == libc::SIG_DFL
    }

    pub(crate) fn has_handler_behind(&self) -> bool {
        self.load().sa_sigaction > libc::SIG_IGN
    }

    fn load(&self) -> libc::sigaction {
        // Acquire pairs with the release in `store`.
        action(self.handler.load(Acquire), self.flags.load(Relaxed), Mask(self.mask.load(Relaxed)))
    }

    fn store(&self, action: &libc::sigaction) {
        self.flags.store(action.sa_flags, Relaxed);
        self.mask.store(Mask::from(&action.sa_mask).0, Relaxed);
        // Release pairs with the acquire in `load`.
        self.handler.store(action.sa_sigaction, Release);
    }

    /// Runs the application's handler as the kernel would. Returns false if the default action is due instead.
    ///
    /// # Safety
    /// The arguments must be those that our handler was given.
    pub(crate) unsafe fn forward(&self, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> bool {
        let action = self.load();
        // SAFETY: the kernel passed both. A handler that takes only the signal number ignores the other registers.
        unsafe {
            if action.sa_sigaction <= libc::SIG_IGN {
                // Only a signal that was sent can be ignored, and not a fault.
                return action.sa_sigaction == libc::SIG_IGN && (*info).si_code <= 0;
            }
            if action.sa_flags & libc::SA_RESETHAND != 0 {
                self.handler.store(libc::SIG_DFL, Relaxed);
            }
            let interrupted = Mask::from(&(*context.cast::<libc::ucontext_t>()).uc_sigmask);
            let itself = if action.sa_flags & libc::SA_NODEFER == 0 { Mask::of(signal) } else { Mask::NONE };
            // Returning from our handler restores the mask.
            Mask(interrupted.0 | Mask::from(&action.sa_mask).0 | itself.0).apply();
            std::mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
        }
        true
    }
}

fn present_handler(signal: c_int) -> usize {
    let mut present = action(libc::SIG_DFL, 0, Mask::NONE);
    // SAFETY: the call only fills in the action.
    unsafe { __sigaction(signal, null(), &mut present) };
    present.sa_sigaction
}

pub(crate) fn action(handler: usize, flags: c_int, mask: Mask) -> libc::sigaction {
    // SAFETY: zero is a valid action, and the kernel's 64 signals are the first word of libc's larger set.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = flags;
        *(&raw mut action.sa_mask).cast() = mask.0;
        action
    }
}

/// `sigaction` as the application sees it: where we have a [`Chain`], its action is the one behind ours. Returns the
/// old action, or None with `errno` set. Safe in a signal handler.
///
/// # Safety
/// The new action's handler must be fit to be one.
pub(crate) unsafe fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    // SAFETY: a chain is a static. Acquire pairs with the release in `Chain::install`.
    let chain = CHAINS.get(signal as usize).and_then(|chain| unsafe { chain.load(Acquire).as_ref() });
    if let Some(chain) = chain.filter(|chain| chain.process.load(Relaxed) == std::process::id()) {
        let old = chain.load();
        if let Some(new) = new {
            chain.store(new);
        }
        return Some(old);
    }
    let mut old = action(libc::SIG_DFL, 0, Mask::NONE);
    // SAFETY: as the caller promises.
    if unsafe { __sigaction(signal, new.map_or(null(), std::ptr::from_ref), &mut old) } != 0 {
        return None;
    }
    match chain {
        Some(chain) if chain.ours.load(Relaxed) == old.sa_sigaction => Some(chain.load()),
        _ => Some(old),
    }
}

/// Puts `handler` in the place of glibc's handler for `setuid`, with every signal blocked, and first stores glibc's
/// in `theirs`. glibc installs that before it makes a thread, and its `sigaction` refuses to touch it.
///
/// # Safety
/// `handler` must call glibc's.
pub(crate) unsafe fn wrap_setxid(handler: Handler, theirs: &AtomicUsize) {
    // SAFETY: the caller vouches for the handler.
    unsafe {
        edit_setxid(|action| {
            theirs.store(action.handler, Relaxed);
            action.handler = handler as usize;
            action.mask = u64::MAX;
        });
    }
}

/// Has the handler for `setuid` run on the stack that it interrupts, and not on the alternate one.
pub(crate) fn keep_setxid_on_stack() {
    // SAFETY: the handler stays the same.
    unsafe { edit_setxid(|action| action.flags &= !(libc::SA_ONSTACK as usize)) };
}

/// # Safety
/// `edit` must leave a handler that is fit to be one.
unsafe fn edit_setxid(edit: impl FnOnce(&mut arch::KernelAction)) {
    let mut action = arch::KernelAction::default();
    // SAFETY: the kernel reads or writes one action.
    unsafe {
        syscall(libc::SYS_rt_sigaction, [SIGSETXID as usize, 0, &raw mut action as usize, 8]);
        if action.handler > libc::SIG_IGN {
            edit(&mut action);
            syscall(libc::SYS_rt_sigaction, [SIGSETXID as usize, &raw const action as usize, 0, 8]);
        }
    }
}

/// A thread's set of blocked signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mask(pub(crate) u64);

impl Mask {
    /// All but the two that glibc uses for cancellation and `setuid`.
    pub(crate) const ALL: Mask = Mask(!(Mask::of(32).0 | Mask::of(SIGSETXID).0));
    pub(crate) const NONE: Mask = Mask(0);

    pub(crate) const fn of(signal: c_int) -> Mask {
        Mask(1 << (signal - 1))
    }

    pub(crate) fn without(self, signal: c_int) -> Mask {
        Mask(self.0 & !Mask::of(signal).0)
    }

    pub(crate) fn current() -> Mask {
        Mask::NONE.change(libc::SIG_BLOCK)
    }

    pub(crate) fn apply(self) {
        self.change(libc::SIG_SETMASK);
    }

    /// Blocks, unblocks or sets these signals for the calling thread, and returns its old mask.
    pub(crate) fn change(self, how: c_int) -> Mask {
        let mut old = 0;
        // SAFETY: the kernel reads eight bytes and writes eight.
        unsafe {
            syscall(libc::SYS_rt_sigprocmask, [how as usize, &raw const self.0 as usize, &raw mut old as usize, 8])
        };
        Mask(old)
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

/// Makes the return from a handler leave the calling thread's alternate stack as it is. The kernel installs the one in
/// the context, which is that of the thread that took the signal.
pub(crate) fn keep_alternate_stack(context: &mut libc::ucontext_t) {
    // SAFETY: the kernel writes one `stack_t`.
    unsafe { syscall(libc::SYS_sigaltstack, [0, &raw mut context.uc_stack as usize]) };
}

/// The stack that preempting a goroutine may take: the handler's frames, its signal's, and those of one more signal.
pub(crate) fn preemption_stack_bytes() -> usize {
    const HANDLER_BYTES: usize = 8 << 10;
    (HANDLER_BYTES + 2 * rustix::param::linux_minsigstksz()).max(SIGNAL_FRAME_BYTES)
}

/// Gives `signal` its default action back.
pub(crate) fn reset(signal: c_int) {
    let default_action = arch::KernelAction::default();
    // SAFETY: the kernel reads one action, in which zero means the default.
    unsafe { syscall(libc::SYS_rt_sigaction, [signal as usize, &raw const default_action as usize, 0, 8]) };
}

/// Does now what `signal` does by default, which for most is to end the process.
pub(crate) fn act_by_default(signal: c_int) {
    reset(signal);
    Mask::of(signal).change(libc::SIG_UNBLOCK);
    super::thread::Tid::current().signal(signal, 0);
}
