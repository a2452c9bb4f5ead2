//! The switch from one stack and thread pointer to another.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8};

use super::donor::word;
use super::protocol::occupancy::Occupancy;
use super::template::Obstacle;
use crate::sys::arch::{self, Context};
use crate::sys::pointer::Stable;

/// A flow of control that can be suspended: a slot, or an OS thread's own stack. It is a thread-local, so its
/// address gives its thread pointer.
#[repr(C)]
pub(crate) struct Fiber {
    /// Written by the thread that switches away from the fiber, and read by the one that takes it next.
    context: UnsafeCell<Context>,
    pub(super) occupancy: Occupancy,
    /// A [`Rest`]. Whoever takes the fiber writes it, and so does its trimmer. It orders nothing: if the trimmer's
    /// count overwrites a resumption, the stack is only trimmed sooner.
    rest: AtomicU8,
    /// Whether pages may be left far below its stack pointer. Only its trimmer uses this.
    may_be_deep: AtomicBool,
}

/// For how long a slot has not been resumed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    /// Not since it was built or fully trimmed. This is zero, so that a slot which is still being built has it too.
    Trimmed,
    /// It has been resumed since its trimmer last looked.
    NotBegun,
    /// As its trimmer counts them.
    Ticks(u8),
}

// SAFETY: `occupancy` hands the context from one thread to the next.
unsafe impl Sync for Fiber {}

/// Distances from a fiber to the things that a switch needs. Written once, before there is any slot.
#[repr(align(32))]
struct Offsets {
    thread_pointer: AtomicIsize,
    malloc_words: [AtomicIsize; 2],
}

static OFFSETS: Offsets =
    Offsets { thread_pointer: AtomicIsize::new(0), malloc_words: [const { AtomicIsize::new(0) }; 2] };

pub(super) fn configure(fiber_offset: isize, mut malloc_words: impl Iterator<Item = isize>) -> Result<(), Obstacle> {
    OFFSETS.thread_pointer.store(-fiber_offset, Relaxed);
    for offset in &OFFSETS.malloc_words {
        // Not every `malloc` has two. A word that is the same in all threads stands in.
        offset.store(malloc_words.next().unwrap_or(arch::THREAD_ABI.common_word) - fiber_offset, Relaxed);
    }
    if malloc_words.next().is_some() {
        return Err("glibc's malloc has thread-locals that we do not know");
    }
    Ok(())
}

impl Fiber {
    pub(crate) const ON_CPU_OFFSET: usize = std::mem::offset_of!(Fiber, occupancy.on_cpu);

    pub(crate) const fn new() -> Fiber {
        Fiber {
            context: UnsafeCell::new(Context::EMPTY),
            occupancy: Occupancy { on_cpu: AtomicBool::new(false), bars: AtomicU8::new(0) },
            rest: AtomicU8::new(0),
            may_be_deep: AtomicBool::new(false),
        }
    }

    /// # Safety
    /// Nobody else may know of this fiber yet.
    pub(super) unsafe fn prepare(&self, context: Context) {
        // SAFETY: as the caller promises.
        unsafe { *self.context.get() = context };
    }

    /// # Safety
    /// It must be off its CPU, and stay so meanwhile.
    pub(crate) unsafe fn context(&self) -> Context {
        // SAFETY: as the caller promises.
        unsafe { *self.context.get() }
    }

    #[inline]
    fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    #[inline]
    pub(crate) fn thread_pointer(&self) -> usize {
        word(self.address(), OFFSETS.thread_pointer.load(Relaxed)) as usize
    }

    #[inline]
    pub(crate) fn is_on_cpu(&self) -> bool {
        self.occupancy.is_on_cpu()
    }

    /// Takes a suspended fiber in order to run it. Fails if it has yet to leave another CPU, or is barred.
    #[inline]
    pub(crate) fn try_take(&self) -> bool {
        let is_taken = self.occupancy.try_take();
        if is_taken {
            self.set_rest(Rest::NotBegun);
        }
        is_taken
    }

    pub(crate) fn rest(&self) -> Rest {
        match self.rest.load(Relaxed) {
            0 => Rest::Trimmed,
            1 => Rest::NotBegun,
            byte => Rest::Ticks(byte - 2),
        }
    }

