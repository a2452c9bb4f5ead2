//! What the kernel and the processor keep for each OS thread, such as its signal mask.
//!
//! That state cannot follow a goroutine. So one that changes it is pinned until it changes it back, and if it ends
//! first, the thread exits with it. Every change is also noted in the thread's [`Lineage`], for its spawns to inherit.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::handlers::as_handler;
use super::lineage::Lineage;
use super::signal_masks;
use crate::sched::{G, M, Section, as_thread, pin, unpin};
use crate::sys::signal::Mask;
use crate::sys::{arch, cpus, raw, thread};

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
            Aspect::Affinity => hash(&*cpus::own_mask()),
            // The nicer the thread, the higher this is.
            Aspect::Nice => (rustix::process::getpriority_process(None).unwrap_or(0) + 20) as u64,
            Aspect::Name => hash(thread::Name::current()),
            Aspect::TimerSlack => hash(rustix::thread::current_timer_slack().ok()),
            Aspect::Sandbox | Aspect::NotInherited => 0,
        }
    }
}

/// What an M's pinned goroutine has done to its thread.
#[derive(Default)]
pub(in crate::sched) struct Changes {
    /// For each aspect that it has changed, a digest of what that was.
    originals: [Cell<Option<u64>>; Aspect::COUNT],
    had_children: Cell<bool>,
}

impl Changes {
    /// Whether the thread was the parent of a process before the first change. Such a child may have asked for a signal
    /// at the thread's death, and is not the pinned goroutine's to end.
    pub(in crate::sched) fn had_children(&self) -> bool {
        self.had_children.get()
    }

    pub(in crate::sched) fn forget(&self) {
        self.had_children.set(false);
        for original in &self.originals {
            original.set(None);
        }
    }
}

/// Makes a `call` that may change one aspect of the caller's thread. Where that cannot be read, `succeeded` must tell.
pub(crate) fn change<R: Copy>(aspect: Aspect, succeeded: fn(R) -> bool, call: impl FnOnce() -> R) -> R {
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
                as_thread(signal_masks::follow_change);
            }
        }
        return result;
    }
    as_handler(|| {
        // The M is read only now, because until now the goroutine could move.
        let Some(m) = g.m.get() else { return call() };
        if !g.is_pinned() {
            m.local().changes.had_children.set(thread::has_children());
        }
        let read_and_call = || (aspect.digest(), call());
        let (before, result) = match aspect {
            Aspect::Nice | Aspect::Sandbox => m.slice_hint.suspend_for(read_and_call),
            _ => read_and_call(),
        };
        // A signal handler that the call let in may have forked, and this be the child.
        if !g.is_on_an_m() {
            return result;
        }
        let after = if aspect.is_readable() { aspect.digest() } else { succeeded(result).into() };
        note_change(&m, aspect, before, after);
        if aspect == Aspect::SignalMask && after != before {
            signal_masks::follow_change();
        }
        result
    })
}

/// Pins or unpins the calling goroutine, which must be unable to leave `m`.
pub(super) fn note_change(m: &M, aspect: Aspect, before: u64, after: u64) {
    let original = &m.local().changes.originals[aspect as usize];
    match original.get() {
        None if after != before => {
            original.set(Some(before));
            pin(&Section::enter());
            if aspect == Aspect::SignalMask {
                signal_masks::begin_own_mask(m);
            }
        }
        Some(digest) if after == digest && aspect.is_readable() => {
            original.set(None);
            unpin(&Section::enter());
            if aspect == Aspect::SignalMask {
                signal_masks::end_own_mask(m);
            }
        }
        _ => {}
    }
    if after != before {
        Lineage::note_change(aspect);
    }
}
