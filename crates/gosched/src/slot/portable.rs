//! Stands for `mod.rs` in a build that has only the thread back end. There are no slots, but stacks can still grow.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use corosensei::stack::{DefaultStack, Stack};

pub(crate) enum Template {}

#[derive(Clone, Copy)]
pub(crate) enum Slot {}

/// A thread is never switched away from, so there is nothing to save.
pub(crate) struct Fiber;

impl Fiber {
    pub(crate) const fn new() -> Fiber {
        Fiber
    }
}

/// A guarded stack, and the size that was asked for.
pub(crate) struct Segment(DefaultStack, usize);

impl Segment {
    pub(crate) fn new(bytes: usize) -> io::Result<Segment> {
        isize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(Segment(DefaultStack::new(bytes)?, bytes))
    }

    pub(crate) fn stack(&self) -> Range<usize> {
        self.0.base().get() - self.1..self.0.base().get()
    }

    /// Runs `f` on this stack, catching its panic.
    pub(crate) fn run<T>(&mut self, f: impl FnOnce() -> T) -> std::thread::Result<T> {
        corosensei::on_stack(&mut self.0, || catch_unwind(AssertUnwindSafe(f)))
    }
}
