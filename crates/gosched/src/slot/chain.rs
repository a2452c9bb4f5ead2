//! Proving that a suspended stack is one plain chain of frames, so that nothing below its stack pointer is alive.
//!
//! That is not so for every stack. A coroutine may run on an array in one of the goroutine's own frames, and then the
//! frames that resumed it lie further down. So we follow the unwind tables from the stack pointer, and require that
//! each frame ends above the last, and that the outermost is the slot's own root. Whatever is unusual fails the proof:
//! code without tables, a signal's frame, or a rule that is an expression.
//!
//! `debug` has a walker that makes the best of any stack. It takes the loader's lock and calls the global allocator,
//! which the thread that makes Ms may not.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::sys::arch::{Context, DWARF_VENDOR, Registers};
use crate::sys::heap;
use crate::sys::loader::{Object, ObjectFinder};

const CACHED_STEPS: usize = 256;
const WORD: usize = size_of::<usize>();

/// How to get from a frame to its caller's.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// The frame ends at this register's value plus `end_offset`.
    end_register: u16,
    end_offset: isize,
    /// Where each of [`Registers::FOLLOWED`] is saved, from the frame's end. None if it is still in its register.
    saved_at: [Option<isize>; Registers::FOLLOWED.len()],
}

impl Step {
    /// The step from the frame that `address` returns to. None if the tables say anything unusual.
    ///
    /// # Safety
    /// The object that holds `address`, if there is one, must stay loaded meanwhile.
    pub(crate) unsafe fn before(objects: &ObjectFinder, address: usize) -> Option<Step> {
        let call = address.checked_sub(1)?;
        // SAFETY: as the caller promises.
        unsafe { objects.with_object_at(call, |object| step_at(&object, call)) }?
    }

    /// Moves `registers` to the caller's frame, and returns its stack pointer. None unless that lies higher.
    #[inline]
    pub(crate) fn take(&self, registers: &mut Registers, read: impl Fn(usize) -> Option<usize>) -> Option<usize> {
        let end = registers.get(self.end_register)?.wrapping_add_signed(self.end_offset);
        if end <= registers.get(Registers::STACK_POINTER)? {
            return None;
        }
        let restore = |index: usize| match self.saved_at[index] {
            Some(offset) => read(end.wrapping_add_signed(offset)),
            None => registers.get(Registers::FOLLOWED[index]),
        };
        registers.ascend(end, std::array::from_fn(restore));
        Some(end)
    }
}

struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

pub(crate) struct ChainProver {
    objects: &'static ObjectFinder,
    /// By the address that follows a call. Only the executable's are kept, since a library may be unloaded.
    steps: heap::Vec<Option<(usize, Step)>>,
}

impl ChainProver {
    pub(super) fn new(objects: &'static ObjectFinder) -> ChainProver {
        ChainProver { objects, steps: heap::vec() }
    }

    /// # Safety
    /// `context` must be that of the slot whose stack is `stack`, and the slot must stay suspended meanwhile.
    pub(super) unsafe fn is_plain(&mut self, context: Context, stack: Range<usize>) -> bool {
        let root = Context::root_frame(stack.end);
        let live = context.sp..root.sp;
        let read = |address: usize| {
            let is_live = live.contains(&address) && address.is_multiple_of(WORD);
            // SAFETY: it is in the slot's stack. The tables say that a register is saved there, so it is not lent out.
            is_live.then(|| unsafe { (address as *const usize).read_volatile() })
        };
        if !stack.contains(&context.sp) {
            return false;
        }
        let mut registers = Registers::from(context);
        let mut sp = context.sp;
        while sp < root.sp {
            // SAFETY: the slot is to return to that address.
            let Some(step) = (unsafe { self.step_before(registers.pc) }) else { return false };
            let Some(end) = step.take(&mut registers, read) else { return false };
            sp = end;
        }
        sp == root.sp && root.code.contains(&registers.pc)
    }

    /// # Safety
    /// The object that holds `address`, if there is one, must stay loaded meanwhile.
    unsafe fn step_before(&mut self, address: usize) -> Option<Step> {
        self.steps.resize(CACHED_STEPS, None);
        let cached = &mut self.steps[(address ^ address >> 8) % CACHED_STEPS];
        if let Some((known, step)) = *cached
            && known == address
        {
            return Some(step);
        }
        // SAFETY: as the caller promises.
        let step = unsafe { Step::before(self.objects, address) }?;
        if self.objects.is_in_executable(address - 1) {
            *cached = Some((address, step));
        }
        Some(step)
    }
}

fn step_at(object: &Object<'_>, address: usize) -> Option<Step> {
    let (index, frames) = object.unwind_tables()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64).set_eh_frame(frames.as_ptr() as u64);
    let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, WORD as u8).ok()?;
    let mut frames = EhFrame::new(frames, NativeEndian);
    frames.set_vendor(DWARF_VENDOR);
    let mut context = UnwindContext::<usize, OnStack>::new_in();
    let table = index.table()?;
    let row = table.unwind_info_for_address(&frames, &bases, &mut context, address as u64, EhFrame::cie_from_offset);
    let row = row.ok()?;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let mut saved_at = [None; _];
    for (place, number) in saved_at.iter_mut().zip(Registers::FOLLOWED) {
        *place = match row.register(Register(number)) {
            Some(RegisterRule::Offset(offset)) => Some(offset as isize),
            None | Some(RegisterRule::SameValue) => None,
            Some(_) => return None,
        };
    }
    Some(Step { end_register: register.0, end_offset: offset as isize, saved_at })
}
