//! The boundary between user code and the runtime.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::preempt::slice::Slice;
use super::{G, M, Worker, preempt, priority, sim};
use crate::sys::clock::Time;
use crate::sys::pointer::Stable;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Goroutine,
    /// A goroutine that has woken a more urgent one, and yields as it leaves.
    GivingWay,
    /// A goroutine that the monitor has asked to yield, which it does as it leaves.
    Preempted(Slice),
    Thread,
    /// Entered from inside the runtime or under [`as_thread`]. It behaves as a plain thread.
    Nested,
}

/// Proof that the caller is inside the runtime. Here a goroutine is never preempted, and owns a P that cannot be
/// taken from it.
///
/// Inside, never run user code, call the global allocator, panic, or wait for anything but a spin lock, except by
/// parking. Entering and leaving are both preemption points.
///
/// In a simulation, entering is a scheduling point, and so is leaving after a wake-up or a spawn. So an entry
/// that depends on the rest of the process, such as on a cache
/// or a first use, must be made under [`sim::Unscheduled`], as all within `keeping_errno` are.
pub(crate) struct Section {
    mode: Cell<Mode>,
    _stays_on_its_stack: PhantomData<*const ()>,
}

impl Section {
    #[inline(always)]
    pub(crate) fn enter() -> Section {
        let section = Section::with_mode(Mode::Goroutine);
        if G::current().is_in_runtime() {
            section.mode.set(Mode::Nested);
        } else {
            section.enter_from_user_code();
        }
        section
    }

    /// A section for a goroutine that is inside the runtime already, such as a new slot. It never leaves.
    #[inline(always)]
    pub(super) fn already_entered() -> ManuallyDrop<Section> {
        ManuallyDrop::new(Section::with_mode(Mode::Goroutine))
    }

    #[inline(always)]
    fn with_mode(mode: Mode) -> Section {
        Section { mode: Cell::new(mode), _stays_on_its_stack: PhantomData }
    }

    #[inline(always)]
    fn enter_from_user_code(&self) {
        let g = G::current();
        g.in_runtime.store(true, Relaxed);
        // Pairs with our own signal handler: from here on the goroutine stays on the M that we are about to read.
        compiler_fence(SeqCst);
        let Some(m) = g.m.get() else { return self.mode.set(Mode::Thread) };
        let mut mode = Mode::Goroutine;
        if m.lease.enter() {
            mode = answer_requests();
        } else if let Some(p) = m.p.get() {
            p.progress.operations.add(1);
        }
        sim::on_entry();
        self.mode.set(mode);
    }

    #[inline(always)]
    fn leave(&self) {
        match self.mode.get() {
            Mode::Goroutine => return_to_user_code(),
            mode => leave_unusually(mode),
        }
    }

    /// Leaves the runtime to run user code, and comes back. The caller holds no lock and has published no waiter.
    #[inline(always)]
    pub(crate) fn outside<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Return<'a>(&'a Section);
        impl Drop for Return<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                // The G's flag would not do here. A signal handler leaves it set if it escapes by means that no hook sees.
                if self.0.mode.get() != Mode::Nested {
                    self.0.enter_from_user_code();
                }
            }
        }
        self.leave();
        let _return = Return(self);
        f()
    }

    /// Whether the caller parks, rather than blocking its thread.
    #[inline(always)]
    pub(crate) fn is_goroutine(&self) -> bool {
        matches!(self.mode.get(), Mode::Goroutine | Mode::GivingWay | Mode::Preempted(_))
    }

    /// The M that the caller is on, as a goroutine or as its scheduler loop. It changes whenever the caller parks.
    #[inline(always)]
    pub(super) fn m(&self) -> Option<Stable<M>> {
        if self.mode.get() == Mode::Nested { None } else { G::current().m.get() }
    }

    /// The caller's M and P.
    #[inline(always)]
    pub(super) fn worker(&self) -> Option<Worker<'_>> {
        let m = self.m()?;
        // SAFETY: the M is inside the runtime and has answered its requests, so the P that it names is its own.
        Some(unsafe { Worker::new(self, m, m.p.get()?) })
    }

    /// Makes a goroutine let more urgent ones run as it leaves the section.
    pub(super) fn give_way_on_leaving(&self) {
        if self.is_goroutine() {
            self.mode.set(Mode::GivingWay);
        }
    }

    /// A uniform number in `0..bound`.
    #[inline]
    pub(crate) fn random(&self, bound: u32) -> u32 {
        thread_local!(static THREAD_SEED: Cell<u64> = const { Cell::new(0) });
        if let Some(number) = sim::random(self, bound) {
            return number;
        }
        match self.worker() {
            Some(worker) => draw(&worker.local().random, bound),
            None => THREAD_SEED.with(|seed| {
                if seed.get() == 0 {
                    seed.set(Time::now().0 ^ (G::current().address() as u64).rotate_left(32));
                }
                draw(seed, bound)
            }),
        }
    }
}

impl Drop for Section {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}

#[inline]
fn draw(seed: &Cell<u64>, bound: u32) -> u32 {
    let mut generator = fastrand::Rng::with_seed(seed.get());
    let number = generator.u32(..bound);
    seed.set(generator.get_seed());
    number
}

#[inline(always)]
fn return_to_user_code() {
    let g = G::current();
    if let Some(m) = g.m.get() {
        m.lease.leave();
    }
    // Pairs with our own signal handler, which may switch as soon as the flag is clear.
    compiler_fence(SeqCst);
    g.in_runtime.store(false, Relaxed);
}

// The two slow paths make a section of their own, so that the caller's need not be in memory.

#[cold]
#[inline(never)]
fn answer_requests() -> Mode {
    preempt::request::answer(&Section::already_entered()).map_or(Mode::Goroutine, Mode::Preempted)
}

#[inline(never)]
fn leave_unusually(mode: Mode) {
    if mode == Mode::GivingWay {
        priority::state::give_way(&Section::already_entered());
    } else if let Mode::Preempted(slice) = mode {
        preempt::request::yield_on_leaving(&Section::already_entered(), slice);
    }
    if mode != Mode::Nested {
        return_to_user_code();
    }
}

/// Runs `f` as a plain thread would: it is not preempted, hooks make the real call, and waits hold the OS thread.
/// The monitor can still take the P meanwhile.
#[inline]
pub(crate) fn as_thread<R>(f: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            set_as_thread(self.0);
        }
    }
    let _restore = Restore(set_as_thread(true));
    f()
}

/// Either half of [`as_thread`], for a caller that can keep no frame. Returns what to give the second.
#[inline]
pub(crate) fn set_as_thread(on: bool) -> bool {
    let g = G::current();
    let was = g.in_runtime.load(Relaxed);
    // Both pair with our own signal handler.
    compiler_fence(SeqCst);
    g.in_runtime.store(on, Relaxed);
    compiler_fence(SeqCst);
    was
}
