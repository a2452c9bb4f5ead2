//! Goroutines that each have a plain thread of their own: all of them on the thread back end, and those that ask.

use std::alloc::System;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::exemption::with_real_threads;
use crate::sched::observe::view::{GoroutineView, OnThread, Place};
use crate::sched::{G, GState, Lock, Runtime, RuntimeHandle, Section, StackClass, Task, Wait, drain, stackless};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::pointer::{Ref, Stable};
use crate::sys::spin::SpinLock;
use crate::sys::thread::Tid;

/// glibc takes a thread's thread-locals and control block out of its stack.
const STACK_OVERHEAD: usize = 32 << 10;

/// Every such goroutine, by id. An entry is removed before its goroutine ends.
static LISTED: Lock<hashbrown::HashMap<u64, Entry, BuildHasherDefault<DefaultHasher>, System>> =
    Lock::new(hashbrown::HashMap::with_hasher_in(BuildHasherDefault::new(), System));

struct Entry {
    task: Ref<Task>,
    runtime_id: u32,
    /// None until the thread has started.
    thread: Option<(Tid, Ref<ShownWait>)>,
}

/// A thread's present wait. The thread does not return from that while this is locked.
type ShownWait = SpinLock<Option<Ref<Blocked>>>;

struct Blocked {
    wait: Wait,
    since: Time,
    registers: Registers,
}

thread_local!(static SHOWN_WAIT: ShownWait = const { SpinLock::new(None) });

/// How many of them one runtime has had. Any thread may write these.
#[derive(Default)]
pub(in crate::sched) struct DedicatedCounts {
    started: AtomicU64,
    ended: AtomicU64,
    /// Those that have also handed over or dropped their results.
    done: AtomicU64,
}

impl DedicatedCounts {
    pub(in crate::sched) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    pub(in crate::sched) fn living(&self) -> usize {
        // Acquire pairs with the release in `count_end`: a goroutine that we saw end, we also see started.
        let ended = self.ended.load(Acquire);
        (self.started() - ended) as usize
    }

    pub(in crate::sched) fn done(&self) -> u64 {
        // Acquire pairs with the release in `count_done`.
        self.done.load(Acquire)
    }

    fn count_end(&self) {
        // Release pairs with the acquire in `living`.
        self.ended.fetch_add(1, Release);
    }
}

fn count_done(runtime: &Runtime) {
    // Release pairs with the acquire in `DedicatedCounts::done`.
    runtime.dedicated.done.fetch_add(1, Release);
    drain::note_thread_done(runtime);
}

/// Starts a thread for a goroutine.
///
/// # Safety
/// As for [`Runtime::spawn`].
#[cold]
pub(in crate::sched) unsafe fn start(runtime: &Runtime, pointer: Ref<Task>) -> io::Result<()> {
    // SAFETY: as the caller promises. We use it only until its thread has started.
    let task = unsafe { pointer.get() };
    let mut thread = thread_builder(runtime, task.stack);
    if let Some(name) = task.name() {
        thread = thread.name(name.replace('\0', "\\0"));
    }
    admit(runtime, task);
    let id = task.id();
    list(id, runtime, pointer);
    let handle = runtime.handle();
    // SAFETY: as the caller promises.
    if let Err(error) = with_real_threads(|| thread.spawn(move || unsafe { run(&handle, pointer, || false) })) {
        unlist(id, &Section::enter());
        runtime.dedicated.count_end();
        count_done(runtime);
        return Err(error);
    }
    Ok(())
}

pub(in crate::sched) fn thread_builder(runtime: &Runtime, stack: StackClass) -> std::thread::Builder {
    std::thread::Builder::new().stack_size(stack.bytes(runtime.config()) + STACK_OVERHEAD)
}

/// Gives a new goroutine an id, and counts it.
pub(in crate::sched) fn admit(runtime: &Runtime, task: &Task) {
    task.take_shared_id();
    runtime.dedicated.started.fetch_add(1, Relaxed);
}

fn list(id: u64, runtime: &Runtime, task: Ref<Task>) {
    LISTED.lock(&Section::enter()).insert(id, Entry { task, runtime_id: runtime.id(), thread: None });
}

