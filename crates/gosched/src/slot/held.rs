//! Giving back the pages below a suspended stack.

use std::ops::Range;

use super::protocol::occupancy::Hold;
use super::{ChainProver, Fiber};
use crate::sys::arch::Context;
use crate::sys::memory;

/// A slot that is suspended, and cannot be resumed while this lives.
pub(crate) struct HeldSlot<'a> {
    context: Context,
    stack: Range<usize>,
    _hold: Hold<'a>,
}

impl<'a> HeldSlot<'a> {
    /// # Safety
    /// `stack` must be the fiber's, and [`Fiber::wish_to_hold`] must have succeeded for it since the last call.
    pub(super) unsafe fn new(fiber: &'a Fiber, stack: Range<usize>) -> Option<HeldSlot<'a>> {
        let hold = fiber.occupancy.hold()?;
        // SAFETY: we hold it.
        Some(HeldSlot { context: unsafe { fiber.context() }, stack, _hold: hold })
    }

    pub(crate) fn depth(&self) -> usize {
        self.stack.end.wrapping_sub(self.context.sp)
    }

    pub(crate) fn is_plain_chain(&self, prover: &mut ChainProver) -> bool {
        // SAFETY: we hold it.
        unsafe { prover.is_plain(self.context, self.stack.clone()) }
    }

    /// Gives back the pages that lie more than `slack` bytes below the stack pointer. There is no red zone to spare,
    /// since the compiler takes a switch to use the stack.
    ///
    /// # Safety
    /// The slot must be on its own stack, with nothing alive below the stack pointer.
    pub(crate) unsafe fn trim(&self, slack: usize) {
        let page = memory::page_size();
        let unused = self.stack.start..self.context.sp.saturating_sub(slack) / page * page;
        if !unused.is_empty() {
            // SAFETY: as the caller promises. Pages that the program has locked in memory stay.
            let _ = unsafe { memory::discard(unused) };
        }
    }
}
