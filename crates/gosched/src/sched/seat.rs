//! Lending a goroutine what belongs to its M: the OS thread's own thread-locals, and its place in per-thread tables.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{G, as_thread};

/// A small number that no other living M in the process has. Each M takes the lowest, so what one leaves in a table
/// is soon used by another.
#[derive(Clone, Copy)]
pub(crate) struct Seat(u8);

static TAKEN: [AtomicBool; Seat::COUNT] = [const { AtomicBool::new(false) }; Seat::COUNT];

impl Seat {
    pub(crate) const COUNT: usize = 1 << u8::BITS;

    pub(super) fn take() -> Option<Seat> {
        // Acquire pairs with the release in `vacate`, and hands over all that is kept under the number.
        (0..=u8::MAX).map(Seat).find(|seat| TAKEN[seat.index()].compare_exchange(false, true, Acquire, Relaxed).is_ok())
    }

    pub(super) fn vacate(self) {
        // Release pairs with the acquire in `take`.
        TAKEN[self.index()].store(false, Release);
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// Runs `f` as the only user of its M's seat. None unless the caller is a goroutine in user code whose M has one, so
/// calls never nest, not even from a signal handler.
#[inline(always)]
pub(crate) fn with_seat<R>(f: impl FnOnce(Seat) -> Option<R>) -> Option<R> {
    let g = G::current();
    if !g.can_park() {
        return None;
    }
    // The M is read again, because until now the goroutine could move.
    as_thread(|| f(g.m.get()?.private.seat.get()?))
}

/// Runs `f` with the OS thread's own thread-locals. To `f` that is a plain thread, because the G that it finds there
/// is the scheduler's: it is not preempted, and its waits hold the thread. It must not panic.
///
/// # Safety
/// Nothing that is tied to one thread may pass into `f` or out of it.
#[inline(always)]
pub(crate) unsafe fn with_host_locals<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: as the caller promises.
    if G::current().m.get().is_none() { f() } else { unsafe { visit_host(f) } }
}

#[inline(never)]
unsafe fn visit_host<R>(f: impl FnOnce() -> R) -> R {
    as_thread(|| {
        let g = G::current();
        let Some(host) = g.m.get().and_then(|m| m.private.scheduler.get()).filter(|&host| host != g) else {
            return f();
        };
        let (mut f, mut result) = (Some(f), None);
        // SAFETY: an M's scheduler is suspended, inside the runtime, while a goroutine runs on it. So `f` cannot
        // switch, and the caller vouches for the rest.
        unsafe { g.fiber.visit(&host.fiber, || result = f.take().map(|f| f())) };
        result.expect("a visit runs its closure")
    })
}
