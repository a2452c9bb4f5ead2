//! What is done once for the whole process, before its first runtime.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::{G, host, overflow, preempt};
use crate::slot::Template;
use crate::sys::clock::Time;
use crate::sys::{fence, loader, raw, signal};

static FORKED: AtomicBool = AtomicBool::new(false);
static MALLOC_IS_LIBCS: AtomicBool = AtomicBool::new(false);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Checks that this process can have goroutines, and prepares it for them. Otherwise says why not.
pub(crate) fn initialize() -> Result<&'static Template, &'static str> {
    static TEMPLATE: OnceLock<Result<Template, &'static str>> = OnceLock::new();
    let prepare = || {
        // First, because it is quick only while the process has a single thread.
        fence::initialize();
        let template = Template::learn(&G::current().fiber)?;
        // The first reading finds the vDSO, which a signal handler should not have to do.
        Time::now();
        PROCESS.store(std::process::id(), Relaxed);
        MALLOC_IS_LIBCS.store(loader::symbol(c"malloc") == loader::symbol_in(loader::LIBC, c"malloc"), Relaxed);
        super::debugger::publish(&template);
        preempt::install();
        overflow::install();
        host::install();
        super::leave_sigurg_if_handled();
        // SAFETY: the handler only changes its own thread and an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        Ok(template)
    };
    TEMPLATE.get_or_init(prepare).as_ref().map_err(|&obstacle| obstacle)
}

/// Whether this is the child of a process that had runtimes. Their threads did not come along, and their locks may be
/// held for ever.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Whether the caller is in the process that has the runtimes. It costs a system call, and unlike [`is_forked`] it
/// also tells a child of `vfork` or `clone`.
pub(crate) fn is_first_process() -> bool {
    std::process::id() == PROCESS.load(Relaxed)
}

/// Whether nothing has replaced `malloc`. glibc's own calls none of our hooks.
#[inline]
pub(crate) fn malloc_is_libcs() -> bool {
    MALLOC_IS_LIBCS.load(Relaxed)
}

/// Makes the child's one thread a plain thread.
extern "C" fn after_fork() {
    FORKED.store(true, Relaxed);
    let g = G::current();
    if g.m.get().is_some() {
        // SAFETY: an empty range installs nothing. Ours is in the M's stack, which glibc now offers to new threads.
        unsafe { signal::set_alternate_stack(0..0) };
    }
    g.m.set(None);
    g.runtime.set(None);
}

/// Ends the thread of a goroutine that has forked and then returned in the child. The child ends with its last thread.
#[cold]
pub(super) fn end_forked_goroutine() -> ! {
    assert!(is_forked(), "a goroutine inside the runtime has a P");
    // SAFETY: nothing on this stack is used again.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        raw::syscall(libc::SYS_exit, [0]);
    }
    unreachable!("a thread outlived its exit")
}
