//! A goroutine's *host*: the OS thread that it is on, which has state of its own in the kernel and the processor.
//!
//! That state cannot follow a goroutine. So one that changes it is pinned until it changes it back, and if it ends
//! first, the thread exits with it. Every change is also noted in the thread's [`Lineage`], for its spawns to inherit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};

use super::{G, Lineage, Section, preempt, remote, signal_masks, signaller};
use crate::sys::signal::{self, Mask};
use crate::sys::{arch, raw, thread};

/// A part of a thread's state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aspect {
    SignalMask,
    AlternateStack,
    FloatSettings,
    Affinity,
    Nice,
    Name,
    TimerSlack,
    /// All that a new thread inherits but that we cannot read back: filters, namespaces, credentials and policies.
    Sandbox,
    /// All that we cannot read back and that a new thread does not inherit, such as being a tracer.
    NotInherited,
}

impl Aspect {
    const COUNT: usize = Aspect::NotInherited as usize + 1;

    fn is_readable(self) -> bool {
        !matches!(self, Aspect::Sandbox | Aspect::NotInherited)
    }

    /// A number that changes with the aspect's state in the calling thread, if that is readable. It leaves `errno` alone.
    pub(super) fn digest(self) -> u64 {
        fn hash(state: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            state.hash(&mut hasher);
            hasher.finish()
        }
        match self {
            Aspect::SignalMask => Mask::current().0,
            Aspect::AlternateStack => {
                let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
                // SAFETY: the kernel writes one `stack_t`.
                unsafe { raw::syscall(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
                hash((stack.ss_sp, stack.ss_flags, stack.ss_size))
            }
            Aspect::FloatSettings => arch::float_settings(),
            Aspect::Affinity => hash(&*crate::sys::cpus::own_mask()),
            Aspect::Nice => hash(rustix::process::getpriority_process(None).ok()),
            Aspect::Name => hash(thread::Name::current()),
            Aspect::TimerSlack => hash(rustix::thread::current_timer_slack().ok()),
            Aspect::Sandbox | Aspect::NotInherited => 0,
        }
    }
}

/// For each aspect that an M's pinned goroutine has changed, a digest of what it was.
#[derive(Default)]
pub(super) struct Changes([Cell<Option<u64>>; Aspect::COUNT]);

impl Changes {
    pub(super) fn forget(&self) {
        self.0.iter().for_each(|original| original.set(None));
    }
}

thread_local! {
    /// Whether [`as_host`] has taken the caller out of user code.
    static AS_HOST: Cell<bool> = const { Cell::new(false) };
}

/// As [`as_thread`](super::as_thread), for a signal handler or a call that may run one: `f` may leave by `longjmp`.
pub(crate) fn as_host<R>(f: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            leave_host();
        }
    }
    let g = G::current();
    if g.is_in_runtime() {
        return f();
    }
    // In this order, so that a handler that interrupts us and jumps always finds what it must undo.
    AS_HOST.set(true);
    compiler_fence(SeqCst);
    g.in_runtime.store(true, Relaxed);
    // Pairs with our own signal handlers, one of which may have come and gone in between.
    compiler_fence(SeqCst);
    AS_HOST.set(true);
    let _leave = Leave;
    f()
}

fn leave_host() {
    if AS_HOST.get() {
        // Pairs with our own signal handlers.
        compiler_fence(SeqCst);
        G::current().in_runtime.store(false, Relaxed);
        compiler_fence(SeqCst);
        AS_HOST.set(false);
    }
}

/// Prepares for a `longjmp` that sets the signal mask to `restored`, if any. It is taken to leave every handler.
pub(crate) fn before_jump(restored: Option<Mask>) {
    let g = G::current();
    if AS_HOST.get() || restored.is_some() && g.can_park() {
        super::as_thread(|| {
            if let Some(m) = g.m.get() {
                note_change(Aspect::SignalMask, m.runtime.signal_mask.0, restored.unwrap_or_else(Mask::current).0);
            }
        });
        leave_host();
    }
}

