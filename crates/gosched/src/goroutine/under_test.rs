//! Which runtimes belong to a `#[gosched::test]`, and the panics on them that nobody has joined.
//!
//! Only a test's start and end, a panic, and the join of a panic come here. Call nothing here inside a section.

#![forbid(unsafe_code)]

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sched::{self, G};
use crate::sys::thread::Tid;

/// Spares a program that has no such test the lock. A test sets it before it spawns anything.
static HAS_TESTS: AtomicBool = AtomicBool::new(false);

/// By the id of the test's runtime. None once the test has ended.
static TESTS: Mutex<BTreeMap<u32, Option<Record>>> = Mutex::new(BTreeMap::new());

struct Record {
    /// The harness's thread, which waits for the test.
    thread: Tid,
    /// The goroutines for which the panic hook has run. Some may have caught their panics since.
    hooked: BTreeSet<u64>,
    /// What to say of each panic, by its goroutine's id.
    unjoined: BTreeMap<u64, String>,
}

fn tests() -> MutexGuard<'static, BTreeMap<u32, Option<Record>>> {
    TESTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a runtime's panics on record until it is dropped.
pub(crate) struct RunningTest {
    pub(crate) runtime: u32,
}

impl RunningTest {
    pub(crate) fn start(runtime: u32) -> RunningTest {
        HAS_TESTS.store(true, Relaxed);
        let record = Record { thread: Tid::current(), hooked: BTreeSet::new(), unjoined: BTreeMap::new() };
        tests().insert(runtime, Some(record));
        RunningTest { runtime }
    }

    /// Whether a goroutine has begun to panic, and so may be about to end with that panic.
    pub(crate) fn may_be_unwinding(&self, goroutine: u64) -> bool {
        tests()[&self.runtime].as_ref().is_some_and(|record| record.hooked.contains(&goroutine))
    }

    /// A description of each panic that nobody has joined so far.
    pub(crate) fn unjoined_panics(&self) -> Vec<String> {
        tests()[&self.runtime].iter().flat_map(|record| record.unjoined.values().cloned()).collect()
    }
}

impl Drop for RunningTest {
    fn drop(&mut self) {
        tests().insert(self.runtime, None);
    }
}

/// Whose a runtime is.
#[derive(Clone, Copy)]
pub(crate) enum RuntimeOwner {
    RunningTest,
    EndedTest,
    Program,
}

pub(crate) fn runtime_owner(runtime: u32) -> RuntimeOwner {
    match tests().get(&runtime) {
        Some(Some(_)) => RuntimeOwner::RunningTest,
        Some(None) => RuntimeOwner::EndedTest,
        None => RuntimeOwner::Program,
    }
}

/// The threads that wait for running tests.
pub(crate) fn test_threads() -> Vec<Tid> {
    tests().values().flatten().map(|record| record.thread).collect()
}

/// Whether the caller has any business with the records. A simulation must not wait for other tests' use of the lock,
/// and in a forked child its holder may have gone.
fn is_recording() -> bool {
    HAS_TESTS.load(Relaxed) && !sched::is_forked() && !G::current().runtime().is_some_and(|own| own.is_simulated())
}

/// Calls `edit` with the record of the calling goroutine's test, if it has one, and with the goroutine.
fn edit_own_record(edit: impl FnOnce(&mut Record, &sched::Task)) {
    if is_recording()
        && let Some(runtime) = G::current().runtime()
        && let Some(Some(record)) = tests().get_mut(&runtime.id())
    {
        G::with_own_task(|task| edit(record, task));
    }
}

/// For the panic hook.
pub(crate) fn note_panic_begun() {
    edit_own_record(|record, task| {
        record.hooked.insert(task.id());
    });
}

/// Notes that the calling goroutine's body has ended with a panic.
#[cold]
pub(crate) fn note_panic(payload: &(dyn Any + Send)) {
    edit_own_record(|record, task| {
        let message = match payload.downcast_ref::<crate::Deadlock>() {
            Some(deadlock) => &deadlock.to_string(),
            None => crate::contain::panic_text(payload),
        };
        record.unjoined.insert(task.id(), format!("{task}, spawned at {}: {message}", task.site));
    });
}

/// Notes that somebody has been given a goroutine's panic.
#[cold]
pub(crate) fn note_panic_joined(goroutine: u64) {
    if is_recording() {
        for record in tests().values_mut().flatten() {
            record.hooked.remove(&goroutine);
            record.unjoined.remove(&goroutine);
        }
    }
}
