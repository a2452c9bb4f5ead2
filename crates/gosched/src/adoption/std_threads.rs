//! Telling std's threads from others, by watching std start one.
//!
//! All of them begin in one private function of std's. A C library's threads begin elsewhere, and so do ours.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::sched::os_thread::exemption;
use crate::sched::stacks::overflow;
use crate::sched::{G, as_thread, is_forked, sim};

/// How std starts a thread in this process.
pub(crate) struct StdThreads {
    routine: usize,
    /// Whether the routine asks for its thread's attributes and then its alternate stack, in order to explain an
    /// overflow. It does so only if std has installed its handler for SIGSEGV.
    pub(super) watches_for_overflow: bool,
}

/// Set before any thread is adopted.
static LEARNED: OnceLock<StdThreads> = OnceLock::new();

/// Whether threads are adopted outside simulations too. It orders nothing.
static IS_ON: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LATEST_ROUTINE: Cell<usize> = const { Cell::new(0) };
    static HAS_ASKED_FOR_ATTRIBUTES: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn turn_on() {
    learn();
    IS_ON.store(true, Relaxed);
}

/// Prepares for adoption. A simulation needs no more, since it always adopts.
pub(crate) fn learn() {
    // As a thread, so that a simulation neither refuses the thread nor schedules the join.
    LEARNED.get_or_init(|| as_thread(watch_one_start));
    overflow::find_sites_with(super::spawn_site);
}

fn watch_one_start() -> StdThreads {
    let started = std::thread::Builder::new().spawn(|| HAS_ASKED_FOR_ATTRIBUTES.get());
    // The hook has seen the routine even if the system has refused the thread.
    let routine = LATEST_ROUTINE.get();
    StdThreads { routine, watches_for_overflow: started.is_ok_and(|thread| thread.join().unwrap_or(false)) }
}

/// For `pthread_create`. None unless the caller's new thread, which is to run `routine`, should be adopted.
#[inline]
pub(crate) fn recognise(routine: usize) -> Option<&'static StdThreads> {
    let Some(learned) = LEARNED.get() else {
        LATEST_ROUTINE.set(routine);
        return None;
    };
    let is_wanted = if sim::is_active() { !G::current().is_in_runtime() } else { IS_ON.load(Relaxed) };
    (is_wanted && routine == learned.routine && !exemption::wants_real_threads() && !is_forked()).then_some(learned)
}

/// For `pthread_getattr_np`.
pub(crate) fn note_attributes_asked_for() {
    HAS_ASKED_FOR_ATTRIBUTES.set(true);
}

#[inline]
pub(super) fn may_be_adopted() -> bool {
    LEARNED.get().is_some()
}
