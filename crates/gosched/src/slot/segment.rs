//! Extra stack for a goroutine or a thread that is running out.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::GUARD_BYTES;
use crate::sys::arch::call_on_stack;
use crate::sys::memory::{self, Mapping};

/// A guarded stack with no thread-locals of its own.
pub(crate) struct Segment(Mapping);

impl Segment {
    pub(crate) fn new(bytes: usize) -> io::Result<Segment> {
        let total = bytes.checked_next_multiple_of(memory::page_size()).and_then(|b| b.checked_add(GUARD_BYTES));
        let mapping = Mapping::new(total.ok_or(io::ErrorKind::OutOfMemory)?)?;
        let start = mapping.range().start;
        // SAFETY: the mapping is new.
        unsafe { memory::protect(start..start + GUARD_BYTES, true) }?;
        Ok(Segment(mapping))
    }

    pub(crate) fn stack(&self) -> Range<usize> {
        self.0.range().start + GUARD_BYTES..self.0.range().end
    }

    /// Runs `f` on this stack, with its bounds, catching its panic.
    pub(crate) fn run<T>(&mut self, f: impl FnOnce(Range<usize>) -> T) -> std::thread::Result<T> {
        unsafe extern "C" fn call(body: *mut u8) {
            // SAFETY: `run` passes this.
            unsafe { (*body.cast::<&mut dyn FnMut()>())() }
        }
        let mut f = Some(f);
        let mut result = None;
        let mut body: &mut dyn FnMut() =
            &mut || result = f.take().map(|f| catch_unwind(AssertUnwindSafe(|| f(self.stack()))));
        // SAFETY: the stack is guarded, borrowed exclusively, and ends on a page boundary.
        unsafe { call_on_stack((&raw mut body).cast(), call, self.stack().end) };
        result.expect("the body ran")
    }
}
