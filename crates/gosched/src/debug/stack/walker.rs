//! Walking a stack from a set of registers. Safe in a signal handler and with the world stopped.
//!
//! The `framehop` crate also unwinds without allocating, but it follows only the stack pointer, the frame pointer and
//! the return address, and needs all three to start. We need more than that:
//!
//! - The kernel gives no frame pointer for a sleeping thread, so a register may be unknown, and a frame's end may have
//!   to be searched for.
//! - A preempted goroutine's stack is cut at the signal's frame, so the walk must know which frame that is.
//! - `inference` and `unwinding` read the same tables, for each function's bounds and its exception table.
//!
//! So gimli parses and evaluates the tables, and only the step from one frame to the next is ours.

use std::ops::Range;
use std::sync::Arc;

use gimli::{CfaRule, Encoding, Evaluation, EvaluationResult, Format, Piece, RegisterRule, UnwindContext, Value};

use super::MAX_DEPTH;
use super::memory::Memory;
use super::tables::{Bytes, Rule, Tables};
use crate::sys::arch::{self, Registers};

const CACHED_RULES: usize = 512;

/// The largest frame whose end is searched for when its frame pointer is unknown.
const MAX_SEARCHED_BYTES: usize = 128 << 10;

/// All that walking needs, allocated beforehand.
pub(in crate::debug) struct Walker {
    tables: Arc<Tables>,
    context: UnwindContext<usize>,
    rules: Box<[(usize, Option<Rule>)]>,
    pub(super) memory: Box<Memory>,
    addresses: Box<[usize; MAX_DEPTH]>,
}

/// The result of a walk.
pub(in crate::debug) struct Walk<'a> {
    pub(in crate::debug) addresses: &'a [usize],
    /// The addresses of the code that the innermost signal interrupted, or all of them if there is no signal's frame.
    pub(in crate::debug) interrupted: &'a [usize],
}

impl Walker {
    pub(in crate::debug) fn new() -> Walker {
        Walker {
            tables: Tables::current(),
            context: UnwindContext::new(),
            rules: vec![(0, None); CACHED_RULES].into(),
            memory: Box::new(Memory::new()),
            addresses: Box::new([0; _]),
        }
    }

