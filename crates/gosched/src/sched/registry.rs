//! The process's runtimes, its goroutines that have threads of their own, and our helper threads.

use std::alloc::System;
use std::ffi::CStr;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use super::probe::{SHARED_TALLY, Tally};
use super::{Lock, Runtime, Section, Task, Wait};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::Ref;
use crate::sys::spin::SpinLock;
use crate::sys::thread::{self, Tid};

static RUNTIMES: Lock<heap::Vec<Arc<Runtime>>> = Lock::new(heap::vec());

/// By id. An entry is removed before its goroutine ends.
static THREAD_BACKED: Lock<hashbrown::HashMap<u64, ThreadBacked, BuildHasherDefault<DefaultHasher>, System>> =
    Lock::new(hashbrown::HashMap::with_hasher_in(BuildHasherDefault::new(), System));

static HELPERS: SpinLock<heap::Vec<Tid>> = SpinLock::new(heap::vec());

/// A thread's wait. It does not return from it while its blockage is locked.
type Blockage = SpinLock<Option<Ref<Blocked>>>;

pub(super) struct Blocked {
    pub(super) wait: Wait,
    pub(super) since: Time,
    pub(super) registers: Registers,
}

thread_local!(static BLOCKAGE: Blockage = const { SpinLock::new(None) });

/// A goroutine that has an OS thread of its own.
pub(super) struct ThreadBacked {
    pub(super) task: Ref<Task>,
    pub(super) runtime_id: u32,
    /// None until the thread has started.
    pub(super) thread: Option<(Tid, Ref<Blockage>)>,
}

/// Every scheduler that has not shut down, siblings too. A forked child has only those that it started itself.
pub(crate) fn runtimes() -> heap::Vec<Arc<Runtime>> {
    RUNTIMES.lock(&Section::enter()).clone()
}

/// The first scheduler of each runtime, which speaks for its siblings.
pub(crate) fn first_schedulers() -> impl Iterator<Item = Arc<Runtime>> {
    runtimes().into_iter().filter(|runtime| std::ptr::eq(runtime.first(), &**runtime))
}

/// The scheduler with the next higher serial number. It allocates nothing.
#[cfg(goroutines)]
pub(super) fn next_after(serial: u32) -> Option<Arc<Runtime>> {
    let section = Section::enter();
    let runtimes = RUNTIMES.lock(&section);
    runtimes.iter().filter(|runtime| runtime.serial > serial).min_by_key(|runtime| runtime.serial).cloned()
}

/// The counts of the whole process. None ever falls.
pub(crate) fn totals() -> Tally {
    let (section, totals) = (Section::enter(), Tally::new());
    let runtimes = RUNTIMES.lock(&section);
    totals.absorb(&SHARED_TALLY);
    runtimes.iter().for_each(|runtime| runtime.add_counts_to(&totals));
    totals
}

impl Runtime {
    pub(super) fn register(self: &Arc<Runtime>) {
        RUNTIMES.lock(&Section::enter()).push(self.clone());
    }

    /// For a runtime that has finished. The caller's reference must not be the registry's.
    pub(super) fn unregister(&self) {
        let section = Section::enter();
        let mut runtimes = RUNTIMES.lock(&section);
        self.add_counts_to(&SHARED_TALLY);
        runtimes.retain(|runtime| !std::ptr::eq(&**runtime, self));
    }

    /// Lists an admitted goroutine that is about to get a thread.
    ///
    /// # Safety
    /// The task must stay valid until [`unlist_thread_backed`].
    pub(crate) unsafe fn list_thread_backed(&self, task: Ref<Task>) {
        let entry = ThreadBacked { task, runtime_id: self.id, thread: None };
        THREAD_BACKED.lock(&Section::enter()).insert(task.id(), entry);
    }
}

/// Notes that a listed goroutine runs on the calling thread.
pub(super) fn start_thread_backed(task: &Task) {
    // SAFETY: it has no destructor, and the entry is removed before this thread exits.
    let blockage = BLOCKAGE.with(|blockage| unsafe { Ref::new(NonNull::from(blockage)) });
    if let Some(entry) = THREAD_BACKED.lock(&Section::enter()).get_mut(&task.id()) {
        entry.thread = Some((Tid::current(), blockage));
    }
}

#[cold]
pub(crate) fn unlist_thread_backed(task: &Task, section: &Section) {
    let mut listed = THREAD_BACKED.lock(section);
    listed.remove(&task.id());
    if listed.capacity() > 8 * listed.len().max(64) {
        listed.shrink_to_fit();
    }
}

/// None of them can end meanwhile. `visit` runs inside the runtime.
pub(super) fn for_each_thread_backed(visit: impl FnMut(&ThreadBacked)) {
    THREAD_BACKED.lock(&Section::enter()).values().for_each(visit);
}

/// Runs `block`, and meanwhile shows `wait` as what the calling thread is doing.
pub(super) fn show_blocked(wait: Wait, block: impl FnOnce()) {
    if super::G::current().task().is_none() {
        return block();
    }
    let blocked = Blocked { wait, since: Time::real(), registers: Registers::here() };
    let show = |blocked| BLOCKAGE.with(|shown| *shown.lock() = blocked);
    // SAFETY: it is used only under the lock, and we take it back before we return.
    show(Some(unsafe { Ref::new(NonNull::from(&blocked)) }));
    block();
    show(None);
}

/// Runs `f` on a plain thread of our own, which gets none of the application's signals. If it can wake a goroutine,
/// the check for a process that is all asleep must know of it. It does not call the global allocator to start.
/// `name` begins with `gosched-`, and has at most 15 bytes.
pub(crate) fn spawn_helper(name: &'static CStr, f: impl FnOnce() + Send + 'static) -> io::Result<()> {
    /// Reading debug information recurses deeply.
    const STACK_BYTES: usize = 2 << 20;
    let body = move || {
        let own = Tid::current();
        HELPERS.lock().push(own);
        // A panic has been printed, and must not unwind into libc.
        drop(catch_unwind(AssertUnwindSafe(f)));
        HELPERS.lock().retain(|&helper| helper != own);
    };
    super::as_thread(|| thread::spawn_background(name, STACK_BYTES, body))
}

/// The threads of [`spawn_helper`]. It may leave out one that is starting or exiting.
pub(crate) fn helper_threads() -> heap::Vec<Tid> {
    HELPERS.lock().clone()
}