/// Lends the calling thread to a stackless goroutine for one poll, after which `lives_on` says whether it called [`leave`].
///
/// # Safety
/// The task must have been admitted, and be the caller's to run.
pub(in crate::sched) unsafe fn run_poll(runtime: &RuntimeHandle, task: Ref<Task>, lives_on: impl FnOnce() -> bool) {
    // SAFETY: as the caller promises.
    unsafe {
        list(task.get().id(), runtime, task);
        run(runtime, task, lives_on);
    }
}

/// # Safety
/// The task must be listed, stay valid until its body has ended it, and not be run in any other way.
unsafe fn run(runtime: &RuntimeHandle, task: Ref<Task>, lives_on: impl FnOnce() -> bool) {
    /// The thread's own destructors run after the handle has gone, and must find no runtime.
    struct Detach;
    impl Drop for Detach {
        fn drop(&mut self) {
            G::current().runtime.set(None);
        }
    }
    let g = G::current();
    // SAFETY: the handle keeps the runtime until the pointer has been withdrawn.
    g.runtime.set(Some(unsafe { Stable::new(NonNull::from(&**runtime)) }));
    let _detach = Detach;
    g.set_task(Some(task));
    // SAFETY: as the caller promises.
    let (id, body) = unsafe { (task.get().id(), task.get().body) };
    // SAFETY: it has no destructor, and the entry is removed before this thread exits.
    let shown_wait = SHOWN_WAIT.with(|shown| unsafe { Ref::new(NonNull::from(shown)) });
    if let Some(entry) = LISTED.lock(&Section::enter()).get_mut(&id) {
        entry.thread = Some((Tid::current(), shown_wait));
    }
    // SAFETY: as the caller promises.
    unsafe { body(task.as_ptr(), &Section::enter()) };
    if !lives_on() {
        count_done(runtime);
    }
}

/// Counts the calling goroutine as ended.
#[cold]
pub(crate) fn end(section: &Section) {
    leave(section);
    if let Some(runtime) = G::current().runtime() {
        runtime.dedicated.count_end();
    }
}

/// Parts the calling goroutine from its thread.
pub(in crate::sched) fn leave(section: &Section) {
    if let Some(id) = G::with_own_task(Task::id) {
        unlist(id, section);
    }
    G::current().set_task(None);
}

fn unlist(id: u64, section: &Section) {
    let mut listed = LISTED.lock(section);
    listed.remove(&id);
    if listed.capacity() > 8 * listed.len().max(64) {
        listed.shrink_to_fit();
    }
}

/// Runs `block`, and meanwhile shows `wait` as what the calling thread is doing.
pub(in crate::sched) fn show_blocked(wait: Wait, block: impl FnOnce()) {
    if G::current().task().is_none() {
        return block();
    }
    let blocked = Blocked { wait, since: Time::real(), registers: Registers::here() };
    let show = |blocked| SHOWN_WAIT.with(|shown| *shown.lock() = blocked);
    // SAFETY: it is used only under the lock, and we take it back before we return.
    show(Some(unsafe { Ref::new(NonNull::from(&blocked)) }));
    block();
    show(None);
}

/// Visits every goroutine that runs on a plain thread. `visit` runs inside the runtime.
pub(crate) fn for_each(mut visit: impl FnMut(GoroutineView<'_>)) {
    let section = Section::enter();
    let listed = LISTED.lock(&section);
    stackless::list::for_each(&section, None, |view, _| {
        if !listed.contains_key(&view.task.id()) {
            visit(view);
        }
    });
    for entry in listed.values() {
        // SAFETY: a goroutine cannot end, or its thread exit, while it is listed.
        let unstarted = GoroutineView::unstarted(unsafe { entry.task.get() }, entry.runtime_id);
        let Some((tid, shown_wait)) = entry.thread else {
            visit(unstarted);
            continue;
        };
        // SAFETY: as above.
        let shown = unsafe { shown_wait.get() }.lock();
        // SAFETY: the thread stays in this wait while we hold the lock.
        match shown.map(|blocked| unsafe { blocked.get() }) {
            Some(blocked) => {
                let place = Place::Suspended { registers: blocked.registers, stack: 0..0 };
                let wait = Some((blocked.wait, Time::real() - blocked.since));
                visit(GoroutineView { state: GState::Waiting, wait, tid: Some(tid), place, ..unstarted });
            }
            None => {
                let place = Place::OnThread(OnThread { tid, stack_top: shown_wait.address(), slot: None });
                visit(GoroutineView { state: GState::Running, tid: Some(tid), place, ..unstarted });
            }
        }
    }
}
