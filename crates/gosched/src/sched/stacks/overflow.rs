//! Telling the user which goroutine overflowed its stack, and what to do about it.

use std::ffi::{c_int, c_void};
use std::panic::Location;
use std::sync::OnceLock;
use std::time::Duration;

use crate::sched::{G, Task, set_as_thread};
use crate::slot::{GUARD_BYTES, guards_may_raise_sigbus};
use crate::sys::arch;
use crate::sys::signal::{self, Chain, SIGNAL_FRAME_BYTES};
use crate::sys::text::report;

static SIGSEGV: Chain = Chain::new();
static SIGBUS: Chain = Chain::new();

type SiteFinder = fn(&'static Location<'static>) -> &'static Location<'static>;

static SITE_FINDER: OnceLock<SiteFinder> = OnceLock::new();

/// How long the search for a spawn site may put off the abort.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);

/// Says how to get from a task's site to the one to show, once there are tasks for which the two differ.
pub(crate) fn find_sites_with(finder: SiteFinder) {
    SITE_FINDER.get_or_init(|| finder);
}

pub(in crate::sched) fn install() {
    // SAFETY: the handler only reads the faulting thread's own G, and writes to standard error before it aborts.
    unsafe {
        SIGSEGV.install(libc::SIGSEGV, on_fault, libc::SA_ONSTACK);
        if guards_may_raise_sigbus() {
            SIGBUS.install(libc::SIGBUS, on_fault, libc::SA_ONSTACK);
        }
    }
}

unsafe extern "C" fn on_fault(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes these to a handler.
    let (code, address, at) =
        unsafe { ((*info).si_code, (*info).si_addr() as usize, arch::interrupted_at(&*context.cast())) };
    let own = G::current();
    // An M's own G is also what a goroutine finds while it visits the M's thread-locals.
    let g = own.m.get().filter(|_| !own.is_slot()).and_then(|m| m.current.get()).unwrap_or(own);
    let bottom = g.stack().start;
    let guard = bottom.saturating_sub(GUARD_BYTES)..bottom;
    // The kernel gives no address when it is its own signal frame that does not fit.
    let no_room_for_signal = code == libc::SI_KERNEL && (guard.start..bottom + SIGNAL_FRAME_BYTES).contains(&at.sp);
    if g.is_slot() && (no_room_for_signal || code > 0 && guard.contains(&address)) {
        explain(&g);
        std::process::abort();
    }
    let chain = if number == libc::SIGBUS { &SIGBUS } else { &SIGSEGV };
    // SAFETY: they are our own arguments.
    if !unsafe { chain.forward(number, info, context) } {
        // A fault happens again when we return. A signal that was merely sent does not.
        signal::reset(number);
        if code <= 0 {
            crate::sys::thread::Tid::current().signal(number, 0);
        }
    }
}

/// The search allocates, which never ends if it was the allocator that overflowed. So a timer is set to abort then.
fn report_site(task: &Task, finder: SiteFinder) {
    set_as_thread(true);
    signal::Mask::of(libc::SIGABRT).change(libc::SIG_UNBLOCK);
    if crate::sys::thread::signal_later(libc::SIGABRT, LONGEST_SEARCH).is_ok() {
        report(format_args!("It was spawned at {}.", finder(task.site)));
    }
}

fn explain(g: &G) {
    const REMEDY: &str = "Give it more with `Builder::stack_size` or GOSCHED_STACK_SIZE, or call `gosched::grow_stack` \
                          where it recurses";
    // A slot's own stack is a little larger than was asked for. Any other is a segment from `grow_stack`.
    let bytes = match g.scheduler() {
        Some(scheduler) if scheduler.stacks.stack_of(g) == Some(g.stack()) => {
            g.stack_class.get().bytes(scheduler.runtime.config())
        }
        _ => g.stack().len(),
    };
    let kib = bytes >> 10;
    // SAFETY: it is the faulting goroutine's own task, and that cannot end while we are in its handler.
    match g.task().map(|task| unsafe { task.get() }) {
        Some(task) => match SITE_FINDER.get() {
            Some(finder) => {
                report(format_args!("{task} has overflowed its stack of {kib} KiB."));
                report_site(task, *finder);
            }
            None => {
                report(format_args!("{task} has overflowed its stack of {kib} KiB. It was spawned at {}.", task.site));
            }
        },
        None => report(format_args!("a goroutine's destructor has overflowed its stack of {kib} KiB.")),
    }
    report(format_args!("{REMEDY}."));
}
