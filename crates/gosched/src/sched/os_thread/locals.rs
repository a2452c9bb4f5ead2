//! Lending a goroutine what belongs to its M: the OS thread's own thread-locals, and its place in per-thread tables.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sched::{G, as_thread};
use crate::sys::arch;
use crate::sys::pointer::Stable;

/// A small number that no other living M in the process has. Each M takes the lowest, so what one leaves in a table
/// is soon used by another.
#[derive(Clone, Copy)]
pub(crate) struct ThreadIndex(u8);

static TAKEN: [AtomicBool; ThreadIndex::COUNT] = [const { AtomicBool::new(false) }; _];

impl ThreadIndex {
    pub(crate) const COUNT: usize = 1 << u8::BITS;

    pub(in crate::sched) fn take() -> Option<ThreadIndex> {
        // Acquire pairs with the release in `release`, and hands over all that is kept under the number.
        let try_take = |index: &ThreadIndex| TAKEN[index.get()].compare_exchange(false, true, Acquire, Relaxed).is_ok();
        (0..=u8::MAX).map(ThreadIndex).find(try_take)
    }

    pub(in crate::sched) fn release(self) {
        // Release pairs with the acquire in `take`.
        TAKEN[self.get()].store(false, Release);
    }

    #[inline(always)]
    pub(crate) fn get(self) -> usize {
        self.0.into()
    }
}

/// Runs `f` as the only user of its M's index. None unless the caller is a goroutine in user code whose M has one, so
/// calls never nest, not even from a signal handler.
#[inline(always)]
pub(crate) fn with_thread_index<R>(f: impl FnOnce(ThreadIndex) -> Option<R>) -> Option<R> {
    let g = G::current();
    if !g.can_park() {
        return None;
    }
    // The M is read only now, because until now the goroutine could move.
    as_thread(|| f(g.m.get()?.local().index.get()?))
}

/// The G of the caller's OS thread, if that is an M. The caller must be unable to leave it.
#[inline]
fn os_threads_g() -> Option<Stable<G>> {
    G::current().m.get()?.local().own_g.get()
}

/// Runs `f` with the OS thread's own thread-locals. To `f` that is a plain thread, because the G that it finds there
/// is the scheduler loop's: it is not preempted, and its waits hold the thread. It must not panic.
///
/// # Safety
/// Nothing that is tied to one thread may pass into `f` or out of it.
#[inline(always)]
pub(crate) unsafe fn with_thread_locals<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: as the caller promises.
    if G::current().is_on_an_m() { unsafe { borrow_thread_locals(f) } } else { f() }
}

#[inline(never)]
unsafe fn borrow_thread_locals<R>(f: impl FnOnce() -> R) -> R {
    as_thread(|| {
        let g = G::current();
        let Some(threads_g) = os_threads_g().filter(|&other| other != g) else { return f() };
        let mut f = Some(f);
        let mut result = None;
        // SAFETY: an M's own G is suspended, inside the runtime, while a goroutine runs on it. So `f` cannot switch, and
        // the caller vouches for the rest.
        unsafe { g.fiber.visit(&threads_g.fiber, || result = f.take().map(|f| f())) };
        result.expect("a visit runs its closure")
    })
}

/// The thread pointer of the caller's OS thread. The caller must be unable to leave that.
pub(super) fn os_thread_pointer() -> usize {
    os_threads_g().map_or_else(arch::thread_pointer, |g| g.fiber.thread_pointer())
}

/// glibc's handle for the caller's OS thread. The caller must be unable to leave that.
pub(crate) fn os_pthread() -> libc::pthread_t {
    // SAFETY: it only computes an address, at a fixed distance from the thread pointer.
    let own = unsafe { libc::pthread_self() } as usize;
    own.wrapping_sub(arch::thread_pointer()).wrapping_add(os_thread_pointer()) as libc::pthread_t
}
