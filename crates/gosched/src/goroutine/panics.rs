//! What follows a panic that ends a goroutine, as [`OnPanic`] says.

#![forbid(unsafe_code)]

use std::any::Any;
use std::time::Duration;

use super::slab_panic;
use crate::sched::{self, G, OnPanic, Task, Wait, WaitReason, drain};
use crate::sys::clock::{AtomicTime, Time};
use crate::sys::text::print;

/// How long the end of `run` waits for a goroutine that may still be unwinding.
const TIME_TO_UNWIND: Duration = Duration::from_secs(1);

/// When the latest panic began on any runtime that aborts for one. The panic hook writes it, on any thread.
static LATEST_PANIC: AtomicTime = AtomicTime::new(Time::NEVER);

fn own_runtime_aborts() -> bool {
    G::current().runtime().is_some_and(|runtime| runtime.config().on_panic == OnPanic::Abort)
}

/// For the panic hook, just before the unwinding begins.
pub(crate) fn note_unwinding() {
    if own_runtime_aborts() {
        LATEST_PANIC.set(Time::real());
    }
}

/// For a goroutine whose closure has panicked, before anybody can join it.
#[cold]
#[inline(never)]
pub(super) fn note_caught(payload: &(dyn Any + Send)) {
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

/// For the end of `run`. A goroutine often releases the main one while it unwinds, by dropping a sender or leaving a
/// wait group. The program must not then get to exit with success before that goroutine aborts.
pub(super) fn wait_for_unwinding(runtime: &sched::Runtime) {
    let began = LATEST_PANIC.get();
    let may_wait = !super::runtime::is_callers(runtime) && !drain::is_inherited(runtime);
    if began != Time::NEVER && runtime.config().on_panic == OnPanic::Abort && may_wait {
        drain::wait(runtime, Wait::new(WaitReason::Runtime, began + TIME_TO_UNWIND));
    }
}