    #[inline]
    pub(crate) fn set_rest(&self, rest: Rest) {
        let byte = match rest {
            Rest::Trimmed => 0,
            Rest::NotBegun => 1,
            Rest::Ticks(ticks) => ticks + 2,
        };
        self.rest.store(byte, Relaxed);
    }

    pub(crate) fn may_be_deep(&self) -> bool {
        self.may_be_deep.load(Relaxed)
    }

    pub(crate) fn set_may_be_deep(&self, may_be_deep: bool) {
        self.may_be_deep.store(may_be_deep, Relaxed);
    }

    /// If it returns true, the caller may try once to [`hold`](super::Arena::hold) each of their slots.
    #[must_use]
    pub(crate) fn wish_to_hold(fibers: &[Stable<Fiber>]) -> bool {
        Occupancy::wish_to_hold(fibers.iter().map(|fiber| &fiber.occupancy))
    }

    /// How far below the fiber its stack pointer was when it was suspended. Only for whoever has taken it.
    #[inline(always)]
    pub(crate) fn depth(&self) -> usize {
        // SAFETY: a fiber that has been taken is not being written to.
        self.address().wrapping_sub(unsafe { (*self.context.get()).sp })
    }

    /// Starts loading what a switch will touch, for a fiber that is suspended at `depth`. Wrong guesses are harmless.
    #[inline(always)]
    pub(crate) fn prefetch(address: usize, depth: usize) {
        // No TLB entry is kept for memory that is not mapped, so each line near null would cost a walk of the page
        // tables.
        if address == 0 {
            return;
        }
        arch::prefetch(address);
        arch::prefetch(word(address, OFFSETS.malloc_words[0].load(Relaxed)) as usize);
        arch::prefetch(word(address, OFFSETS.thread_pointer.load(Relaxed)) as usize);
        for line in 0..4 {
            arch::prefetch(address.wrapping_sub(depth).wrapping_add(64 * line));
        }
    }

    /// Suspends the caller and runs `to`. `malloc`'s caches stay with the OS thread: one for each of a million
    /// goroutines would cost too much. The rest of libc's thread-locals stay with the fiber.
    ///
    /// # Safety
    /// `self` must be the caller's own fiber. `to` must be a slot that the caller has taken, or the suspended stack
    /// of the calling OS thread.
    #[inline(always)]
    pub(crate) unsafe fn switch(&self, to: &Fiber) {
        // SAFETY: both are thread-locals of blocks with one layout, and neither is in use on another CPU.
        unsafe {
            self.pass_malloc_caches(to);
            arch::switch(self.context.get(), &self.occupancy.on_cpu, to.context.get(), to.thread_pointer());
        }
    }

    /// Runs `f` on the caller's stack, but with the OS thread's own thread-locals. A panic in `f` aborts.
    ///
    /// # Safety
    /// `self` must be the caller's own fiber, and `os_thread` the suspended stack of the calling OS thread. `f` must
    /// not switch, and nothing that belongs to one thread may pass into it or out of it.
    #[inline]
    pub(crate) unsafe fn visit<F: FnMut()>(&self, os_thread: &Fiber, mut f: F) {
        unsafe extern "C" fn call<F: FnMut()>(f: *mut u8) {
            // SAFETY: it is the closure below.
            unsafe { (*f.cast::<F>())() }
        }
        // SAFETY: only this OS thread ever uses that block, and it is here.
        unsafe {
            self.pass_malloc_caches(os_thread);
            arch::call_with_thread_pointer(
                os_thread.thread_pointer(),
                call::<F> as *const () as usize,
                [&raw mut f as usize, 0, 0],
            );
            os_thread.pass_malloc_caches(self);
        }
    }

    /// # Safety
    /// Neither fiber may be in use on another CPU.
    #[inline(always)]
    unsafe fn pass_malloc_caches(&self, to: &Fiber) {
        for offset in &OFFSETS.malloc_words {
            let offset = offset.load(Relaxed);
            // SAFETY: both are thread-locals of blocks with one layout.
            unsafe { *word(to.address(), offset) = *word(self.address(), offset) };
        }
    }
}
