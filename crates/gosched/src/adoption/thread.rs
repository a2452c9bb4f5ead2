//! One adopted thread, from its spawn to its join.
//!
//! Its `pthread_t` is its slot's control block, as a real thread's is its own. So the slot is taken at the spawn, and
//! kept until the thread has ended and its handle has been joined or detached.

use std::alloc::System;
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use libc::pthread_t;

use super::origin;
use super::std_threads::{self, StdThreads};
use crate::goroutine::{current_runtime, current_runtime_if_started};
use crate::sched::os_thread::exemption::with_real_threads;
use crate::sched::stacks::fresh;
use crate::sched::{
    self, G, Lock, MAX_STACK_BYTES, Options, Runtime, Section, StackClass, Task, Wait, WaitReason, Waiter, is_forked,
};
use crate::sys::arch::Registers;
use crate::sys::clock::Time;
use crate::sys::heap;
use crate::sys::pointer::{Ref, Stable};
use crate::sys::text::report;
use crate::sys::thread::{Name, Routine, Tid};
use crate::waitgraph::Local;
use crate::waitgraph::join::{Handle, Header, Progress};

/// Our hooks need more stack than the calls that they replace, and a thread that asks for little has not allowed for that.
const LEAST_STACK_BYTES: usize = 64 << 10;

thread_local! {
    /// Null unless this is an adopted thread's slot. Its spawner sets it, and the spawn publishes it.
    static RECORD: AtomicPtr<Record> = const { AtomicPtr::new(null_mut()) };
}

/// What std has asked `pthread_create` for.
pub(crate) struct Request {
    pub(crate) routine: Routine<*mut c_void>,
    pub(crate) argument: *mut c_void,
    pub(crate) stack_bytes: usize,
}

/// How far a thread has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// std is about to ask for its attributes, and then for its alternate stack. See [`StdThreads`].
    BeforeAttributes,
    BeforeAlternateStack,
    Running,
    /// It runs its destructors.
    Ending,
}

/// It is on libc's heap, because the thread may free it after the global allocator has seen the thread end.
#[repr(C)]
struct Record {
    header: Header,
    request: Request,
    /// Only the thread itself uses this.
    stage: Cell<Stage>,
    /// The thread has one, and its handle has one.
    shares: AtomicU8,
    /// The handle writes this, and it orders nothing.
    is_detached: AtomicBool,
    /// What the kernel would call it. Telling the kernel would pin the thread.
    kernel_name: Lock<Name>,
}

/// An adopted thread that has yet to be both finished and let go of.
#[derive(Clone, Copy)]
pub(crate) struct Adopted {
    record: Ref<Record>,
    g: Stable<G>,
}

/// The address of another thread's copy of one of our thread-locals.
fn in_thread<T>(own: &T, thread: pthread_t) -> *const T {
    // SAFETY: it only computes an address.
    let distance = (thread as usize).wrapping_sub(unsafe { libc::pthread_self() } as usize);
    (std::ptr::from_ref(own) as usize).wrapping_add(distance) as *const T
}

fn handle_of(g: Stable<G>) -> pthread_t {
    // SAFETY: it only computes an address.
    let own = unsafe { libc::pthread_self() } as usize;
    own.wrapping_add(g.address().wrapping_sub(G::current().address())) as pthread_t
}

/// The runtime for the caller's threads. None if they have to be real.
fn runtime_for_threads<'a>() -> Option<&'a Runtime> {
    static REPORTED: Once = Once::new();
    let start = || fresh::on_starting_stack(|| with_real_threads(current_runtime));
    match current_runtime_if_started().map_or_else(start, Ok) {
        Ok(runtime) => Some(runtime).filter(|runtime| runtime.has_slots()),
        Err(error) => {
            REPORTED.call_once(|| report(format_args!("threads are not adopted, since no runtime can start: {error}")));
            None
        }
    }
}