/// Makes a `call` that may change one aspect of the caller's thread. Where that cannot be read, `succeeded` must tell.
pub(crate) fn change_host<R: Copy>(aspect: Aspect, succeeded: fn(R) -> bool, call: impl FnOnce() -> R) -> R {
    let g = G::current();
    if g.is_in_runtime() {
        // A signal handler's change to the mask ends with it, and a child of `vfork` has its parent's records.
        return call();
    }
    if !g.is_on_an_m() {
        let result = call();
        if succeeded(result) {
            Lineage::note_change(aspect);
            if aspect == Aspect::SignalMask {
                super::as_thread(signal_masks::follow_change);
            }
        }
        return result;
    }
    as_host(|| {
        let m = G::current().m.get().filter(|_| matches!(aspect, Aspect::Nice | Aspect::Sandbox));
        m.inspect(|m| *m.is_changing.lock() = true);
        let before = aspect.digest();
        let result = call();
        m.inspect(|m| *m.is_changing.lock() = false);
        let after = if aspect.is_readable() { aspect.digest() } else { succeeded(result).into() };
        note_change(aspect, before, after);
        if aspect == Aspect::SignalMask && after != before {
            signal_masks::follow_change();
        }
        result
    })
}

/// Pins or unpins the calling goroutine, which must be unable to leave its thread.
fn note_change(aspect: Aspect, before: u64, after: u64) {
    let Some(m) = G::current().m.get() else { return };
    let original = &m.private.changes.0[aspect as usize];
    match original.get() {
        None if after != before => {
            original.set(Some(before));
            Section::enter().pin();
            if aspect == Aspect::SignalMask {
                m.begin_own_mask();
            }
        }
        Some(digest) if after == digest && aspect.is_readable() => {
            original.set(None);
            Section::enter().unpin();
            if aspect == Aspect::SignalMask {
                m.end_own_mask();
            }
        }
        _ => {}
    }
    if after != before {
        Lineage::note_change(aspect);
    }
}

/// The thread pointer of the caller's OS thread. The caller must be unable to leave that.
fn host_thread_pointer() -> usize {
    let scheduler = G::current().m.get().and_then(|m| m.private.scheduler.get());
    scheduler.map_or_else(arch::thread_pointer, |scheduler| scheduler.fiber.thread_pointer())
}

/// glibc's handle for the caller's OS thread. Use it only inside [`as_host`].
pub(crate) fn host_pthread() -> libc::pthread_t {
    // SAFETY: it only computes an address, at a fixed distance from the thread pointer.
    let own = unsafe { libc::pthread_self() } as usize;
    own.wrapping_sub(arch::thread_pointer()).wrapping_add(host_thread_pointer()) as libc::pthread_t
}

static GLIBC_SETXID: AtomicUsize = AtomicUsize::new(0);

/// Puts our handler in front of glibc's for `setuid`. The process must have started a thread.
pub(super) fn install() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the handler calls glibc's.
    INSTALLED.call_once(|| unsafe { signal::wrap_setxid(on_setxid, &GLIBC_SETXID) });
}

/// `setuid` signals each thread until the handler has ticked it off in that thread's own control block.
pub(super) unsafe extern "C" fn on_setxid(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let arguments = [number as usize, info as usize, context as usize];
    // SAFETY: every signal is blocked, the block is this thread's own, and the arguments are the kernel's.
    unsafe {
        if signaller::has_sent(&*info) {
            return preempt::on_signal(&mut *context.cast());
        }
        if remote::has_sent(&*info) {
            return remote::serve(&mut *context.cast());
        }
        if !G::current().is_on_an_m() {
            // On the thread back end the processor may be unable to change the thread pointer.
            return std::mem::transmute::<usize, signal::Handler>(GLIBC_SETXID.load(Relaxed))(number, info, context);
        }
        arch::call_with_thread_pointer(host_thread_pointer(), GLIBC_SETXID.load(Relaxed), arguments);
    }
}
