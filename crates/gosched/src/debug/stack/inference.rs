//! Working out a sleeping thread's stack without its registers.
//!
//! A signal would fetch the registers, but could make the thread's call fail with `EINTR`. So we look at the stack
//! itself. It holds the live calls, and below them the remains of calls that have returned. We take the deepest chain of
//! return addresses that unwinds to the end, in which each call goes to the function below it, and which stops at a
//! system call. Remains that pass all three tests are rare, and then only the innermost frames are wrong.

use std::collections::HashMap;

use super::{MAX_DEPTH, Walker};
use crate::sys::arch::{self, Exit, Registers};

const WORD: usize = size_of::<usize>();

/// After this many zero bytes, the rest of a stack is taken never to have been used.
const UNUSED_BYTES: usize = 128 << 10;

/// How many tail calls in a row are followed.
const MAX_JUMPS: usize = 3;

/// The addresses of the stack that lies below `top`, innermost first. Empty if there is no chain.
pub(super) fn infer(walker: &mut Walker, top: usize) -> Vec<usize> {
    // SAFETY: no memory is trusted.
    unsafe { walker.memory.restart(0..0) };
    let mut search = Search { walker, functions: HashMap::new() };
    let mut without_system_call = Vec::new();
    for (place, word) in search.used_words(top).into_iter().rev() {
        let Some(mut chain) = search.chain_from(Registers::new(word, place + WORD)) else { continue };
        // A function that calls nothing leaves no address of its own on the stack.
        let callee = search.callee(word);
        if let Some(innermost) = callee.and_then(|callee| search.find(callee, MAX_JUMPS, &|_, it| it.calls_kernel)) {
            chain.insert(0, innermost + 1);
            chain.truncate(MAX_DEPTH);
            return chain;
        }
        if search.walker.rule_before(word).is_some_and(|rule| search.function(rule.function).calls_kernel) {
            return chain;
        }
        if without_system_call.is_empty() {
            without_system_call = chain;
        }
    }
    without_system_call
}

struct Search<'a> {
    walker: &'a mut Walker,
    functions: HashMap<usize, Function>,
}

/// What a function's machine code seems to do.
#[derive(Default)]
struct Function {
    calls_kernel: bool,
    tail_calls: Vec<usize>,
}

impl Search<'_> {
    /// The words that are not zero, each after its address, from the top down.
    fn used_words(&mut self, top: usize) -> Vec<(usize, usize)> {
        let mut words = Vec::new();
        let mut last_used = top;
        for place in (0..top / WORD).rev().map(|index| index * WORD) {
            match self.walker.memory.read(place) {
                Some(0) if last_used - place < UNUSED_BYTES => {}
                Some(0) | None => break,
                Some(word) => {
                    words.push((place, word));
                    last_used = place;
                }
            }
        }
        words
    }

    /// The return addresses from these registers up, if they are a stack in which each call fits the frame below it.
    fn chain_from(&mut self, mut registers: Registers) -> Option<Vec<usize>> {
        let mut chain = Vec::new();
        while chain.len() < MAX_DEPTH {
            let rule = self.walker.rule_before(registers.pc).filter(|rule| !rule.is_signal)?;
            chain.push(registers.pc);
            if rule.is_outermost() {
                break;
            }
            registers = self.walker.caller(&rule, registers)?;
            if let Some(callee) = self.callee(registers.pc) {
                self.find(callee, MAX_JUMPS, &|entry, _| entry == rule.function)?;
            }
        }
        Some(chain)
    }

    /// Where the call before a return address went, if the instruction says.
    fn callee(&mut self, return_address: usize) -> Option<usize> {
        let callee = arch::callee(return_address, |at| self.walker.memory.read(at))?;
        self.walker.rule_before(callee.wrapping_add(1)).map(|_| callee)
    }

    /// The function at `entry` if it is wanted, or else one that it reaches in at most `jumps` tail calls.
    fn find(&mut self, entry: usize, jumps: usize, is_wanted: &impl Fn(usize, &Function) -> bool) -> Option<usize> {
        let function = self.function(entry);
        if is_wanted(entry, function) {
            return Some(entry);
        }
        let jumps = jumps.checked_sub(1)?;
        function.tail_calls.clone().into_iter().find_map(|next| self.find(next, jumps, is_wanted))
    }

    fn function(&mut self, entry: usize) -> &Function {
        self.functions.entry(entry).or_insert_with(|| read_function(self.walker, entry))
    }
}

fn read_function(walker: &mut Walker, entry: usize) -> Function {
    /// The size of a stub in a procedure linkage table, all of whose stubs have one entry in the unwind tables.
    const STUB_BYTES: usize = 16;
    let mut function = Function::default();
    let Some(rule) = walker.rule_before(entry + 1) else { return function };
    let end = if rule.function == entry { rule.function_end } else { entry + STUB_BYTES };
    let words = (entry - entry % WORD..end).step_by(WORD).map_while(|at| walker.memory.read(at));
    let code: Vec<u8> = words.flat_map(usize::to_ne_bytes).skip(entry % WORD).take(end - entry).collect();
    for offset in 0..code.len() {
        match arch::exit_at(entry + offset, &code[offset..], |at| walker.memory.read(at)) {
            Some(Exit::SystemCall) => function.calls_kernel = true,
            Some(Exit::Jump(target)) if !(entry..end).contains(&target) => {
                if walker.rule_before(target.wrapping_add(1)).is_some() {
                    function.tail_calls.push(target);
                }
            }
            Some(Exit::Jump(_)) | None => {}
        }
    }
    function
}
