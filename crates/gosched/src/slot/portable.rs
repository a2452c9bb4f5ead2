//! Stands for `mod.rs` in a build that has only the thread back end. There are no slots, but stacks can still grow.

#![forbid(unsafe_code)]

mod choice;

pub(crate) use choice::GuardChoice;
pub(crate) use segment::Segment;

pub(crate) enum Template {}

#[derive(Clone, Copy)]
pub(crate) enum Slot {}

pub(crate) fn choose_guards(_: GuardChoice) {}

pub(crate) fn guard_moves() -> u64 {
    0
}

/// A thread is never switched away from, so there is nothing to save.
pub(crate) struct Fiber;

impl Fiber {
    pub(crate) const fn new() -> Fiber {
        Fiber
    }
}

#[cfg(any(
    target_arch = "x86_64",
    all(unix, any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "loongarch64"))
))]
mod segment {
    use std::io;
    use std::ops::Range;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use corosensei::stack::{DefaultStack, Stack};

    /// A guarded stack, and the size that was asked for.
    pub(crate) struct Segment(DefaultStack, usize);

    impl Segment {
        pub(crate) fn new(bytes: usize) -> io::Result<Segment> {
            isize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
            Ok(Segment(DefaultStack::new(bytes)?, bytes))
        }

        /// Runs `f` on this stack, with its bounds, catching its panic.
        pub(crate) fn run<T>(&mut self, f: impl FnOnce(Range<usize>) -> T) -> std::thread::Result<T> {
            let top = self.0.base().get();
            corosensei::on_stack(&mut self.0, || catch_unwind(AssertUnwindSafe(|| f(top - self.1..top))))
        }
    }
}

#[cfg(not(any(
    target_arch = "x86_64",
    all(unix, any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "loongarch64"))
)))]
mod segment {
    use std::io;
    use std::ops::Range;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    /// The size of a stack that is mapped only while it is in use.
    pub(crate) struct Segment(usize);

    impl Segment {
        pub(crate) fn new(bytes: usize) -> io::Result<Segment> {
            Ok(Segment(bytes))
        }

        /// Runs `f` on such a stack, with its bounds, catching its panic.
        pub(crate) fn run<T>(&mut self, f: impl FnOnce(Range<usize>) -> T) -> std::thread::Result<T> {
            let body = || {
                let top = crate::sys::arch::stack_pointer();
                f(top - stacker::remaining_stack().unwrap_or(0)..top)
            };
            catch_unwind(AssertUnwindSafe(|| stacker::grow(self.0, body)))
        }
    }
}
