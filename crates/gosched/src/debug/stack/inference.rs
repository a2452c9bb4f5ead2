//! Working out a sleeping thread's stack without its registers.
//!
//! A signal would fetch the registers, but could make the thread's call fail with `EINTR`. So we look at the stack
//! itself. It holds the live calls, and below them the remains of calls that have returned. We look for a chain of
//! return addresses that unwinds to the end, in which each call goes to the function below it, and which stops at a
//! system call. Remains can pass all three tests, above all below a call through a pointer, so the result is a good
//! guess.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{INFERRED, MAX_DEPTH, Walker};
use crate::sys::arch::{self, Exit, Registers};

const WORD: usize = size_of::<usize>();

/// After this many zero bytes, the rest of a stack is taken never to have been used.
const UNUSED_BYTES: usize = 128 << 10;

/// How many tail calls in a row are followed.
const MAX_JUMPS: usize = 3;

/// The addresses of the stack that lies below `top`, innermost first. The last is [`INFERRED`].
pub(super) fn infer(walker: &mut Walker, top: usize) -> Vec<usize> {
    // SAFETY: no memory is trusted.
    unsafe { walker.memory.restart(0..0) };
    let mut search = Search { walker, functions: HashMap::new() };
    let mut chains = Vec::new();
    for (place, word) in search.used_words(top).into_iter().rev() {
        chains.extend(search.chain_from(Registers::new(word, place + WORD)));
    }
    let mut addresses = chains.into_iter().max_by(Chain::compare).map_or_else(Vec::new, |chain| chain.addresses);
    addresses.push(INFERRED);
    addresses
}

#[derive(Default)]
struct Chain {
    addresses: Vec<usize>,
    /// The stack pointer of each frame, innermost first.
    places: Vec<usize>,
    ends_in_kernel: bool,
    /// How many of its calls through a pointer lead to a function that the caller also calls by name. Such a frame is
    /// probably the remains of that other call.
    doubts: usize,
}

impl Chain {
    /// The greater is the more likely to be live. Where two part, that is the one with the smaller frame, because a
    /// live frame would have overwritten the remains of a smaller one.
    fn compare(&self, other: &Chain) -> Ordering {
        let by_evidence = self.ends_in_kernel.cmp(&other.ends_in_kernel);
        by_evidence
            .then(other.doubts.cmp(&self.doubts))
            .then_with(|| self.places.iter().rev().cmp(other.places.iter().rev()))
    }
}

struct Search<'a> {
    walker: &'a mut Walker,
    functions: HashMap<usize, Function>,
}

/// What a function's machine code seems to do.
#[derive(Default)]
struct Function {
    calls_kernel: bool,
    calls: Vec<usize>,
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
    fn chain_from(&mut self, mut registers: Registers) -> Option<Chain> {
        let innermost = self.walker.rule_before(registers.pc)?.function;
        let mut chain = Chain::default();
        // Room is left for the function that makes the system call, and for the mark.
        while chain.addresses.len() < MAX_DEPTH - 2 {
            let rule = self.walker.rule_before(registers.pc).filter(|rule| !rule.is_signal)?;
            chain.addresses.push(registers.pc);
            chain.places.push(registers.get(Registers::STACK_POINTER)?);
            if rule.is_outermost() {
                break;
            }
            let caller = self.walker.caller(&rule, registers)?;
            if let Some(callee) = self.callee(caller.pc) {
                self.find(callee, MAX_JUMPS, &|entry, _| entry == rule.function)?;
            } else {
                let above = self.walker.rule_before(caller.pc)?.function;
                chain.doubts += usize::from(self.function(above).calls.contains(&rule.function));
            }
            registers = caller;
        }
        // A function that calls nothing leaves no address of its own on the stack.
        let callee = self.callee(chain.addresses[0]);
        let leaf = callee.and_then(|callee| self.find(callee, MAX_JUMPS, &|_, function| function.calls_kernel));
        if let Some(leaf) = leaf {
            chain.addresses.insert(0, leaf + 1);
        }
        chain.ends_in_kernel = leaf.is_some() || self.function(innermost).calls_kernel;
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
        function.calls.extend(arch::callee(entry + offset + 1, |at| walker.memory.read(at)));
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
