//! Goroutines in `pause` or `sigsuspend`, which wait for a handler to run on their thread.
//!
//! The kernel may pick one of our threads for a signal, where a program with plain threads had no other to pick: an
//! idle M, or the thread that waits in `run` for the caller. A handler that runs there ends a goroutine's wait too.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use crate::sched::os_thread::handlers::as_handler;
use crate::sched::os_thread::remote;
use crate::sched::{self, G, StandIn};
use crate::sys::signal::Mask;
use crate::sys::thread::Tid;

const NOBODY: c_int = 0;

/// A goroutine that waits for a handler. Handlers read these, so there is no lock.
struct Pauser {
    /// Set by the goroutine that takes the entry, and cleared by whoever ends its wait.
    is_taken: AtomicBool,
    /// The thread that it is on, which it writes last. Whoever swaps this for [`NOBODY`] ends the wait.
    thread: AtomicI32,
    /// The thread that waits in `run` for it, if it is a main goroutine. The goroutine writes it.
    stand_in: AtomicI32,
    /// The signals that it has blocked. The goroutine writes it.
    blocked: AtomicU64,
}

/// What came of an attempt to free an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unlisted {
    ByCaller,
    /// The entry is another thread's, or somebody else freed it first.
    No,
}

/// A signal ends only one wait, so it does no harm that those past the first few are left to the kernel.
static PAUSERS: [Pauser; 16] = [const {
    Pauser {
        is_taken: AtomicBool::new(false),
        thread: AtomicI32::new(NOBODY),
        stand_in: AtomicI32::new(NOBODY),
        blocked: AtomicU64::new(0),
    }
}; _];

impl Pauser {
    /// Lists the caller, which must be unable to leave its thread.
    fn list(blocked: Mask) -> Option<&'static Pauser> {
        // Acquire pairs with the release in `unlist`.
        let pauser = PAUSERS.iter().find(|pauser| !pauser.is_taken.swap(true, Acquire))?;
        pauser.stand_in.store(StandIn::of_caller().map_or(NOBODY, |thread| thread.0), Relaxed);
        pauser.blocked.store(blocked.0, Relaxed);
        // Release pairs with the acquire in `end_a_pause`.
        pauser.thread.store(Tid::current().0, Release);
        Some(pauser)
    }

    /// Frees the entry if it is still `thread`'s.
    fn unlist(&self, thread: Tid) -> Unlisted {
        if self.thread.compare_exchange(thread.0, NOBODY, Relaxed, Relaxed).is_err() {
            return Unlisted::No;
        }
        // Release pairs with the acquire in `list`.
        self.is_taken.store(false, Release);
        Unlisted::ByCaller
    }
}

/// Lists the calling goroutine while `wait` sleeps in the kernel with these signals blocked.
pub(crate) fn wait_for_handler(blocked: Mask, wait: impl FnOnce() -> c_int) -> c_int {
    as_handler(|| {
        let pauser = Pauser::list(blocked);
        let result = wait();
        if let Some(pauser) = pauser {
            pauser.unlist(Tid::current());
        }
        result
    })
}

/// Runs the application's `handler` for a signal, and then ends the wait of a goroutine that could have been given it.
pub(super) fn around_handler(signal: c_int, info: &libc::siginfo_t, handler: impl FnOnce()) {
    if !PAUSERS.iter().any(|pauser| pauser.is_taken.load(Relaxed)) || !sched::is_first_process() {
        return handler();
    }
    let here = Tid::current();
    // The kernel ends a wait on this thread itself. The handler may leave by `longjmp`, so the entry goes first.
    let ends_own_wait = PAUSERS.iter().any(|pauser| pauser.unlist(here) == Unlisted::ByCaller);
    let is_fault = info.si_code > 0 && sched::os_thread::signal_masks::FAULTS.contains(&signal);
    let is_for_process = info.si_code != libc::SI_TKILL && !is_fault;
    handler();
    if !ends_own_wait && is_for_process {
        end_a_pause(signal, here);
    }
}

/// Interrupts one goroutine that has not blocked the signal. As the kernel does, it prefers a main goroutine.
fn end_a_pause(signal: c_int, here: Tid) {
    for wants_main in [true, false] {
        for pauser in &PAUSERS {
            // Acquire pairs with the release in `Pauser::list`.
            let thread = Tid(pauser.thread.load(Acquire));
            let stand_in = pauser.stand_in.load(Relaxed);
            let could_take_it = thread.0 != NOBODY
                && (stand_in != NOBODY) == wants_main
                && (stand_in == here.0 || G::current().is_on_an_m())
                && pauser.blocked.load(Relaxed) & Mask::of(signal).0 == 0;
            if could_take_it && pauser.unlist(thread) == Unlisted::ByCaller {
                return remote::interrupt(thread);
            }
        }
    }
}
