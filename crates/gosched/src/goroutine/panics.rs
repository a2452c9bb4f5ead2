//! What follows a panic that ends a goroutine, as [`OnPanic`] says.

use std::any::Any;
use std::sync::Once;
use std::time::Duration;

use super::slab_panic;
use crate::sched::observe::counters::{self, Count};
use crate::sched::{G, OnPanic, Section, Task, as_thread, is_forked, registry};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::text::print;

/// How long the exit of the process waits for a goroutine that may still be unwinding.
const TIME_TO_UNWIND: Duration = Duration::from_secs(1);

/// When the latest panic began on any runtime that aborts for one. The panic hook writes it, on any thread.
static LATEST_PANIC: AtomicTime = AtomicTime::new(Time::NEVER);

fn own_runtime_aborts() -> bool {
    G::current().runtime().is_some_and(|runtime| runtime.config().on_panic == OnPanic::Abort)
}

/// For a runtime that aborts. A goroutine often releases the main one while it unwinds, by dropping a sender or leaving a
/// wait group. The program must not then get to exit with success before that goroutine aborts.
pub(super) fn delay_exit_while_unwinding() {
    // SAFETY: this is the signature in every C library.
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    static INSTALLED: Once = Once::new();
    // Hooks cannot be changed during a panic.
    if std::thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            previous(info);
            if own_runtime_aborts() {
                LATEST_PANIC.set(Time::real());
            }
        }));
        atexit(wait_for_unwinding);
    });
}

/// For a goroutine whose closure has panicked, before anybody can join it.
#[cold]
#[inline(never)]
pub(crate) fn note_caught(payload: &(dyn Any + Send)) {
    let section = Section::enter();
    counters::count(Count::Panics);
    drop(section);
    slab_panic::note_caught(payload);
    if own_runtime_aborts() {
        let goroutine = G::with_own_task(Task::to_string).unwrap_or_default();
        let cause = if payload.is::<crate::Deadlock>() { "deadlock" } else { crate::contain::panic_text(payload) };
        print(
            format!("gosched: aborting, as `OnPanic::Abort` asks, because {goroutine} panicked: {cause}\n").as_bytes(),
        );
        std::process::abort();
    }
}

/// Nothing says when a panic has been caught, so this waits for as long as any goroutine could be unwinding.
extern "C" fn wait_for_unwinding() {
    let began = LATEST_PANIC.get();
    if began == Time::NEVER || is_forked() {
        return;
    }
    let callers = usize::from(own_runtime_aborts());
    as_thread(|| {
        while Time::real() < began + TIME_TO_UNWIND && goroutines_that_abort() > callers {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

fn goroutines_that_abort() -> usize {
    let runtimes = registry::runtimes();
    let aborting = runtimes.iter().filter(|runtime| runtime.config().on_panic == OnPanic::Abort);
    aborting.map(|runtime| runtime.goroutines()).sum()
}