/// Starts a goroutine in place of a thread, having given `publish` its handle. None if it has to be a real thread.
///
/// # Safety
/// The request must be sound on a new thread. The registers must be those of the `pthread_create` that the caller is in.
#[inline(never)]
pub(crate) unsafe fn spawn(
    std_threads: &StdThreads,
    request: Request,
    registers: &Registers,
    publish: impl FnOnce(pthread_t),
) -> Option<io::Result<()>> {
    let runtime = runtime_for_threads().filter(|_| request.stack_bytes <= MAX_STACK_BYTES)?;
    let stack = StackClass::holding(request.stack_bytes.max(LEAST_STACK_BYTES), runtime.config());
    let mut task = Task::new(run, Options { stack, ..Options::default() });
    // SAFETY: as the caller promises.
    let find_site = || unsafe { origin::stand_in(registers) };
    // The whole process shares the record of sites, and a simulation may not park for that.
    task.site = if sched::sim::is_active() { sched::as_thread(find_site) } else { find_site() };
    let record = heap::boxed(Record {
        header: Header::new(task, None),
        request,
        stage: Cell::new(if std_threads.watches_for_overflow { Stage::BeforeAttributes } else { Stage::Running }),
        shares: AtomicU8::new(2),
        is_detached: AtomicBool::new(false),
        kernel_name: Lock::new(Adopted::current().map_or_else(Name::current, Adopted::kernel_name)),
    });
    let record = NonNull::from(heap::Box::leak(record));
    let prepare = |g| {
        // SAFETY: the slot is built, and has our thread-locals where every thread has them.
        RECORD.with(|own| unsafe { &*in_thread(own, handle_of(g)) }.store(record.as_ptr(), Relaxed));
        publish(handle_of(g));
    };
    // SAFETY: the task is new, the thread's share keeps it, and `run` ends as it must. After a failure it is still ours.
    unsafe {
        let spawned = fresh::spawn(runtime, Ref::new(record.cast()), prepare);
        if spawned.is_err() {
            drop(heap::Box::from_raw_in(record.as_ptr(), System));
        }
        Some(spawned)
    }
}

/// The task's body. It never returns.
unsafe fn run(task: NonNull<Task>, section: &Section) {
    // SAFETY: the task is the start of a record, which the thread's share keeps.
    let thread = Adopted { record: unsafe { Ref::new(task.cast()) }, g: G::current() };
    let Record { header, request, stage, .. } = thread.record();
    // SAFETY: the spawner vouches for the routine, and the slot runs nothing but destructors after it.
    unsafe {
        section.outside(|| {
            *libc::__errno_location() = 0;
            (request.routine)(request.argument);
            stage.set(Stage::Ending);
        });
        fresh::run_destructors(section);
    }
    Local::get().leave(section);
    sched::end_goroutine(section);
    // SAFETY: nobody looks at the name of a goroutine that has ended.
    let name = unsafe { header.task.take_name() };
    // SAFETY: this is the goroutine, at its end.
    if let Handle::Joined(joiner) | Handle::Awaited(joiner) = unsafe { Header::finish(Ref::new(task.cast()), section) }
    {
        joiner.wake(section);
    }
    // SAFETY: the thread gives up its share once, and the slot is not used again until it has left its CPU.
    unsafe { fresh::end(section, name, || thread.release_share()) }
}

impl Adopted {
    /// None if the thread is not an adopted one.
    ///
    /// # Safety
    /// `thread` must be a handle that libc would accept, and stay one while the result is used.
    #[inline]
    pub(crate) unsafe fn of(thread: pthread_t) -> Option<Adopted> {
        if !std_threads::may_be_adopted() {
            return None;
        }
        // SAFETY: we are in the executable, so every thread has our thread-locals at the same distance from its handle.
        unsafe {
            let record = NonNull::new(RECORD.with(|own| (*in_thread(own, thread)).load(Relaxed)))?;
            let g = NonNull::new(in_thread(&*G::current(), thread).cast_mut())?;
            Some(Adopted { record: Ref::new(record), g: Stable::new(g) })
        }
    }

