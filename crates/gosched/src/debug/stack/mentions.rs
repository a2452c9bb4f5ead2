//! Which of some addresses a stack holds, or the code on it names.

use std::collections::HashMap;
use std::ops::Range;

use super::{Frame, Sleep, Walker};
use crate::sched::observe::view::{OnThread, Place};
use crate::sys::arch::Registers;

const WORD: usize = size_of::<usize>();

/// Only the innermost part of a deeper stack is searched.
const MOST_BYTES: usize = 256 << 10;

/// A search for some addresses.
pub(in crate::debug) struct Mentions {
    /// Sorted.
    wanted: Vec<usize>,
    walker: Walker,
    /// The wanted addresses that each function names, by its entry.
    named: HashMap<usize, Vec<usize>>,
}

impl Mentions {
    pub(in crate::debug) fn of(mut wanted: Vec<usize>) -> Mentions {
        wanted.sort_unstable();
        Mentions { wanted, walker: Walker::new(), named: HashMap::new() }
    }

    /// Calls `found` for each wanted word on a suspended goroutine's stack. It does not allocate.
    ///
    /// # Safety
    /// The stack must stay as it is meanwhile.
    pub(in crate::debug) unsafe fn on_suspended_stack(&mut self, place: &Place, found: impl FnMut(usize)) {
        let Place::Suspended { registers, stack } = place else { return };
        let Some(sp) = registers.get(Registers::STACK_POINTER).filter(|sp| stack.contains(sp)) else { return };
        // SAFETY: as the caller promises.
        unsafe { self.walker.memory.restart(sp..stack.end) };
        self.search(sp..stack.end, found);
    }

    /// Calls `found` for each wanted word on the stack of a goroutine whose thread is asleep in the kernel.
    pub(in crate::debug) fn on_sleeping_thread(&mut self, thread: OnThread, found: impl FnMut(usize)) {
        let Some(sp) = Sleep::of(thread.tid).and_then(|sleep| sleep.stack_pointer()) else { return };
        // SAFETY: no memory is trusted.
        unsafe { self.walker.memory.restart(0..0) };
        self.search(sp..thread.stack_top, found);
    }

    fn search(&mut self, stack: Range<usize>, found: impl FnMut(usize)) {
        let places = (stack.start.next_multiple_of(WORD)..stack.end).step_by(WORD).take(MOST_BYTES / WORD);
        let words = places.map_while(|place| self.walker.memory.read(place));
        words.filter(|word| self.wanted.binary_search(word).is_ok()).for_each(found);
    }

    /// The wanted addresses that the machine code of a frame's function names. An optimised build keeps the address of a
    /// static there, and not on the stack. Only x86-64's way of naming one is known.
    pub(in crate::debug) fn in_code_of(&mut self, frame: &Frame) -> &[usize] {
        let rule = self.walker.rule_before(frame.address() + 1).filter(|_| cfg!(target_arch = "x86_64"));
        let Some(rule) = rule else { return &[] };
        self.named.entry(rule.function).or_insert_with(|| {
            let memory = &mut self.walker.memory;
            // SAFETY: no memory is trusted.
            unsafe { memory.restart(0..0) };
            let start = rule.function - rule.function % WORD;
            let words = (start..rule.function_end).step_by(WORD).map_while(|at| memory.read(at));
            let code = Vec::from_iter(words.flat_map(usize::to_ne_bytes));
            // An operand is an offset from the end of its instruction, after a byte that says so.
            let mut named = Vec::new();
            for (at, bytes) in code.windows(5).enumerate().filter(|(_, bytes)| bytes[0] & 0xc7 == 0x05) {
                let offset = i32::from_le_bytes([bytes[1], bytes[2], bytes[3], bytes[4]]);
                let address = (start + at + bytes.len()).wrapping_add_signed(offset as isize);
                if self.wanted.binary_search(&address).is_ok() && !named.contains(&address) {
                    named.push(address);
                }
            }
            named
        })
    }
}
