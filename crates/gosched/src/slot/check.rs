//! The self-check: proving what the donors showed before any goroutine depends on it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::donor::{Donor, word};
use super::layout::{Layout, own_offset};
use super::template::{Obstacle, errno_address, fake_tid, malloc_words};
use super::{Fiber, Segment, Template};
use crate::sys::arch::{Context, thread_pointer};
use crate::sys::loader;
use crate::sys::thread::Tid;

/// Room for the start-up of any allocator, and for a signal handler.
const STACK_BYTES: usize = 256 << 10;

fn require(holds: bool, obstacle: Obstacle) -> Result<(), Obstacle> {
    if holds { Ok(()) } else { Err(obstacle) }
}

/// Checks that all that we copy is common to both donors, apart from the words at `own`, which each slot gets anew.
pub(super) fn compare_donors(first: &Donor, second: &Donor, layout: &Layout, own: [isize; 4]) -> Result<(), Obstacle> {
    let agree = |a: usize, b: usize| first.relocate(a, second.tp) == b;
    let mut head = layout.head.clone().step_by(8).filter(|at| !own.contains(at));
    // SAFETY: both blocks are mapped for ever, and their threads have gone.
    let heads_agree = head.all(|at| unsafe { agree(*word(first.tp, at), *word(second.tp, at)) });
    require(heads_agree, "glibc's thread control block holds state that we do not know")?;

    // What the exit undid was the thread's own, and must not be handed on, unless it is one of libc's constants.
    let is_constant = |value| value == 0 || loader::is_in_an_object(value);
    // SAFETY: as above.
    let mut at_exit = unsafe { second.study.libc_words(second.tp) }.zip(&second.pristine);
    let was_unused = at_exit.all(|((_, last), &pristine)| last == pristine || is_constant(pristine));
    require(
        was_unused && malloc_words(second).next().is_some(),
        "something uses `malloc` in each thread before it starts",
    )?;
    let mut locals = first.pristine.iter().zip(&second.pristine);
    require(locals.all(|(&a, &b)| agree(a, b)), "glibc's thread-locals hold state that we do not know")
}

/// What the self-check shares with the slot that it runs.
struct SelfCheck<'a> {
    template: &'a Template,
    caller: &'a Fiber,
    memory: Range<usize>,
    verdict: Cell<Result<(), Obstacle>>,
    destructors_run: Cell<u32>,
}

/// How the slot finds the running self-check. [`run`] writes it, which happens once, on one thread.
static SELF_CHECK: AtomicPtr<SelfCheck<'static>> = AtomicPtr::new(null_mut());

/// # Safety
/// Only for the self-check's slot, which runs while [`run`] is suspended.
unsafe fn running_check<'a>() -> &'a SelfCheck<'a> {
    // SAFETY: as the caller promises.
    unsafe { &*SELF_CHECK.load(Relaxed).cast() }
}

/// Builds a slot, and has it try the things that a thread can do. `caller` is the calling thread's own fiber.
pub(super) fn run(template: &Template, caller: &Fiber) -> Result<(), Obstacle> {
    let no_room = "there is no address space for a stack";
    let segment = Segment::new(STACK_BYTES + template.overhead()).map_err(|_| no_room)?;
    let memory = segment.stack();
    let tp = template.thread_pointer_below(segment.stack().end);
    // Its three pages cost less than waiting for glibc's walks of its list would.
    std::mem::forget(segment);
    let check = SelfCheck { template, caller, memory, verdict: Cell::new(Err(no_room)), destructors_run: Cell::new(0) };
    SELF_CHECK.store((&raw const check).cast_mut().cast(), Relaxed);
    // SAFETY: the memory is new and stays mapped, and the slot switches back to us and is never resumed.
    unsafe {
        if template.build(tp).is_ok() {
            let fiber = &*template.fiber(tp);
            fiber.prepare(Context::new(template.stack_top(tp), slot_main));
            caller.switch(fiber);
        }
        template.unlink(tp);
    }
    check.verdict.get()
}

extern "C" fn slot_main() -> ! {
    // SAFETY: this is the self-check's slot, and the caller's stack is suspended on this thread.
    unsafe {
        let check = running_check();
        check.verdict.set(check_libc(check).and_then(|()| check_identity()).and_then(|()| check_destructors(check)));
        (*check.template.fiber(thread_pointer())).switch(check.caller);
    }
    unreachable!("the self-check's slot was resumed")
}

fn check_libc(check: &SelfCheck<'_>) -> Result<(), Obstacle> {
    let donor = &check.template.donor;
    let tp = thread_pointer();
    let may_change = |at| at == own_offset(errno_address()) & !7 || malloc_words(donor).any(|w| w == at);
    donor.study.use_malloc();
    // SAFETY: it is our own thread pointer.
    let mut words = unsafe { donor.study.libc_words(tp) }.zip(&donor.pristine);
    let kept = words.all(|((at, now), &pristine)| may_change(at) || now == donor.relocate(pristine, tp));
    require(kept, "glibc's malloc has thread-locals that we do not know")?;
    // SAFETY: the call only fails, and the others only compute addresses.
    let is_ours = unsafe {
        [errno_address(), libc::pthread_self() as usize, super::destructors::resolver_address()]
            .iter()
            .all(|address| check.memory.contains(address))
            && libc::sysconf(-1) == -1
            && *libc::__errno_location() == libc::EINVAL
    };
    require(is_ours, "glibc does not take a slot for a thread of its own")
}

/// Checks that glibc's locks know a slot by the id that we gave it.
fn check_identity() -> Result<(), Obstacle> {
    const WORDS: usize = size_of::<libc::pthread_mutex_t>() / 4;
    let mut mutex = libc::PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    // SAFETY: the mutex is ours, and is plain integers.
    let is_owner = unsafe {
        libc::pthread_mutex_trylock(&mut mutex) == 0
            && (&raw const mutex).cast::<[u32; WORDS]>().read().contains(&fake_tid(thread_pointer()))
            && libc::pthread_mutex_unlock(&mut mutex) == 0
    };
    require(is_owner, "glibc's locks do not use the thread id that we found")
}

/// # Safety
/// Only for the self-check's slot, as its last act.
unsafe fn check_destructors(check: &SelfCheck<'_>) -> Result<(), Obstacle> {
    unsafe extern "C" {
        static __dso_handle: u8;
        fn __cxa_thread_atexit_impl(
            run: unsafe extern "C" fn(*mut c_void),
            value: *mut c_void,
            object: *const u8,
        ) -> c_int;
    }
    unsafe extern "C" fn count(counter: *mut c_void) {
        // SAFETY: it is the counter below.
        unsafe { *counter.cast::<u32>() += 1 };
    }
    let counter = check.destructors_run.as_ptr().cast();
    let mut key = 0;
    // SAFETY: the counter outlives the slot, which runs nothing after its destructors.
    unsafe {
        require(libc::pthread_key_create(&mut key, Some(count)) == 0, "every pthread key is in use")?;
        libc::pthread_setspecific(key, counter);
        // Registering takes the loader's lock, which our thread already holds if a library's constructor called us.
        *check.template.tid(thread_pointer()) = Tid::current().0 as u32;
        __cxa_thread_atexit_impl(count, counter, &raw const __dso_handle);
        check.template.run_destructors();
        libc::pthread_key_delete(key);
    }
    require(check.destructors_run.get() == 2, "glibc does not run a slot's destructors")
}
