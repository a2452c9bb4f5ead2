//! The boundary between user code and the runtime.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::{G, M, Worker};
use crate::sys::pointer::Ref;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Goroutine,
    /// A goroutine that has woken a more urgent one, and yields as it leaves.
    GivingWay,
    Thread,
    /// Entered from inside the runtime or under [`as_thread`]. It behaves as a plain thread.
    Nested,
}

/// Proof that the caller is inside the runtime. Here a goroutine is never preempted, and owns a P that cannot be
/// taken from it.
///
/// Inside, never run user code, call the global allocator, panic, or wait for anything but a spin lock, except by
/// parking. Entering is a preemption point, and so is leaving after a wake-up or a spawn.
///
/// In a simulation both are scheduling points. So an entry that depends on the rest of the process, such as on a cache
/// or a first use, must be made under `simulated::Unscheduled`, as all within `hooks::keeping_errno` are.
pub(crate) struct Section {
    mode: Cell<Mode>,
    _stays_on_its_stack: PhantomData<*const ()>,
}

impl Section {
    #[inline(always)]
    pub(crate) fn enter() -> Section {
        let section = Section::with_mode(Mode::Goroutine);
        section.cross_in();
        section
    }

    /// The section that a new slot wakes up in.
    pub(super) fn inherited() -> Section {
        Section::with_mode(Mode::Goroutine)
    }

    #[inline(always)]
    fn with_mode(mode: Mode) -> Section {
        Section { mode: Cell::new(mode), _stays_on_its_stack: PhantomData }
    }

    /// The caller's G. Finding it afresh is quicker than loading a copy.
    #[inline(always)]
    pub(super) fn g(&self) -> Ref<G> {
        G::current()
    }

    #[inline(always)]
    fn cross_in(&self) {
        if self.g().in_runtime.load(Relaxed) { self.mode.set(Mode::Nested) } else { self.cross_in_from_user_code() }
    }

    #[inline(always)]
    fn cross_in_from_user_code(&self) {
        let g = self.g();
        g.in_runtime.store(true, Relaxed);
        // Pairs with our own signal handler: from here on the goroutine stays on the M that we are about to read.
        compiler_fence(SeqCst);
        let Some(m) = g.m.get() else { return self.mode.set(Mode::Thread) };
        if m.lease.enter() {
            attend_to_requests();
        } else if let Some(p) = m.p.get() {
            p.operations.add(1);
        }
        #[cfg(feature = "sim")]
        super::simulated::on_entry();
        self.mode.set(Mode::Goroutine);
    }

    #[inline(always)]
    fn cross_out(&self) {
        match self.mode.get() {
            Mode::Goroutine => leave(self.g()),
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
                // Not by the flag, which a signal handler leaves set if it escapes by some means that no hook sees.
                if self.0.mode.get() != Mode::Nested {
                    self.0.cross_in_from_user_code();
                }
            }
        }
        self.cross_out();
        let _return = Return(self);
        f()
    }

    /// Whether the caller parks, rather than blocking its thread.
    #[inline(always)]
    pub(crate) fn is_goroutine(&self) -> bool {
        matches!(self.mode.get(), Mode::Goroutine | Mode::GivingWay)
    }

    /// The M that the caller is on, as a goroutine or as its scheduler loop. It changes whenever the caller parks.
    #[inline(always)]
    pub(super) fn machine(&self) -> Option<Ref<M>> {
        if self.mode.get() == Mode::Nested { None } else { self.g().m.get() }
    }

    /// The caller's M and P. Do not keep it across a switch.
    #[inline(always)]
    pub(crate) fn worker(&self) -> Option<Worker> {
        let m = self.machine()?;
        // SAFETY: the M is inside the runtime and has attended to its requests, so the P that it names is its own.
        Some(unsafe { Worker::new(m, m.p.get()?) })
    }

    /// Makes a goroutine let more urgent ones run as it leaves the section. Says whether the caller is one.
    pub(super) fn give_way_on_leaving(&self) -> bool {
        if self.is_goroutine() {
            self.mode.set(Mode::GivingWay);
        }
        self.is_goroutine()
    }

    /// A uniform number in `0..bound`.
    #[inline]
    pub(crate) fn random(&self, bound: u32) -> u32 {
        thread_local!(static THREAD_SEED: Cell<u64> = const { Cell::new(0) });
        #[cfg(feature = "sim")]
        if let Some(number) = self.simulate_random(bound) {
            return number;
        }
        match self.worker() {
            Some(worker) => draw(&worker.private().random, bound),
            None => THREAD_SEED.with(|seed| {
                if seed.get() == 0 {
                    seed.set(crate::sys::clock::Time::now().0 ^ (self.g().address() as u64).rotate_left(32));
                }
                draw(seed, bound)
            }),
        }
    }
}

impl Drop for Section {
    #[inline(always)]
    fn drop(&mut self) {
        self.cross_out();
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
fn leave(g: Ref<G>) {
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
fn attend_to_requests() {
    std::mem::ManuallyDrop::new(Section::inherited()).attend_to_requests();
}

#[inline(never)]
fn leave_unusually(mode: Mode) {
    if mode == Mode::GivingWay {
        std::mem::ManuallyDrop::new(Section::inherited()).give_way();
    }
    if mode != Mode::Nested {
        leave(G::current());
    }
}

/// Lets a simulation choose another goroutine, in an operation that may never enter the runtime. Otherwise nothing.
#[inline(always)]
pub(crate) fn scheduling_point() {
    #[cfg(feature = "sim")]
    if super::simulated::current().is_some() {
        drop(Section::enter());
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