    /// The caller, if it is an adopted thread. The result must not leave it.
    #[inline]
    pub(crate) fn current() -> Option<Adopted> {
        let record = NonNull::new(RECORD.with(|record| record.load(Relaxed)))?;
        // SAFETY: the thread's share keeps it.
        Some(Adopted { record: unsafe { Ref::new(record) }, g: G::current() })
    }

    fn record(&self) -> &Record {
        // SAFETY: whoever made this has a share, or has been promised one.
        unsafe { self.record.get() }
    }

    pub(crate) fn is_caller(self) -> bool {
        self.g == G::current()
    }

    /// Moves the thread on to `next` if it is the caller and is at stage `expected`, and returns whether it did.
    pub(crate) fn advance(self, expected: Stage, next: Stage) -> bool {
        let is_there = self.is_caller() && self.record().stage.get() == expected;
        if is_there {
            self.record().stage.set(next);
        }
        is_there
    }

    pub(crate) fn is_finished(self) -> bool {
        self.record().header.is_finished()
    }

    pub(crate) fn is_detached(self) -> bool {
        self.record().is_detached.load(Relaxed)
    }

    pub(crate) fn stack(self) -> Range<usize> {
        fresh::stack(&self.g)
    }

    /// The OS thread that it is on, or last was on. None if that has exited. It waits for the thread to start.
    pub(crate) fn os_thread(self) -> Option<Tid> {
        fresh::latest_os_thread(&self.g)
    }

    pub(crate) fn kernel_name(self) -> Name {
        // A forked child has one thread, and the lock's holder may have gone.
        if is_forked() { Name::current() } else { *self.record().kernel_name.lock(&Section::enter()) }
    }

    /// The first name that a thread gives itself is also the one that dumps show.
    pub(crate) fn set_kernel_name(self, name: &CStr) {
        let Record { header, stage, kernel_name, .. } = self.record();
        if is_forked() {
            return Name::new(name).apply();
        }
        *kernel_name.lock(&Section::enter()) = Name::new(name);
        if self.is_caller() && stage.get() != Stage::Ending && header.task.name().is_none() {
            // std has cut the name to the length that the kernel allows.
            let whole = std::thread::current().name().map(String::from);
            header.task.name_once(whole.unwrap_or_else(|| name.to_string_lossy().into_owned()));
        }
    }

    /// Waits until the thread has run its destructors, or until `deadline`.
    pub(crate) fn wait(self, deadline: Time) -> Progress {
        let header = &self.record().header;
        let wait = Wait::new(WaitReason::Join, deadline);
        if deadline == Time::NEVER {
            // std's `join` has no way to fail, so the wait may not unwind, and then it has no error.
            let _ = header.wait_until_finished(wait, false);
            return Progress::Finished;
        }
        let section = Section::enter();
        let waiter = Waiter::new(&section, wait);
        // SAFETY: `detach` takes the waiter back below.
        let progress = unsafe { header.notify_at_end(NonNull::from(&waiter)) };
        if progress == Progress::Running || !waiter.withdraw() {
            waiter.park(&section);
        }
        // It is the shares that decide who frees the record, so to us this means only that nobody waits.
        header.detach()
    }

    /// Gives up the handle, after a join or in place of one.
    ///
    /// # Safety
    /// The caller must own the handle, and not use it again.
    pub(crate) unsafe fn release_handle(self) {
        self.record().is_detached.store(true, Relaxed);
        if !is_forked() {
            // SAFETY: as the caller promises.
            sched::as_thread(|| unsafe { self.release_share() });
        }
    }

    /// # Safety
    /// The caller must have a share, and be unable to leave its OS thread.
    unsafe fn release_share(self) {
        // The release of the first to let go pairs with the acquire of the second.
        if self.record().shares.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: the thread has ended, and nobody has a handle on it.
            unsafe {
                drop(heap::Box::from_raw_in(self.record.as_ptr().as_ptr(), System));
                fresh::give_back(self.g);
            }
        }
    }
}
