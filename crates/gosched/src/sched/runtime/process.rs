//! What is done once for the whole process, before its first runtime.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::replaced_malloc;
use crate::sched::observe::gdb;
use crate::sched::os_thread::setxid;
use crate::sched::stacks::overflow;
use crate::sched::{G, preempt, set_as_thread};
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
        replaced_malloc::install();
        gdb::publish(&template);
        preempt::signal::install();
        overflow::install();
        setxid::install();
        preempt::sender::leave_sigurg_if_handled();
        // SAFETY: the handlers only change their own thread and an atomic.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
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

/// The caller's process, by which to tell threads that a fork has left behind. Where there are slots it costs nothing.
pub(crate) fn process_id() -> u32 {
    let first = PROCESS.load(Relaxed);
    if first == 0 || is_forked() { std::process::id() } else { first }
}

/// Whether nothing has replaced `malloc`. glibc's own calls none of our hooks.
#[inline]
pub(crate) fn malloc_is_libcs() -> bool {
    MALLOC_IS_LIBCS.load(Relaxed)
}

thread_local! {
    static FORKS_AS_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Handlers that were registered before ours run between this and our other two, and so as on a plain thread. An
/// allocator's hold all its locks there, and in the child none may park.
extern "C" fn before_fork() {
    FORKS_AS_THREAD.set(set_as_thread(true));
}

extern "C" fn after_fork_in_parent() {
    set_as_thread(FORKS_AS_THREAD.get());
}

extern "C" fn after_fork_in_child() {
    become_child(FORKS_AS_THREAD.get());
}

/// Makes the one thread of a new copy of the process a plain thread, and ends the [`set_as_thread`] that it was made under.
pub(crate) fn become_child(was_as_thread: bool) {
    let had_runtimes = PROCESS.load(Relaxed) != 0;
    FORKED.store(had_runtimes, Relaxed);
    let g = G::current();
    if g.m.get().is_some() {
        // SAFETY: an empty range installs nothing. Ours is in the M's stack, which glibc now offers to new threads.
        unsafe { signal::set_alternate_stack(0..0) };
    }
    if let Some(slot) = g.home.get() {
        slot.guard_after_fork();
    }
    if had_runtimes {
        g.m.set(None);
        g.runtime.set(None);
        g.scheduler.set(None);
    }
    set_as_thread(was_as_thread);
}

/// Ends the thread of a goroutine that has forked and then returned in the child. The child ends with its last thread.
#[cold]
pub(in crate::sched) fn end_forked_goroutine() -> ! {
    assert!(is_forked(), "a goroutine inside the runtime has a P");
    // SAFETY: nothing on this stack is used again.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        raw::syscall(libc::SYS_exit, [0]);
    }
    unreachable!("a thread outlived its exit")
}