    /// Walks from the instruction that is to run next. Memory outside `stack` is read with care, and so slowly.
    ///
    /// # Safety
    /// If the stack pointer is in `stack`, what lies above it there must be mapped, and not be written meanwhile.
    pub(in crate::debug) unsafe fn walk(&mut self, mut registers: Registers, stack: Range<usize>) -> Walk<'_> {
        let sp = registers.get(Registers::STACK_POINTER).filter(|sp| stack.contains(sp));
        // SAFETY: as the caller promises.
        unsafe { self.memory.restart(sp.map_or(0..0, |sp| sp..stack.end)) };
        let mut depth = 0;
        let mut interrupted = None;
        let mut is_return_address = false;
        while depth < MAX_DEPTH && registers.pc != 0 {
            let address = registers.pc.wrapping_add(usize::from(!is_return_address));
            self.addresses[depth] = address;
            depth += 1;
            let Some(rule) = self.rule_before(address) else {
                let Some(behind) = registers.behind_signal(|at| self.memory.read(at)) else { break };
                registers = behind;
                is_return_address = false;
                interrupted = interrupted.or(Some(depth));
                continue;
            };
            let Some(caller) = self.caller(&rule, registers) else { break };
            registers = caller;
            is_return_address = !rule.is_signal;
            if rule.is_signal && interrupted.is_none() {
                interrupted = Some(depth);
            }
        }
        Walk { addresses: &self.addresses[..depth], interrupted: &self.addresses[interrupted.unwrap_or(0)..depth] }
    }

    /// The registers of the frame above.
    #[inline]
    pub(super) fn caller(&mut self, rule: &Rule, mut registers: Registers) -> Option<Registers> {
        let frame = self.frame_address(rule, &registers).or_else(|| self.search_for_frame(rule, &registers))?;
        self.ascend(rule, &mut registers, frame);
        Some(registers)
    }

    #[inline]
    pub(super) fn rule_before(&mut self, address: usize) -> Option<Rule> {
        let cached = &mut self.rules[(address ^ address >> 9) % CACHED_RULES];
        if cached.0 != address {
            *cached = (address, self.tables.rule_at(address.wrapping_sub(1), &mut self.context));
        }
        cached.1.clone()
    }

    #[inline]
    fn frame_address(&mut self, rule: &Rule, registers: &Registers) -> Option<usize> {
        match rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(registers.get(register.0)?.wrapping_add_signed(offset as isize))
            }
            CfaRule::Expression(code) => {
                evaluate(self.tables.expression(rule, code)?, None, registers, &mut self.memory)
            }
        }
    }

    #[inline]
    fn ascend(&mut self, rule: &Rule, registers: &mut Registers, frame: usize) {
        let restore = |index: usize| match rule.followed[index] {
            None | Some(RegisterRule::SameValue) => registers.get(Registers::FOLLOWED[index]),
            Some(RegisterRule::Offset(offset)) => self.memory.read(frame.wrapping_add_signed(offset as isize)),
            Some(RegisterRule::Register(other)) => registers.get(other.0),
            Some(RegisterRule::Expression(code)) => {
                let address = evaluate(self.tables.expression(rule, code)?, Some(frame), registers, &mut self.memory)?;
                self.memory.read(address)
            }
            Some(_) => None,
        };
        let followed = std::array::from_fn(restore);
        registers.ascend(frame, followed);
    }

    /// Finds the end of a frame that is defined by a frame pointer, when the kernel has not told us that register. It
    /// is the nearest place from which the rest of the stack unwinds. That may be a dead frame's remains, so a place
    /// whose call went to another function is the last resort.
    #[cold]
    fn search_for_frame(&mut self, rule: &Rule, registers: &Registers) -> Option<usize> {
        let sp = registers.get(Registers::STACK_POINTER)?;
        let mut last_resort = None;
        for frame in (sp..sp.checked_add(MAX_SEARCHED_BYTES)?).step_by(size_of::<usize>()).skip(1) {
            if self.memory.read(frame).is_none() {
                break;
            }
            let mut caller = *registers;
            self.ascend(rule, &mut caller, frame);
            if self.unwinds_to_the_end(caller) {
                if arch::callee(caller.pc, |at| self.memory.read(at)).is_none_or(|callee| callee == rule.function) {
                    return Some(frame);
                }
                last_resort = last_resort.or(Some(frame));
            }
        }
        last_resort
    }

    fn unwinds_to_the_end(&mut self, mut registers: Registers) -> bool {
        for _ in 0..MAX_DEPTH {
            let Some(rule) = self.rule_before(registers.pc) else { return false };
            if rule.is_outermost() {
                return true;
            }
            let Some(frame) = self.frame_address(&rule, &registers) else { return false };
            self.ascend(&rule, &mut registers, frame);
        }
        true
    }
}

struct OnStack;

impl<'a> gimli::EvaluationStorage<Bytes<'a>> for OnStack {
    type Stack = [Value; 8];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// The value of a DWARF expression, such as describes a signal's frame or a stub in the PLT.
#[cold]
fn evaluate(code: Bytes<'_>, first: Option<usize>, registers: &Registers, memory: &mut Memory) -> Option<usize> {
    let encoding = Encoding { format: Format::Dwarf32, version: 1, address_size: size_of::<usize>() as u8 };
    let mut evaluation = Evaluation::<_, OnStack>::new_in(code, encoding);
    if let Some(value) = first {
        evaluation.set_initial_value(value as u64);
    }
    let mut step = evaluation.evaluate();
    let value = |word: usize| Value::Generic(word as u64);
    loop {
        step = match step.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok().map(|v| v as usize),
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(value(memory.read(address as usize)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let word = match registers.get(register.0) {
                    Some(word) => word,
                    None if register.0 == Registers::FOLLOWED[0] => registers.pc,
                    None => return None,
                };
                evaluation.resume_with_register(value(word))
            }
            _ => return None,
        };
    }
}
